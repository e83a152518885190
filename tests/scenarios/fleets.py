"""The fleets and stories that more than one module starts from."""

import math

from tests.scenarios.story import CHAT, TARGET_GROUP, Story, fleet
from trimtab.control.vitals import vitals
from trimtab.model.config.demand import Demand, Posted
from trimtab.model.facts import Notice
from trimtab.model.observation import Reading
from trimtab.model.reservation import BLOCK_RECLAIMED_S
from trimtab.sim.drill.history import History
from trimtab.sim.fakes.reservations import Booking

SERVICE = {"ecs_service": {"cluster": "main", "service": "chat"}}
ASG = {"asg": {"name": "chat"}}
ATTACHED = {"target_group": TARGET_GROUP, "registered_by": "group"}
OURS = {"target_group": TARGET_GROUP}
GROUP_KINDS = {
    "service": {"compute": SERVICE, "traffic": ATTACHED},
    "service-we-route": {"compute": SERVICE, "traffic": OURS},
    "asg": {"compute": ASG, "traffic": ATTACHED},
    "asg-we-route": {"compute": ASG, "traffic": OURS},
}

LARGE = {"instance_type": "g6e.xlarge", "capacity": 40, "price": 1.9}
SMALL = {"instance_type": "g6.xlarge", "capacity": 16, "price": 1.0}
LISTENER = {"listener_rule": "arn:aws:elasticloadbalancing:us-east-1:123456789012:listener/app/chat/1/2"}
QUICK = {"scale_up": {"limits": []}, "boot_s": 60}

SPOT_POOLS = {"steady": {"price": 2.0}, "spot": {"market": "spot", "price": 0.7}}

DEMAND_POOLS = {
    "cpu": {"instance_type": "c7i.xlarge", "price": 0.2, "resources": {"CPU": 4}},
    "gpu": {"instance_type": "g6.xlarge", "price": 1.0, "resources": {"CPU": 4, "GPU": 1}},
}
TASKS = {"ecs_tasks": {"cluster": "main", "task_definition": "work:1"}}
ELASTIC = {
    "cpu": 1,
    "memory": "2Gi",
    "price": 0.05,
    "resize": {"max_cpu": 8, "max_memory": "32Gi", "timeout": "3m"},
}

AT_ONCE = {"scale_up": {"limits": []}, "scale_down": {"window": 0}}
VERSION_2 = {"ec2": CHAT["compute"]["ec2"] | {"version": 2}}
RESERVED = {"reserved": {"price": 2, "reservations": ["cr-1"]}}
RESERVED_AND_OTHER = RESERVED | {"other": {"price": 1}}

OFFICE = {"min": 3, "days": "mon-fri", "start": "08:00", "end": "22:00", "time_zone": "Europe/Berlin"}


def mixed(load, large=None, small=None, **settings):
    pools = {
        "large": LARGE | {"target_group": f"{TARGET_GROUP}a"} | (large or {}),
        "small": SMALL | {"target_group": f"{TARGET_GROUP}b"} | (small or {}),
    }
    return Story(load=load, **{"pools": pools, "traffic": LISTENER} | QUICK | settings)


def spot_fleet(load=150, **settings):
    story = Story(
        load=load,
        **{"pools": SPOT_POOLS, "spot": {"on_demand_base": 2}, "scale_up": {"limits": []}} | settings,
    )
    story.run(900)
    return story


def interrupt(story, pool="spot"):
    victims = [server for server in story.alive if server.machine.offer.startswith(pool)]
    for server in victims:
        story.store.add_fact("chat", Notice(story.world.now, server.id, "interruption"))
    story.run()
    for server in victims:
        story.cloud.terminate(server)


class Cluster(Story):
    def __init__(self, **settings):
        defaults = {
            "pools": DEMAND_POOLS,
            "replicas": {"min": 0, "max": 10},
            "traffic": {},
            "signals": [{"demand": {}}],
        }
        super().__init__(load=None, boot_s=60, **defaults | settings)
        self.using = {}
        self.world.metrics.read = self._read
        self.ask()

    def _read(self, server, scrape):
        used = self.using.get(server.id, {})
        resource = scrape.scrape.partition('"')[2].partition('"')[0]
        return Reading(None if used is None else used.get(resource, 0) if resource else sum(used.values()))

    def ask(self, *bundles, lasting=10**6):
        demand = Demand(bundles=[{"resources": resources, "count": count} for count, resources in bundles])
        self.store.put_demand("chat", Posted(demand, self.world.now, self.world.now + lasting))

    def sizes(self):
        offers = {offer.key: offer for offer in self.state.rollout.offers}
        return [offers[server.machine.offer].resources["CPU"] for server in self.alive]

    def resizes(self):
        return [resize.status for resize in self.state.cluster.resizes]


def one_task(**pool):
    story = Cluster(compute=TASKS, pools={"work": ELASTIC | pool}, replicas={"min": 1, "max": 3})
    story.run(120)
    return story


def compute(version):
    return {"ec2": CHAT["compute"]["ec2"] | {"version": version}}


def started(**settings):
    """Eight replicas of version 1, and version 2 just applied."""
    story = Story(load=200, boot_s=60, startup_timeout="3m", scale_up={"limits": []}, **settings)
    story.run(600)
    story.old = list(story.alive)
    story.edit(compute=compute(2))
    return story


def under_load(worth, **settings):
    """A drill's history, whose callers follow the router, at rest with `worth` replicas' worth of load."""
    history = History(fleet(**{"boot_time": "1m", "drain": {"timeout": "4m"}} | settings))
    history.workload.worth = worth
    history.run(60)
    return history


def watch(history, seconds):
    """Run for so long, and return how many replicas were answering callers at each tick."""
    counts = []
    for _ in range(round(seconds / history.fleet.interval)):
        history.run(1)
        counts.append(len(history.workload.working))
    return counts


def state_of(history):
    return history.decisions[-1].state


def stopped(history):
    return [server for server in history.world.cloud.history if server.stopped_at < math.inf]


def gauge(store, name):
    return next(sample.value for sample in vitals(store.load("chat"), None) if sample.name == name)


def warm(load=100, warm_pool=None, **settings):
    story = Story(
        load=load, boot_s=480, warm_pool=warm_pool or {"max": 8}, **AT_ONCE | {"boot_time": "8m"} | settings
    )
    story.cloud.warm_boot_s = 150
    return story


def with_three_parked(**settings):
    story = warm(**settings)
    story.run(1200)
    story.load = 25
    story.run(300)
    assert (len(story.alive), len(story.cloud.stopped("chat"))) == (1, 3)
    return story


def reserved(load, places=3, booking=None, pools=RESERVED_AND_OTHER, **settings):
    story = Story(load=load, boot_s=60, pools=pools, **AT_ONCE | {"boot_time": 60} | settings)
    story.booking = story.cloud.reservations.booked["cr-1"] = booking or Booking("zone-b", places)
    story.run(600)
    return story


def in_a_block(load, places=4, **settings):
    """EC2 takes the instances back an hour after the story's first ten minutes."""
    ends_at = 1_000_000 + 600 + 3600 + BLOCK_RECLAIMED_S
    return reserved(load, booking=Booking("zone-b", places, "block", ends_at=ends_at), **settings)
