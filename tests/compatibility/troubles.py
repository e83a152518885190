"""Stores a tick in which everything happens at once, so that `status` and `why` print their rarer parts."""

import math
from dataclasses import replace

from trimtab.model.compute import Ec2, EcsTasks
from trimtab.model.demand import Unmet

from trimtab.model import decision
from trimtab.model.cluster import Cluster, Resize, Size
from trimtab.model.facts import TickFailed
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Launch, Steering, Target
from trimtab.model.overrides import Overrides, Pause, Pin
from trimtab.model.replica import Drain, Replica
from trimtab.model.state import Helm, Setback

_EC2 = Ec2(launch_template="lt-0abc", subnets=("subnet-0a",))
_TASKS = EcsTasks(cluster="models", task_definition="worker")


def add_troubles(store, name, now):
    snapshot = store.load(name)
    (last,) = store.records(name, 0, math.inf, 1)
    record = replace(last, observation=replace(last.observation, now=now), actions=_every_action(name, now))
    assert store.commit(name, snapshot.version, _troubled(snapshot.state, now), record)
    overrides = Overrides(Pin(1, now + 60), Pause("scale_in", now + 60))
    assert store.put_spec(replace(snapshot.spec, revision=snapshot.spec.revision + 1, overrides=overrides))
    for _ in range(snapshot.spec.fleet.health.max_tick_failures):
        store.add_fact(name, TickFailed(now, "throttled"))


def _troubled(state, now):
    return replace(
        state,
        ticked_at=now,
        replicas=(Replica("i-unlisted", Phase.SERVING, now),),
        gone=(Replica("i-failed", Phase.GONE, now, failed=True, drain=Drain(now, 60)),),
        launches=(Launch("token", 1, "subnet-0a", _EC2, now),),
        setbacks=(Setback("start", "", "Failed", "it never served", now, now, 1, 60, now + 60),),
        helm=Helm(overwritten=((now, 3),)),
        cluster=Cluster(
            total={"widget": 1},
            unmet=(Unmet("bundle", "a large one", 1),),
            resizes=(Resize("i-unlisted", Size(2, 4096), "", "queued", now),),
        ),
    )


def _every_action(name, now):
    order, targets = decision.DrainOrder(name, "i-failed", now), (Target("i-failed", "127.0.0.1", 8000),)
    return (
        *(decision.StartMachines(Launch("token", 1, "subnet-0a", each, now)) for each in (_EC2, _TASKS)),
        *(kind(targets) for kind in (decision.Register, decision.Deregister)),
        *(kind(order) for kind in (decision.RunDrain, decision.Stop, decision.CallOff)),
        decision.Weigh({"minnow": 1}),
        decision.Steer(Steering(1)),
        decision.Forget(),
    )
