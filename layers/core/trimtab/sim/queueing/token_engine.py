"""Replicas that work token by token, and what their metrics pages would show."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from trimtab.model.config.objective import Limits
from trimtab.model.config.presets import KV_STEPS
from trimtab.model.observation import Work
from trimtab.sim.queueing.histograms import TPOT_EDGES_S, TTFT_EDGES_S, Histogram
from trimtab.sim.queueing.profiles import Profile
from trimtab.sim.queueing.queues import Batch, Station, Tally
from trimtab.sim.queueing.routing import Balancer, Routing, least_outstanding
from trimtab.sim.queueing.scheduler import Scheduler


@dataclass(slots=True, kw_only=True)
class TokenStation(Station):
    scheduler: Scheduler
    ttft: Histogram = field(default_factory=lambda: Histogram(TTFT_EDGES_S))
    tpot: Histogram = field(default_factory=lambda: Histogram(TPOT_EDGES_S))

    @property
    def kv_use(self) -> float:
        return self.scheduler.kv_tokens / self.scheduler.profile.kv_tokens

    def cut_off(self, tally: Tally) -> None:
        streaming = self.scheduler.streaming()
        tally.cut(streaming)
        tally.fail(self.scheduler.outstanding - streaming)

    def play_out(self, tally: Tally) -> None:
        _settle(self, sys.float_info.max, tally)

    def work(self, limits: Limits) -> Work:
        scheduler = self.scheduler
        return Work(
            prompt_tokens=scheduler.prompt_tokens,
            output_tokens=scheduler.paced + self.ttft.count,
            paced=scheduler.paced,
            paced_s=scheduler.paced_s,
            kv_use=self.kv_use,
            ttft=self.ttft.tail(limits.ttft) if limits.ttft else None,
            tpot=self.tpot.tail(limits.tpot) if limits.tpot else None,
        )


class TokenEngine:
    def __init__(
        self,
        profiles: Mapping[str, Profile],
        patience_s: float,
        weighted: bool = False,
        routing: Routing = Routing.ROUND_ROBIN,
    ) -> None:
        """`profiles` are by pool."""
        self._profiles, self._patience_s = profiles, patience_s
        self._balancer = Balancer(routing, weighted)

    def open(self, slots: int, pool: str = "") -> TokenStation:
        return TokenStation(slots, pool=pool, scheduler=Scheduler(self._profiles[pool], self._patience_s))

    def play(
        self, batch: Batch, routed: Sequence[TokenStation], unrouted: Sequence[TokenStation], tally: Tally
    ) -> None:
        times, prompts, outputs = batch.times, batch.prompts, batch.outputs
        for stations, hand in self._balancer.deal(routed, batch.size):
            if len(stations) > 1:
                for scheduler, n in least_outstanding([each.scheduler for each in stations], times, hand):
                    scheduler.accept(times[n], prompts[n], outputs[n])
            else:
                accept = stations[0].scheduler.accept
                for n in hand:
                    accept(times[n], prompts[n], outputs[n])
        for station in (*routed, *unrouted):
            _settle(station, batch.end, tally)


def _settle(station: TokenStation, now: float, tally: Tally) -> None:
    scheduler = station.scheduler
    scheduler.catch_up(now)
    for values, shown, scored in (
        (scheduler.ttfts, station.ttft, tally.ttft),
        (scheduler.tpots, station.tpot, tally.tpot),
    ):
        if values:
            values.sort()
            shown.add(values)
            scored.add(values)
            values.clear()
    while scheduler.waits:
        tally.wait(scheduler.waits.pop())
    if scheduler.failures:
        tally.fail(scheduler.failures)
        scheduler.failures = 0
    station.running, station.waiting = scheduler.running, scheduler.waiting(now)
    # These two are worked out as a preset does it, from the same series.
    station.finished = max(station.tpot.count, station.ttft.count - station.running)
    tokens = scheduler.prompt_tokens + scheduler.paced + station.ttft.count
    station.progress = tokens + round(station.kv_use * KV_STEPS)
