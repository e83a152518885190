"""What one replica of a token-level engine can carry, found as its owner would find it: by a load test.

Only the peers, the fleet that a backtest starts with, and the charts use the answer. trimtab is never told it.
"""

import math
from collections.abc import Callable, Mapping
from itertools import accumulate
from random import Random
from statistics import fmean
from typing import NamedTuple

from trimtab.sim.queueing.lengths import Lengths
from trimtab.sim.queueing.profiles import Profile, context_read
from trimtab.sim.queueing.queues import BacktestError, Batch, Tally
from trimtab.sim.queueing.token_engine import TokenEngine, TokenStation

TYPICAL_USE = 0.7
TEST_REQUESTS = 2000
# These two are shares of the rate at which the engine would be busy all the time.
IDLE, LOWEST = 1e-4, 1 / 128
HALVINGS = 7  # of the logarithm, which finds the rate to within 4%


class Rating(NamedTuple):
    profile: Profile
    rate: float  # the most requests a second at which a lone replica keeps the objective
    service_s: float  # a request's mean time on the replica, at the typical share of that rate
    busy_s: float  # a request's mean part of the engine's time, if every step were full
    cached: float  # requests that fill the KV cache
    idle_late: float  # the share that is late even on an idle replica


class LoadTest:
    def __init__(
        self, lengths: Lengths, duration_s: float, tally: Callable[[], Tally], allowance: float
    ) -> None:
        rng, self._tally, self._allowance = Random("load test"), tally, allowance
        pairs = [lengths.at(duration_s * rng.random(), [n]) for n in lengths.draw(rng, TEST_REQUESTS)]
        self._prompts, self._outputs = [each[0][0] for each in pairs], [each[1][0] for each in pairs]
        self._times = list(accumulate(rng.expovariate(1) for _ in pairs))

    def rate(self, profile: Profile) -> Rating:
        prompts, outputs = self._prompts, self._outputs
        busy_s = profile.least_busy_s(prompts, outputs) / TEST_REQUESTS
        if not busy_s:
            raise BacktestError(
                f"no request fits in the {profile.kv_tokens:,} tokens of the KV cache of {profile.name}; "
                "check the lengths of requests, or raise kv_tokens in --engine"
            )
        # No rate can save the requests that are late on an idle replica, so they are not held against it.
        idle_late, good, bad = self._play(profile, IDLE / busy_s)[0], LOWEST / busy_s, 1 / busy_s
        # Long prompts also hold up those behind them, so where many are late, as many again are allowed.
        allowed = idle_late + max(self._allowance, idle_late)
        for _ in range(HALVINGS):
            rate = math.sqrt(good * bad)
            kept = self._play(profile, rate)[0] <= allowed
            good, bad = (rate, bad) if kept else (good, rate)
        station = self._play(profile, TYPICAL_USE * good)[1]
        spent_s = station.ttft.total_s + station.scheduler.paced_s
        context = context_read(prompts, outputs) / max(1, sum(outputs) - TEST_REQUESTS) or fmean(prompts)
        service_s = spent_s / station.ttft.count if spent_s else busy_s
        return Rating(profile, good, service_s, busy_s, profile.kv_tokens / context, idle_late)

    def _play(self, profile: Profile, rate: float) -> tuple[float, TokenStation]:
        tally, times = self._tally(), [at / rate for at in self._times]
        engine = TokenEngine({"": profile}, tally.patience_s)
        station = engine.open(profile.slots)
        engine.play(
            Batch(0, times[-1], TEST_REQUESTS, 0, times, (), self._prompts, self._outputs),
            [station],
            [],
            tally,
        )
        station.play_out(tally)
        return tally.late / TEST_REQUESTS, station


class Engines:
    """Each pool's engine. One that has no profile of its own is the default, as much faster as it is larger."""

    def __init__(self, default: Profile, by_pool: Mapping[str, Profile], test: LoadTest) -> None:
        self._default, self.by_pool, self._test = default, by_pool, test
        self._ratings: dict[Profile, Rating] = {}

    def rating(self, pool: str, size: float) -> Rating:
        profile = self.by_pool.get(pool) or self._default.faster(size)
        if profile not in self._ratings:
            self._ratings[profile] = self._test.rate(profile)
        return self._ratings[profile]
