"""Single stages against answers from Modal Flash and Kubernetes."""

import pytest

from tests.scenarios.story import fleet
from trimtab import Recommender
from trimtab.model.config.fleet import ScaleUp
from trimtab.model.state import History
from trimtab.policy.reasons import Trail
from trimtab.policy.sizing.bounds import bound
from trimtab.policy.sizing.inputs import View
from trimtab.policy.sizing.rate_limits import limit_rate
from trimtab.policy.sizing.windows import stabilise, with_high, with_low


def history(points):
    highs = lows = ()
    for at, count in points:
        highs, lows = with_high(highs, at, count), with_low(lows, at, count)
    now = points[-1][0] if points else 0
    return History(now, now, highs, lows)


def bounded(count, row):
    return bound(
        fleet(replicas={"min": row["min"] or 1, "max": row["max"] or 5000}),
        View(0, 0, 0, 0, 0, {}),
        count,
        Trail(),
    )[0]


@pytest.mark.parametrize("name", ["flash_recommend", "flash_rounding"])
def test_wanted_is_flashs_in_exact_arithmetic(rows, name):
    for row in rows(name):
        settings = fleet(
            signals=[{"scrape": "vllm", "target": row["target"]}],
            replicas={"max": 5000, "buffer": row["buffer"]},
            scale_up={"tolerance": row["up_tolerance"]},
            scale_down={"tolerance": row["down_tolerance"]},
            silent_replicas="overloaded",
        )
        starting = max(0, row["current"] - len(row["readings"]))
        assert Recommender(settings).observe(0, row["readings"], starting).wanted == row["expected"], row


def test_windows_and_bounds_are_flashs_except_that_bounds_always_apply(rows):
    unclamped = 0
    for row in rows("flash_stabilize"):
        if bounded(row["expected"], row) != max(row["expected"], 1):
            unclamped += 1
            continue
        count = stabilise(history(row["history"]), row["current"], row["up_window"], row["down_window"])
        assert bounded(count, row) == max(row["expected"], 1), row
    assert unclamped == 3


def test_windows_are_kubernetes(rows):
    for row in rows("hpa_cases", "stabilize"):
        points = [*sorted((-age, count) for age, count in row["earlier"]), (0, row["desired"])]
        count = stabilise(history(points), row["current"], row["up_window"], row["down_window"])
        assert count == row["expected"], row


def test_rate_limits_are_kubernetes(rows):
    for row in rows("hpa_cases", "rate_limit"):
        limits = [{policy["unit"]: policy["value"], "period": policy["period"]} for policy in row["policies"]]
        rules = ScaleUp(limits=limits, select=row["select"])
        changes = tuple((-age, change) for age, change in row["events"])
        assert (
            bounded(limit_rate(rules, changes, 0, row["current"], row["desired"]), row) == row["expected"]
        ), row
