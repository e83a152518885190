"""The stack's share of AWS's rates, with the real handlers on a simulated account that enforces those rates."""

import json
from collections import Counter

import pytest
from botocore.exceptions import ClientError

from tests.benchmarks.crowd import api
from tests.benchmarks.crowd.cases import SETTLE_S, move_together
from tests.benchmarks.crowd.stack import running
from trimtab.aws.clients import _note_earlier_attempts, port_error
from trimtab.aws.pacing import Pacer, Usage
from trimtab.ports import PortError, Priority, ThrottledError


class Buckets:
    def __init__(self, listings=None):
        self.listings, self.stored = listings or {}, Usage({}, {}, 0)

    def listings_per_s(self):
        return self.listings

    def read(self, _):
        return self.stored

    def write(self, _, usage):
        self.stored = usage
        return True


def granted(buckets, priority, now=0, limit="elb"):
    """How many calls get through at one moment, each from a tick of its own, and how long the last one waits."""
    waits = []
    while Pacer(buckets, 0.8, lambda: now, waits.append).take("elbv2", {limit: 1}, priority):
        pass
    return len(waits), round(max(waits, default=0), 2)


def test_listings_come_off_the_share_and_shrinking_leaves_room_for_growth():
    buckets = Buckets({"elb": 6})  # of the share, 8 a second with a burst of 32, changes get 2 and 16
    assert granted(buckets, Priority.LATER) == (12, 0)
    assert granted(buckets, Priority.FIRST) == (4 + 12, 6)
    assert granted(buckets, Priority.LATER, now=8) == (0, 0)
    assert granted(buckets, Priority.LATER, now=13) == (10, 0)


def test_changes_go_on_when_listings_take_the_whole_share():
    buckets = Buckets({"elb": 10})
    granted(buckets, Priority.LATER)
    assert granted(buckets, Priority.LATER, now=10) == (10, 0)


def launched(sizes, seconds, buckets=None, start=0):
    """Each fleet ticks just after the one before, and launches until it is turned away. The bucket starts empty."""
    buckets, totals = buckets or Buckets(), Counter()
    buckets.stored = buckets.stored._replace(full_at=buckets.stored.full_at or {"ec2_run_instances": 500})
    for tick_at in range(start, start + seconds, 15):
        for offset, (fleet, size) in enumerate(sizes.items()):
            pacer = Pacer(buckets, 0.8, lambda now=tick_at + offset / 4: now, float)
            while pacer.take("ec2", {"ec2_run_instances": size}, Priority.FIRST, fleet):
                totals[fleet] += size
    return totals


@pytest.mark.parametrize("sizes", [(20, 20), (20, 50), (50, 20), (1, 100), (100, 1)])
def test_fleets_share_launches_whatever_their_sizes_and_their_order(sizes):
    totals = launched(dict(zip("ab", sizes, strict=True)), 900)
    assert 0.9 * 1440 < totals.total() <= 1440
    assert min(totals["a"], totals["b"]) > totals.total() / 4


def test_one_replacement_does_not_wait_for_a_whole_crowd():
    buckets, crowd = Buckets(), {f"fleet-{number}": 10 for number in range(50)}
    launched(crowd, 120, buckets)
    assert launched(crowd | {"small": 1}, 30, buckets, start=120)["small"]


def test_a_table_that_cannot_be_read_stops_no_change(monkeypatch):
    def fail(*_):
        raise PortError("down")

    monkeypatch.setattr(Buckets, "read", fail)
    assert Pacer(Buckets(), 0.8, float, print).take("elbv2", {"elb": 1}, Priority.LATER)


@pytest.mark.parametrize(
    ("earlier", "kind"), [({"Error": {"Code": "Throttling"}}, ThrottledError), (None, PortError)]
)
def test_a_throttled_retry_after_a_time_out_may_have_worked(earlier, kind):
    context, last = {}, {"Error": {"Code": "RequestLimitExceeded"}}
    for attempt in (earlier, last):
        _note_earlier_attempts(attempt, context)
    assert type(port_error("launching", ClientError(last, "RunInstances"))) is kind


@pytest.mark.parametrize("kind", ["ec2", "asg", "ecs_service", "ecs_tasks"])
def test_a_small_crowd_grows_and_shrinks(kind):
    figures = move_together(kind, fleets=2, replicas=3, step=3)
    assert (figures["failed_ticks"], figures["refused_calls"], figures["busy_stopped"]) == (0, 0, 0)


def two_fleets(stack):
    for name in ("greedy", "modest"):
        stack.add_fleet(name, 2, replicas={"min": 1, "max": 200}, launch={"batch": 1})
    stack.timeline.run_for(SETTLE_S)


def test_one_fleets_burst_neither_exceeds_the_rate_nor_starves_another():
    with running("ec2") as stack:
        two_fleets(stack)
        stack.need("greedy", 100)
        stack.timeline.run_for(30)
        stack.need("modest", 3)
        stack.timeline.run_for(20)
        assert len(stack.cloud.alive("modest")) == 3
        assert 20 < len(stack.cloud.alive("greedy")) < 100
        assert not stack.api.refused


def test_tries_in_a_full_zone_leave_the_tokens_for_instances(monkeypatch):
    def full(**_):
        raise api.AwsError("InsufficientInstanceCapacity", 500)

    with running("ec2") as stack:
        stack.add_fleet("chat", 2, replicas={"min": 1, "max": 200})
        stack.timeline.run_for(SETTLE_S)
        monkeypatch.setattr(stack.api.services["ec2"], "run_instances", full)
        stack.need("chat", 100)
        stack.run_until(lambda: stack.api.calls["ec2:RunInstances"] > 4)
        stack.timeline.run_for(10)
        stored = stack.api.services["dynamodb"].items["rates"]["ec2"]["buckets"]["S"]
        assert json.loads(stored)[0]["ec2_run_instances"] <= stack.timeline.now


def test_ticks_whose_listings_aws_throttles_are_skipped_and_fail_only_if_that_lasts(monkeypatch):
    with running("ec2") as stack:
        two_fleets(stack)
        monkeypatch.setitem(api.LIMITS, "ec2_describe", (0, 0, ("ec2:Describe",)))
        stack.timeline.run_for(120)
        assert (stack.ticks["throttled"] > 10, stack.ticks["failed"]) == (True, 0)
        stack.timeline.run_for(90)
        assert stack.ticks["failed"]
