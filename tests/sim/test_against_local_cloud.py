"""The same requests through the real handlers, state machine and HTTP servers, and through the simulator."""

from dataclasses import replace
from functools import partial
from itertools import pairwise

import pytest

from trimtab.local.cloud import LocalCloud
from trimtab.local.demo import Demo
from trimtab.local.load import Crowd
from trimtab.local.scenarios import SCENARIOS
from trimtab.local.server import Model
from trimtab.sim.backtest.assumptions import Options, settle
from trimtab.sim.backtest.drivers import Trimtab
from trimtab.sim.backtest.play import Entrant, replay
from trimtab.sim.trace import Requests, Trace

MODEL = Model(boot_s=15, slots=32)
SERVICE_S = 20
# Until when, and the requests per second: 4, then 21, then 4 in flight, at a target of 6.
LOAD = ((30, 0.2), (150, 1.05), (270, 0.2))
DURATION_S = LOAD[-1][0]


def due_by(elapsed_s):
    starts = (0, *(until for until, _ in LOAD))
    spans = zip(starts, LOAD, strict=False)
    return int(sum(max(0, min(elapsed_s, until) - since) * rate for since, (until, rate) in spans))


def play_on_local_cloud():
    """The fleet, when each request was really sent, and the machines that ran from each moment on."""
    scenario = replace(SCENARIOS["ec2"], model=MODEL)
    with LocalCloud(35, MODEL) as cloud:
        demo = Demo(cloud, scenario)
        assert cloud.wait(lambda: demo.look().steady_at(1), 400)
        began, sent, looks = cloud.clock.now(), [], []

        def drive():
            elapsed_s = min(DURATION_S, cloud.clock.now() - began)
            if count := due_by(elapsed_s) - len(sent):
                cloud.send(Crowd(count, SERVICE_S, once=True))
                sent.extend([elapsed_s] * count)
            looks.append((elapsed_s, {each.id for each in cloud.aws.instances()}))
            return elapsed_s == DURATION_S

        assert cloud.wait(drive, 10 * DURATION_S)
        return demo.fleet, sent, looks


def test_the_simulator_and_the_local_cloud_size_a_fleet_alike():
    fleet, sent, looks = play_on_local_cloud()
    replica_s = sum((then - at) * len(ids) for (at, ids), (then, _) in pairwise(looks))
    peak = max(len(ids) for _, ids in looks)
    drains = len(set().union(*(ids for _, ids in looks)) - looks[-1][1])

    trace = Trace("sent", 0, DURATION_S, Requests(sent, service_s=[SERVICE_S] * len(sent)))
    conditions = settle(fleet, trace, Options(slots=MODEL.slots, boot_s=MODEL.boot_s))
    outcome = replay(conditions, Entrant("trimtab", "ours", 1, partial(Trimtab, fleet=fleet)))

    assert peak >= 4
    assert outcome.peak_replicas == pytest.approx(peak, abs=1)
    assert outcome.drains == pytest.approx(drains, abs=1)
    assert outcome.replica_hours * 3600 == pytest.approx(replica_s, rel=0.25)
