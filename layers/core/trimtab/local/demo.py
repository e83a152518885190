"""Plays a scenario on a local cloud, and measures what happens."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from statistics import mean
from typing import NamedTuple

from trimtab.local.capacity_watch import CapacityWatch
from trimtab.local.census import census
from trimtab.local.cloud import LocalCloud
from trimtab.local.load import NOBODY
from trimtab.local.script import Scenario, Sight, Stage, alike
from trimtab.local.shims.states import running_executions
from trimtab.local.typist import Typist
from trimtab.model.decision import Record, RunDrain
from trimtab.model.lifecycle import Phase
from trimtab.model.state import State
from trimtab.policy.reasons import Code

LOOK_EVERY_S = 2
WIND_DOWN_S = 120


class Event(NamedTuple):
    elapsed_s: float
    kind: str  # stage, target, replicas, routing, spot, boot, stopped, places, block, command, output, edit or error
    text: str


@dataclass(frozen=True, slots=True)
class Outcome:
    """Of one stage."""

    title: str
    need: int
    least_serving: int
    serving: Mapping[str, int]  # at its end, like the weights
    weights: Mapping[str, int]


@dataclass(frozen=True, slots=True)
class Report:
    requests: int
    requests_cut: int
    requests_refused: int
    requests_finished_while_draining: int
    peak_replicas: int
    final_replicas: int
    drains: int
    leaked: int
    interruptions: int
    reclaimed: int
    requests_by_kind: Mapping[str, int]
    final_by_kind: Mapping[str, int]
    stages: tuple[Outcome, ...]
    problems: tuple[str, ...]
    cold_boots_s: tuple[int, ...] = ()
    warm_boots_s: tuple[int, ...] = ()
    final_stopped: int = 0
    places: int = 0
    most_places_used: int = 0
    block_left_early_s: int | None = None


class Demo:
    def __init__(
        self, cloud: LocalCloud, scenario: Scenario, run: Callable[[list[str]], object] | None = None
    ) -> None:
        """`run` is the command line, for a scenario that uses it."""
        self.cloud, self.scenario = cloud, scenario
        self._typist = Typist(run, self._note)
        scenario.set_up(cloud)
        self._own_scaling = scenario.own_scaling(cloud)
        self.events: list[Event] = []
        self.state = State()
        self.kinds: dict[str, str] = {}  # of every machine that has run, by ID and by address
        self.capacity = CapacityWatch(cloud.aws)
        self._outcomes: list[Outcome] = []
        self._told: dict[str, str] = {}
        self._began = cloud.clock.now()
        self._looked_at = -math.inf
        self._logged_to = 0.0
        self._target: int | None = None
        self._peak = 0
        self._drains: set[tuple[str, float]] = set()
        if scenario.writes_file:
            self.fleet = self._typist.write_and_apply(*scenario.writes_file)
            cloud.start_ticking(self.fleet)
        else:
            self.fleet = cloud.apply(scenario.fleet_file)

    def play(self, show: Callable[[Sight], None] = lambda _: None) -> Report:
        stalled = next((stage for stage in self.scenario.stages if not self.play_stage(stage, show)), None)
        self.cloud.send(NOBODY)
        self.cloud.wait(lambda: not (self.look().in_flight or self.leaks()), WIND_DOWN_S)
        self._read_store()
        show(self.look())
        return self._report(stalled)

    def play_stage(self, stage: Stage, show: Callable[[Sight], None] = lambda _: None) -> bool:
        """False if its condition never came true."""
        sights: list[Sight] = []

        def watch() -> Sight:
            sights.append(self.look())
            show(sights[-1])
            return sights[-1]

        self._note("stage", stage.title)
        stage.begin(self.cloud)
        for line in stage.commands:
            self._typist.type(line)
        if stage.apply_again:
            self.fleet = self.cloud.apply(self.scenario.fleet_file)
        self.cloud.send(stage.crowd)
        self.cloud.jobs.submit(stage.jobs)
        if followed := self.cloud.wait(lambda: stage.until(watch()), stage.patience_s):
            ends_at = self._elapsed_s() + stage.then_s
            self.cloud.wait(lambda: watch().elapsed_s >= ends_at, math.inf)
        least, last = min(sight.routable for sight in sights), sights[-1]
        self._outcomes.append(Outcome(stage.title, stage.need, least, last.serving, last.weights))
        return followed

    def look(self) -> Sight:
        cloud = self.cloud
        if cloud.clock.now() - self._looked_at >= LOOK_EVERY_S:
            self._read_store()
        while cloud.aws.functions.errors:
            self._note("error", cloud.aws.functions.errors.popleft())
        routable = cloud.jobs.nodes() if self.fleet.demand else cloud.balancer.routable()
        hosts, weights = census(cloud.aws), cloud.balancer.weights()
        self._peak = max(self._peak, len(hosts))
        self.kinds |= {name: self.scenario.kind(host) for host in hosts for name in (host.id, host.address)}
        routed = {target.id for target in routable}
        sight = Sight(
            self._elapsed_s(),
            self.state.count,
            _phases(self.state),
            len(routable),
            cloud.load.tally.in_flight,
            running=_count(self.kinds[host.id] for host in hosts),
            serving=_count(self.kinds[host.id] for host in hosts if routed & {host.id, host.address}),
            weights={name: weights.get(arn, 0) for name, arn in cloud.balancer.named_groups.items()},
            stopped=len(self.capacity.stopped()),
        )
        for text in self.capacity.boots(routed):
            if self.fleet.warm_pool:
                self._note("boot", text)
        for text in self.capacity.blocks():
            self._note("block", text)
        self._tell(sight)
        return sight

    def leaks(self) -> list[str]:
        """What runs, routes or is stopped though the state knows nothing of it, and what a drain left behind."""
        aws, known = self.cloud.aws, {replica.id for replica in self.state.replicas}
        running, kept = self._machines(), {each.id for each in self.state.parked if not each.discarded}
        backed = {name for each, address in running.items() if each in known for name in (each, address)}
        groups = map(aws.targets.states, self.cloud.balancer.weights())
        routed = {key.id for states in groups for key, state in states.items() if state != "draining"}
        return [
            *(f"machine {each}" for each in sorted(running.keys() - known)),
            *(f"stopped instance {each}" for each in self.capacity.stopped() if each not in kept),
            *(f"target {each}" for each in sorted(routed - backed)),
            *(f"protection of {task.id}" for task in aws.ecs.protected()),
            *(f"standby {each}" for each in aws.groups.standby()),
            *(f"execution {each.name}" for each in running_executions()),
        ]

    def _machines(self) -> dict[str, str]:
        """The addresses of all that run, by ID. The demo's account holds nothing but its fleet."""
        return {host.id: host.address for host in census(self.cloud.aws)}

    def _tell(self, sight: Sight) -> None:
        """Note what has changed in the cloud."""
        notices = len(self.cloud.aws.spot.deadlines)
        weights = f"; weights {listed(sight.weights)}" if sight.weights else ""
        news = {
            "spot": notices and f"{notices} given notice, {len(self.cloud.aws.spot.reclaimed)} reclaimed",
            "routing": self.scenario.kind is not alike and listed(sight.serving) + weights,
            "stopped": (sight.stopped or "stopped" in self._told) and f"{sight.stopped} in the warm pool",
            "places": self.capacity.places(),
        }
        for kind, text in news.items():
            if text and text != self._told.get(kind):
                self._told[kind] = text
                self._note(kind, text)

    def _read_store(self) -> None:
        store, before = self.cloud.ports.store, self.state
        snapshot = store.load(self.fleet.name)
        self.state = snapshot.state if snapshot and snapshot.state else State()
        self._looked_at = self.cloud.clock.now()
        ticked_at = self.state.ticked_at
        if ticked_at is not None and ticked_at > self._logged_to:
            for record in reversed(store.records(self.fleet.name, self._logged_to, ticked_at)):
                self._take_in(record)
            self._logged_to = ticked_at
        if (phases := _phases(self.state)) != _phases(before):
            self._note("replicas", ", ".join(f"{count} {phase}" for phase, count in phases.items()) or "none")

    def _take_in(self, record: Record) -> None:
        """Safe to repeat for the newest record, which the next read of the log includes again."""
        if record.target != self._target:
            change = f"{self._target} -> {record.target}" if self._target is not None else str(record.target)
            self._note("target", f"{change}: {record.summary}")
            self._target = record.target
        ending = next((reason.text for reason in record.reasons if reason.code == Code.BLOCK_ENDING), "")
        if ending and "block" not in self._told:
            self._told["block"] = ending
            self._note("block", f"trimtab is {ending}")
        orders = (action.order for action in record.actions if isinstance(action, RunDrain))
        self._drains.update((order.replica, order.started_at) for order in orders)

    def _report(self, stalled: Stage | None) -> Report:
        tally, leaks, final = self.cloud.load.tally, self.leaks(), len(self._machines())
        errors = [event.text for event in self.events if event.kind == "error"]
        short = next((each for each in self._outcomes if each.least_serving < each.need), None)
        answered: Counter[str] = Counter()
        for target, count in [*self.cloud.balancer.answered.items(), *self.cloud.jobs.finished.items()]:
            answered[self.kinds[target]] += count
        capacity, reservations = self.capacity, self.cloud.aws.reservations
        warm_s, cold_s = capacity.warm_boots_s, capacity.cold_boots_s
        checks = {
            "warm starts were no quicker than cold launches": warm_s
            and cold_s
            and mean(warm_s) >= mean(cold_s),
            f"EC2 terminated {', '.join(reservations.reclaimed)} as a Capacity Block ended": reservations.reclaimed,
            f"fewer replicas served than were needed in the stage {short and short.title!r}": short,
            f"the fleet did not follow the stage {stalled and stalled.title!r}": stalled,
            f"the fleet ended at {final} replicas, not {self.fleet.replicas.min}": final
            != self.fleet.replicas.min,
            f"{tally.cut} of {tally.sent} requests cut": tally.cut,
            f"{tally.in_flight} requests never ended": tally.in_flight,
            "AWS's own scaling did not end as it began": self.scenario.own_scaling(self.cloud)
            != self._own_scaling,
            f"leaked: {', '.join(leaks)}": leaks,
            f"a handler failed: {errors and errors[0]}": errors,
        }
        return Report(
            requests=tally.sent,
            requests_cut=tally.cut,
            requests_refused=tally.refused,
            requests_finished_while_draining=self.cloud.balancer.finished_draining,
            peak_replicas=self._peak,
            final_replicas=final,
            drains=len(self._drains),
            leaked=len(leaks),
            interruptions=len(self.cloud.aws.spot.deadlines),
            reclaimed=len(self.cloud.aws.spot.reclaimed),
            requests_by_kind=dict(answered),
            final_by_kind=self.look().running,
            stages=tuple(self._outcomes),
            problems=tuple(text for text, failed in checks.items() if failed),
            cold_boots_s=tuple(cold_s),
            warm_boots_s=tuple(warm_s),
            final_stopped=len(capacity.stopped()),
            places=sum(each.total for each in reservations.booked.values()),
            most_places_used=capacity.most_places_used,
            block_left_early_s=capacity.block_left_early_s,
        )

    def _elapsed_s(self) -> float:
        return self.cloud.clock.now() - self._began

    def _note(self, kind: str, text: str) -> None:
        self.events.append(Event(self._elapsed_s(), kind, text))


def listed(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{name}: {n}" for name, n in counts.items()) or "none"


def _count(kinds: Iterable[str]) -> dict[str, int]:
    return dict(Counter(sorted(kinds)))


def _phases(state: State) -> dict[Phase, int]:
    counts = Counter(replica.phase for replica in state.replicas)
    return {phase: counts[phase] for phase in Phase if counts[phase] and phase is not Phase.GONE}
