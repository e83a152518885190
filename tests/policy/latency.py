"""Plays a latency objective on the backtest's token-level engine, through the real tick, and keeps its decisions."""

from dataclasses import dataclass
from unittest.mock import patch

from tests.sim.traffic import fleet, rates
from trimtab.policy.decide import decide
from trimtab.sim.backtest.assumptions import Options
from trimtab.sim.backtest.results import OURS, Outcome
from trimtab.sim.backtest.run import backtest
from trimtab.sim.queueing.lengths import Lengths, lognormal
from trimtab.sim.queueing.profiles import parse_profile

TICK_S = 30
HOUR = 3600 // TICK_S  # in ticks


@dataclass
class Run:
    outcome: Outcome
    decisions: list

    @property
    def targets(self):
        return [decision.target for decision in self.decisions]

    def reason(self, code, tick=-1):
        return next((reason for reason in self.decisions[tick].reasons if reason.code == code), None)

    def learned(self, tick=-1):
        return self.decisions[tick].state.sizing.learned["vllm"]


def lengths(prompt=2000, output=300, drift=None):
    return Lengths(lognormal(prompt), lognormal(output, seed=1), drift)


def play(objective, per_minute, engine="8b-l4", tokens=None, warm_up_s=0, options=None, **settings):
    """`per_minute` has the requests a second in each minute."""
    decisions = []

    def recorded(*given):
        decisions.append(decide(*given))
        return decisions[-1]

    the_fleet = fleet({"scrape": "vllm", "objective": objective}, interval=TICK_S, **settings)
    given = {"engine": parse_profile(engine), "lengths": tokens or lengths(), "warm_up_s": warm_up_s}
    with patch("trimtab.control.tick.decide", recorded):
        results = backtest(the_fleet, rates(per_minute), Options(policies=(OURS,), **given | (options or {})))
    return Run(results.policies[OURS], decisions)
