"""The first release runs a fleet in ministack, and is upgraded to this checkout with two drains under way."""

import json
import subprocess
import time
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise

from tests.deploy import released
from tests.deploy.emulators import fleetside, ministack
from tests.deploy.processes import ROOT, running
from tests.deploy.steps import (
    PATIENCE_S,
    apply_fleet,
    check_imports,
    create,
    deploy,
    download,
    executions_of,
    records,
    schedules,
    states_entered,
)
from trimtab.control.dispatch import PERIOD_S

QUEUED_AHEAD_S = 2 * PERIOD_S  # the longest that ticks can go on after their schedule is gone


def test_an_upgrade_replaces_no_replica_and_its_drains_finish(wheels, tmp_path):
    source = tmp_path / "released"
    released_cli = released.unpack(source, wheels)
    with fleetside() as fleet, ministack(fleet.aws.endpoint, wheels, tmp_path) as new, ExitStack() as agents:
        old = replace(new, cli=released_cli)
        outputs = create(old, fleet)
        check_the_new_drain_handler_loads_on_the_released_layer(old)
        everyone = grow_to_four(old, fleet)
        with ExitStack() as streams:
            for replica in everyone:
                streams.enter_context(fleet.stream_from(replica))
            drains, staying = start_two_drains(old, fleet, outputs)
            agent = agents.enter_context(agent_of(old, fleet, min(staying), "this is replica"))
            upgraded_at = upgrade(new, outputs)
            check_drains_wait(new, drains)
            assert fleet.running() == everyone

        check_drains_finish(new, fleet, outputs, drains, staying)
        # A released agent that starts now must still find its fleet, in items that the new stack wrote.
        late_agent = agents.enter_context(agent_of(old, fleet, max(staying), "this is replica"))
        check_released_handlers_load_on_the_new_layer(new, source)
        check_ticks_go_on(new, outputs, upgraded_at)
        assert launched(fleet) == everyone
        assert fleet.running() == fleet.serving() == staying
        assert agent.poll() is late_agent.poll() is None
        check_a_released_agent_still_leaves(new, fleet, outputs, agent, min(staying))


def grow_to_four(old, fleet):
    apply_fleet(old, fleet, 4, 4)
    # Queue what the schedule's last two firings would have, so that ticks run at once and all through the upgrade.
    for ago_s in (PERIOD_S, 0):
        event = {"time": datetime.fromtimestamp(time.time() - ago_s, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")}
        old.client("lambda").invoke(
            FunctionName=old.resources()["DispatchFunction"], Payload=json.dumps(event)
        )
    old.wait_for("four replicas under the release", lambda: len(fleet.serving()) == 4, PATIENCE_S)
    return fleet.running()


def start_two_drains(old, fleet, outputs):
    """Returns their executions, and the replicas that stay."""

    def two_poll():
        found = executions_of(old, outputs)
        return len(found) == 2 and all("Poll" in states_entered(old, each) for each in found) and found

    apply_fleet(old, fleet, 2, 2)
    drains = old.wait_for("two drains under the release", two_poll, PATIENCE_S)
    old.wait_for("their replicas to leave routing", lambda: len(fleet.serving()) == 2, PATIENCE_S)
    return drains, fleet.serving()


@contextmanager
def agent_of(old, fleet, replica, awaited):
    """The replica's server is already running, so the agent watches its port and supervises a stand-in."""
    (address,) = (each.private_ip for each in fleet.aws.instances() if each.id == replica)
    options = ("--fleet", "chat", "--replica", replica, "--address", address, "--port", str(fleet.aws.port))
    # `cat` ends when its input closes, so it cannot outlive the test.
    command, log = [*old.cli, "agent", *options, "--", "cat"], old.folder / f"{replica}.log"
    with (
        log.open("w") as output,
        running(command, old.environment, stdin=subprocess.PIPE, stderr=output) as process,
    ):
        old.wait_for(f"a released agent to say {awaited!r}", lambda: awaited in log.read_text(), PATIENCE_S)
        yield process


def upgrade(new, outputs):
    """No parameter is given again. Returns the time at which the upgrade ended."""
    (old_schedule,) = schedules(new)
    assert deploy(new, "UPDATE_COMPLETE", "--no-guided").items() >= outputs.items()
    (new_schedule,) = schedules(new)
    assert new_schedule != old_schedule
    return time.time()


def check_drains_wait(new, drains):
    """Three polls outlast `settle`, so by then the new code is holding each replica for its open request."""

    def polls():
        return [states_entered(new, each).count("Poll") for each in drains]

    before = polls()
    new.wait_for(
        "three more polls of each drain",
        lambda: all(now >= then + 3 for now, then in zip(polls(), before, strict=True)),
        PATIENCE_S,
    )


def check_drains_finish(new, fleet, outputs, drains, staying):
    """They end as the executions that the release started, with no restart by a tick."""

    def endings():
        return {each["name"]: each["status"] for each in executions_of(new, outputs)}

    new.wait_for("the drained replicas to be terminated", lambda: fleet.running() == staying, PATIENCE_S)
    new.wait_for("the executions to end", lambda: "RUNNING" not in endings().values(), PATIENCE_S)
    assert endings() == {each["name"]: "SUCCEEDED" for each in drains}
    assert all("Stop" in states_entered(new, each) for each in drains)


def check_released_handlers_load_on_the_new_layer(new, source):
    """A function's layer and its code are updated by separate calls, and it can be invoked between them."""
    _, layer = download(new, "tick", new.folder / "code")
    handlers = list(source.glob("functions/*/handler.py"))
    assert handlers
    for handler in handlers:
        check_imports(handler.parent, layer)


def check_the_new_drain_handler_loads_on_the_released_layer(old):
    """The two calls may come in either order. A failed tick is repeated, but a failed step ends its execution."""
    _, layer = download(old, "tick", old.folder / "released-code")
    check_imports(ROOT / "functions/drain", layer)


def check_ticks_go_on(new, outputs, upgraded_at):
    def scheduled():
        found = records(new, outputs, upgraded_at + QUEUED_AHEAD_S)
        return any(each.trigger == "schedule" for each in found)

    new.wait_for("a tick that only the new schedule can have queued", scheduled, PATIENCE_S)
    times = sorted(each.observation.now for each in records(new, outputs, 0))
    pause_s = max(later - earlier for earlier, later in pairwise(times))
    print(f"{pause_s:4.0f} s was the longest pause between ticks", flush=True)
    assert pause_s < QUEUED_AHEAD_S


def check_a_released_agent_still_leaves(new, fleet, outputs, agent, replica):
    agent.terminate()
    new.wait_for("the released agent to end", lambda: agent.poll() is not None, PATIENCE_S)
    assert "deregistered" in (new.folder / f"{replica}.log").read_text()
    new.wait_for(
        "its notice to start a drain",
        lambda: any(replica in each["name"] for each in executions_of(new, outputs)),
        PATIENCE_S,
    )


def launched(fleet):
    """Every instance that there has been, including those that were terminated."""
    pages = fleet.aws.client("ec2").get_paginator("describe_instances").paginate()
    return set(pages.search("Reservations[].Instances[].InstanceId"))
