"""Plays a trace against one policy, and keeps the bill."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from trimtab.model.config.offer import pool_of
from trimtab.sim.backtest.drivers import Pilot
from trimtab.sim.backtest.environment import Conditions, Stage
from trimtab.sim.backtest.pools import Layout
from trimtab.sim.backtest.results import Kind, Outcome
from trimtab.sim.queueing.arrivals import Arrivals, Batch
from trimtab.sim.queueing.queues import Tally

MOST_POINTS = 720
REPORT_EVERY_STEPS = 500


class Curve:
    """A weighted mean for each of a fixed number of stretches of the trace."""

    def __init__(self, arrivals: Arrivals) -> None:
        steps_each = math.ceil(arrivals.steps / MOST_POINTS)
        self.width_s = steps_each * arrivals.step_s
        self._sums = [0.0] * math.ceil(arrivals.steps / steps_each)
        self._weights = list(self._sums)

    def add(self, offset: float, total: float, weight: float) -> None:
        point = int(offset / self.width_s)
        self._sums[point] += total
        self._weights[point] += weight

    def means(self) -> tuple[float | None, ...]:
        pairs = zip(self._sums, self._weights, strict=True)
        return tuple(total / weight if weight else None for total, weight in pairs)


def with_known_time(arrivals: Arrivals) -> Iterator[tuple[Batch, float]]:
    """Each batch, and how many of its seconds lie outside the trace's gaps."""
    gaps = sorted(arrivals.trace.gaps, reverse=True)
    for batch in arrivals:
        known_s = batch.end - batch.start
        while gaps and gaps[-1][1] <= batch.start:
            gaps.pop()
        for since, until in reversed(gaps):
            if since >= batch.end:
                break
            known_s -= min(until, batch.end) - max(since, batch.start)
        yield batch, max(0.0, known_s)


@dataclass(frozen=True, slots=True)
class Entrant:
    name: str
    kind: Kind
    replicas: int  # serving at the start
    pilot: Callable[[Stage], Pilot] | None
    setting: str = ""
    layout: Layout | None = None  # in place of `replicas`, for one that has pools or spot


def replay(
    conditions: Conditions, entrant: Entrant, report: Callable[[float], None] = lambda share: None
) -> Outcome:
    """`report` is told now and then what share of the trace has been played."""
    arrivals, stage = conditions.arrivals, Stage(conditions, entrant.replicas, entrant.layout)
    pilot, history = entrant.pilot(stage) if entrant.pilot else None, stage.world.cloud.history
    capacity, billed, lateness = Curve(arrivals), Curve(arrivals), Curve(arrivals)
    # The queues start empty. A policy that looked before they had filled would see a lull that never was.
    filled_at = min(2 * arrivals.service.mean_s, arrivals.trace.duration_s / 10)
    scored = Tally(conditions.full_wait_s, conditions.patience_s)
    replica_s = dollar_s = 0.0
    launches = drains = interruptions = peak = 0
    pool_s = dict.fromkeys(entrant.layout.pools if entrant.layout else (), 0.0)
    for step, (batch, known_s) in enumerate(with_known_time(arrivals)):
        scoring = bool(known_s or batch.size) and batch.start >= conditions.warm_up_s
        stage.tally = scored if scoring else Tally(conditions.full_wait_s, conditions.patience_s)
        late, launched, drained = stage.tally.late, len(history), stage.drains
        interrupted = stage.interruptions
        if pilot and batch.start > filled_at:
            pilot.step()
        alive = stage.play(batch)
        stage.blind = known_s < batch.end - batch.start
        capacity.add(batch.start, known_s * sum([station.slots for station in stage.routed]), known_s)
        billed.add(batch.start, known_s * len(alive), known_s)
        lateness.add(batch.start, stage.tally.late - late, batch.size)
        if scoring:
            replica_s += known_s * len(alive)
            dollar_s += known_s * sum([server.price for server in alive])
            launches, drains = launches + len(history) - launched, drains + stage.drains - drained
            interruptions, peak = interruptions + stage.interruptions - interrupted, max(peak, len(alive))
            for server in alive if entrant.layout else ():
                pool_s[pool_of(server.machine.offer)] += known_s
        if not step % REPORT_EVERY_STEPS:
            report(step / arrivals.steps)
    return Outcome(
        entrant.name,
        entrant.kind,
        replica_hours=replica_s / 3600,
        dollars=dollar_s / 3600,
        late=scored.share(scored.late),
        launches=launches,
        waited=scored.share(scored.waited),
        failed=scored.share(scored.failed),
        wait_p50_s=scored.percentile(0.5),
        wait_p95_s=scored.percentile(0.95),
        wait_p99_s=scored.percentile(0.99),
        peak_replicas=peak,
        drains=drains,
        interruptions=interruptions,
        pool_hours={pool: seconds / 3600 for pool, seconds in pool_s.items()},
        setting=entrant.setting,
        capacity=capacity.means(),
        billed=billed.means(),
        lateness=tuple(share and min(1.0, share) for share in lateness.means()),
    )
