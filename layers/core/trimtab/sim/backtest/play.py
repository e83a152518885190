"""Plays a trace against one policy, and keeps the bill."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from trimtab.model.config.warm_pool import WarmPool
from trimtab.sim.backtest.bill import Bill
from trimtab.sim.backtest.curves import Curve, PercentileCurve
from trimtab.sim.backtest.drivers import Pilot
from trimtab.sim.backtest.environment import Conditions, Stage
from trimtab.sim.backtest.pools import Layout
from trimtab.sim.backtest.results import Kind, Latency, Outcome
from trimtab.sim.queueing.arrivals import Arrivals
from trimtab.sim.queueing.queues import Batch, Tally

REPORT_EVERY_STEPS = 500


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


class Served:
    """What requests went through, over time."""

    def __init__(self, conditions: Conditions) -> None:
        arrivals, share = conditions.arrivals, 1 - conditions.allowance
        self._misses = [Curve(arrivals) for _ in conditions.tally().misses]
        self.ttft, self.tpot = PercentileCurve(arrivals, share), PercentileCurve(arrivals, share)

    def add(self, batch: Batch, tally: Tally, misses_before: Sequence[float]) -> None:
        for curve, before, after in zip(self._misses, misses_before, tally.misses, strict=True):
            curve.add(batch.start, after - before, batch.size)
        self.ttft.add(batch.start, tally.ttft.take())
        self.tpot.add(batch.start, tally.tpot.take())

    def lateness(self) -> tuple[float | None, ...]:
        points = zip(*(curve.means() for curve in self._misses), strict=True)
        return tuple(None if None in shares else min(1.0, max(shares)) for shares in points)


@dataclass(frozen=True, slots=True)
class Entrant:
    name: str
    kind: Kind
    replicas: int  # serving at the start
    pilot: Callable[[Stage], Pilot] | None
    setting: str = ""
    layout: Layout | None = None  # in place of `replicas`, for one that has pools or spot
    warm_pool: WarmPool | None = None


def replay(
    conditions: Conditions, entrant: Entrant, report: Callable[[float], None] = lambda share: None
) -> Outcome:
    """`report` is told now and then what share of the trace has been played."""
    arrivals, stage = conditions.arrivals, Stage(conditions, entrant.replicas, entrant.layout)
    pilot, cloud = entrant.pilot(stage) if entrant.pilot else None, stage.world.cloud
    capacity, billed, served = Curve(arrivals), Curve(arrivals), Served(conditions)
    # The queues start empty. A policy that looked before they had filled would see a lull that never was.
    filled_at = min(2 * arrivals.service.mean_s, arrivals.trace.duration_s / 10)
    scored, bill = conditions.tally(), Bill(conditions, entrant.layout)
    launches = starts = drains = interruptions = peak = 0
    for step, (batch, known_s) in enumerate(with_known_time(arrivals)):
        scoring = bool(known_s or batch.size) and batch.start >= conditions.warm_up_s
        stage.tally = scored if scoring else conditions.tally()
        misses, launched, drained = stage.tally.misses, len(cloud.history), stage.drains
        interrupted, stage.ended = stage.interruptions, []
        if pilot and batch.start > filled_at:
            pilot.step()
        alive = stage.play(batch)
        stage.blind = known_s < batch.end - batch.start
        capacity.add(batch.start, known_s * stage.capacity, known_s)
        billed.add(batch.start, known_s * len(alive), known_s)
        served.add(batch, stage.tally, misses)
        if scoring:
            bill.add_running(alive, known_s)
            bill.round_up(stage.ended)
            if rules := entrant.warm_pool:
                bill.add_stopped(
                    [rules.price_beside(each.price) for each in cloud.stopped(stage.name)], known_s
                )
            for server in cloud.history[launched:]:
                launches, starts = (launches, starts + 1) if server.earlier else (launches + 1, starts)
            drains += stage.drains - drained
            interruptions, peak = interruptions + stage.interruptions - interrupted, max(peak, len(alive))
        if not step % REPORT_EVERY_STEPS:
            report(step / arrivals.steps)
    for station in stage.stations.values():
        station.play_out(stage.tally)
    outcome = Outcome(
        entrant.name,
        entrant.kind,
        replica_hours=bill.replica_s / 3600,
        dollars=bill.dollars,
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
        pool_hours={pool: seconds / 3600 for pool, seconds in bill.pool_s.items()},
        setting=entrant.setting,
        capacity=capacity.means(),
        billed=billed.means(),
        lateness=served.lateness(),
        starts=starts,
        stopped_hours=bill.stopped_s / 3600,
        stopped_dollars=bill.disks / 3600,
        unused_place_dollars=bill.unused / 3600,
    )
    return _with_latencies(outcome, scored, served) if conditions.engines else outcome


def _with_latencies(outcome: Outcome, scored: Tally, served: Served) -> Outcome:
    ttft, tpot = (
        Latency(
            scored.share(each.late) if each.limit_s else None,
            each.percentile(0.5),
            each.percentile(0.95),
            each.percentile(0.99),
            curve.points(),
        )
        for each, curve in ((scored.ttft, served.ttft), (scored.tpot, served.tpot))
    )
    return replace(outcome, ttft=ttft, tpot=tpot)
