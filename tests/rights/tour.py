"""The real handlers over the local AWS, called one at a time on a clock that moves only when told."""

import json
from contextlib import contextmanager
from unittest.mock import patch

import yaml

from tests.contract.backends import WAITS_FOREVER
from tests.rights.recording import Recording, acting_as, recording
from trimtab import wiring
from trimtab.agent.identity import Identity, fleet_tag
from trimtab.aws.admin.preflight import resolve
from trimtab.aws.clients import Clients
from trimtab.cli.commands.agent import _find_router
from trimtab.cli.connection import StackChoice
from trimtab.control.drain import Progress
from trimtab.files.fleet_file import parse_fleet
from trimtab.local.aws import STACK, LocalAws
from trimtab.local.clock import Clock
from trimtab.local.shims.functions import Functions, Reply
from trimtab.local.stack import deploy
from trimtab.metrics.survey import DirectMetrics
from trimtab.model.decision import DrainOrder
from trimtab.model.lifecycle import Phase
from trimtab.model.observation import Reading, Survey
from trimtab.operate.apply import apply, retire

MOST_TICKS = 25
DRAIN_S = 60
_BASICS = {"signals": [{"scrape": "vllm", "target": 6}], "drain": {"timeout": f"{DRAIN_S}s", "settle": "5s"}}


class Tour:
    def __init__(self, aws):
        self.aws, self.now = aws, wiring.now()
        self.in_shadow, self.checks_new_fleets = Recording(), False

    def open(self):
        self.machine = deploy(self.aws).outputs["DrainStateMachineArn"]
        # The tour takes each drain's steps itself.
        states = self.aws.client("stepfunctions")
        states.update_state_machine(stateMachineArn=self.machine, definition=WAITS_FOREVER)
        self.ports = wiring.build_ports(wiring.Settings.from_env())
        self._clients = Clients(self.aws.session)

    def invoke(self, function, event):
        reply = self.aws.functions.invoke(f"{STACK}-{function}Function", event)
        assert not reply.failed, reply.payload
        return json.loads(reply.payload)

    def apply(self, name, size, **settings):
        own = {"name": name, "replicas": {"min": size, "max": size}, "endpoint": {"port": self.aws.port}}
        text = yaml.safe_dump(_BASICS | own | settings)
        if self.checks_new_fleets and name not in self.ports.store.fleets():
            self.check(text)
        resolved = resolve(parse_fleet(text), self._clients, self.aws.vpc)
        apply(self.ports.store, resolved.fleet, resolved.zones, self.now)

    def check(self, text):
        """What Terraform asks during a plan, which looks up all that the file names."""
        return self.invoke("Fleet", {"owner": "tour", "title": "the tour", "file": text})

    def replicas(self, name, phase):
        return [each for each in self.ports.store.load(name).state.replicas if each.phase is phase]

    def tick_until(self, name, condition, every_s=20):
        for _ in range(MOST_TICKS):
            self.pass_time(every_s)
            answer = self.invoke("Tick", {"fleet": name})
            if condition():
                return
        raise AssertionError(f"{name} is stuck: {answer}")

    def pass_time(self, seconds):
        self.now += seconds
        self.aws.client("ecs").list_clusters()  # the local ECS catches up whenever it is called

    def grow(self, name, size, **settings):
        self.apply(name, size, **settings)
        self.tick_until(name, lambda: len(self.replicas(name, Phase.SERVING)) == size)
        self.watch(name, size + 1, **settings)

    def watch(self, name, size, **settings):
        """One tick in shadow mode, at a size that a live tick would act on."""
        self.apply(name, size, mode="shadow", **settings)
        self.pass_time(20)
        with recording(self.in_shadow):
            assert self.invoke("Tick", {"fleet": name})["target"] == size

    def run_agent(self, name, cluster=""):
        """A serving replica's agent finds its fleet, leaves routing and joins it again, and reports a stop."""
        replica = self.replicas(name, Phase.SERVING)[0]
        local = replica.target(self.ports.store.load(name).spec.fleet)
        with acting_as("agent"), patch.object(Functions, "invoke", return_value=Reply("{}", failed=False)):
            assert fleet_tag(self._clients, Identity(replica.id, cluster=cluster)) == name
            router = _find_router(StackChoice(STACK, None, None), name, replica.id, replica.address, local)
            assert router.leave()
            assert router.join()
            router.announce_stop()

    def start_drain(self, name, size, **settings):
        self.apply(name, size, **settings)
        self.tick_until(name, lambda: self.replicas(name, Phase.DRAINING))
        return self.replicas(name, Phase.DRAINING)[0]

    def run_drain(self, name, replica):
        fleet = self.ports.store.load(name).spec.fleet
        if (traffic := self.ports.traffic(fleet)) and not fleet.traffic.group_routes:
            traffic.register([replica.target(fleet)])  # as a late tick might, which the drain must undo
        wiring._clients_for.cache_clear()  # on Lambda, the drain remembers nothing that a tick has looked up
        first = Progress(DrainOrder(name, replica.id, replica.drain.started_at, replica.drain.attempt))
        progress = wiring.progress_codec().dump_python(first, mode="json")
        for _ in range(MOST_TICKS):
            if (progress := self.invoke("Drain", progress))["step"] == "done":
                return
            self.pass_time(progress["wait_s"])
        raise AssertionError(f"the drain is stuck: {progress}")

    def kill_drains(self):
        states = self.aws.client("stepfunctions")
        running = states.list_executions(stateMachineArn=self.machine, statusFilter="RUNNING")
        for each in running["executions"]:
            states.stop_execution(executionArn=each["executionArn"])

    def delete_while_drains_die(self, name):
        """So that ticks have to stop the last replicas themselves."""

        def forgotten():
            self.kill_drains()
            return self.ports.store.load(name) is None

        retire(self.ports.store, name, self.now)
        self.tick_until(name, forgotten, every_s=250)

    def life(self, name, **settings):
        self.grow(name, 2, **settings)
        self.run_drain(name, self.start_drain(name, 1, **settings))
        self.delete_while_drains_die(name)


@contextmanager
def touring():
    aws = LocalAws(deregistration_delay_s=DRAIN_S)
    tour = Tour(aws)
    with (
        patch.object(Clock, "now", lambda _: tour.now),
        patch.object(wiring, "now", lambda: tour.now),
        patch.object(DirectMetrics, "survey", _healthy_and_idle),
        aws,
    ):
        tour.open()
        yield tour


def _healthy_and_idle(_, endpoint, targets, scrapes):
    ids = [target.id for target in targets]
    return Survey(dict.fromkeys(ids, True), {each.key: dict.fromkeys(ids, Reading(0)) for each in scrapes})
