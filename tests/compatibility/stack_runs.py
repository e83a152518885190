"""Runs the commands that need a stack, against the real handlers on the local AWS.

No schedule fires and no server runs. The clock moves only when told, and every replica reads as healthy and idle.
"""

import io
import time
from contextlib import contextmanager, redirect_stdout
from types import SimpleNamespace
from unittest.mock import patch

from trimtab.aws.drainer import StepFunctionsDrainer

from tests.compatibility import fleets
from tests.compatibility.troubles import add_troubles
from trimtab import wiring
from trimtab.local import workloads
from trimtab.local.aws import LocalAws
from trimtab.local.clock import Clock
from trimtab.local.stack import deploy
from trimtab.metrics.survey import DirectMetrics
from trimtab.model.observation import Reading, Survey

TICK_EVERY_S = 20
MOST_TICKS = 10


def play(shell):
    with _site() as site:
        for chapter in (_grow, _steer, _roll_out, _post_demand, _adopt, _go_wrong, _leave):
            chapter(shell, site)


def _grow(shell, site):
    shell.run("apply FILE", file=shell.write("chat.json", _mixed(site.aws)))
    shell.run("replay FLEET --set replicas.max=5", fleet="chat")
    for _ in range(MOST_TICKS):
        site.now += TICK_EVERY_S
        shell.run("tick FLEET", fleet="chat")
        if len(shell.run("replicas FLEET", fleet="chat")["replicas"]) >= 2:
            break
    for command in ("status", "metrics", "doctor", "report"):
        shell.run(f"{command} FLEET", fleet="chat")


def _steer(shell, site):
    """An override is given twice, so that the second has one to replace."""
    overrides = ["pin FLEET 3", "pin FLEET 3", "pause FLEET", "pause FLEET", "pause --all", "resume FLEET"]
    for line in (*overrides, "pause FLEET", "resume --all", "unpin FLEET", "wake FLEET"):
        site.now += 1
        shell.run(line, fleet="chat")
    site.now += 1
    replica = shell.run("replicas FLEET", fleet="chat")["replicas"][0]["id"]
    shell.run("drain FLEET REPLICA", fleet="chat", replica=replica)
    shell.run("why FLEET", fleet="chat")
    shell.run("history FLEET", fleet="chat")


def _roll_out(shell, site):
    site.now += 1
    shell.run("apply FILE", file=shell.write("chat.json", _mixed(site.aws, instance_type="g5.2xlarge")))
    shell.run("rollout status FLEET", fleet="chat")
    site.now += 1
    shell.run("rollout undo FLEET", fleet="chat")


def _post_demand(shell, site):
    fleet = fleets.BATCH | {"compute": _ec2(site.aws)}
    shell.run("apply FILE", file=shell.write("train.json", fleet))
    site.now += 1
    shell.run("demand set FLEET FILE", fleet="train", file=shell.write("demand.json", fleets.DEMAND))
    for line in ("demand show FLEET", "status FLEET", "demand clear FLEET"):
        site.now += 1
        shell.run(line, fleet="train")


def _adopt(shell, site):
    workloads.auto_scaling_group(site.aws, "web", 1, bounds=(1, 6), tagged=False)
    shell.run("apply FILE", file=shell.run("init --from-asg NAME", name="web")["file"])
    for line in ("takeover FLEET", "status FLEET", "handback FLEET"):
        site.now += 1
        shell.run(line, fleet="web")


def _go_wrong(shell, site):
    site.now += 1
    add_troubles(site.store, "web", site.now)
    shell.run("status FLEET", fleet="web")
    shell.run("why FLEET", fleet="web")
    shell.run("status")


def _leave(shell, site):
    site.now += 1
    shell.run("leaks")
    shell.run("delete FLEET --keep-running", fleet="chat")
    shell.run("delete FLEET --drain", fleet="train")
    shell.run("uninstall --keep-fleet --dry-run")


def _ec2(aws, **more):
    return {"ec2": {"launch_template": aws.launch_template, "subnets": list(aws.subnets), **more}}


def _mixed(aws, **more):
    routing = {"traffic": {"target_group": aws.target_group}, "endpoint": {"port": aws.port}}
    return fleets.MIXED | routing | {"compute": _ec2(aws, **more)}


@contextmanager
def _site():
    site = SimpleNamespace(aws=LocalAws(), now=time.time())
    invoke = site.aws.functions.invoke

    def quietly(*arguments):
        """The handlers share this process, and would log into the command's output."""
        with redirect_stdout(io.StringIO()):
            return invoke(*arguments)

    with (
        patch.object(Clock, "now", lambda _: site.now),
        patch.object(wiring, "now", lambda: site.now),
        patch.object(DirectMetrics, "survey", _healthy_and_idle),
        patch.object(StepFunctionsDrainer, "ensure", return_value=True),
        patch.object(site.aws.functions, "invoke", quietly),
        site.aws,
    ):
        deploy(site.aws)
        site.store = wiring.build_ports(wiring.Settings.from_env()).store
        yield site


def _healthy_and_idle(_, endpoint, targets, scrapes, *more, **options):
    ids = [target.id for target in targets]
    return Survey(dict.fromkeys(ids, True), {each.key: dict.fromkeys(ids, Reading(0)) for each in scrapes})
