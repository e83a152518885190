"""EC2 with stops, starts and reservations, simulated or over the local cloud, behind the same few handles."""

import math
from dataclasses import replace

from tests.contract.backends import spec
from tests.contract.rigs import fresh_name
from trimtab.aws.adapters import compute_for
from trimtab.local.shims.reservations import BLOCK, INTERRUPTIBLE
from trimtab.model.machine import Launch
from trimtab.sim.fakes.cloud import Cloud, SimOwnedCompute
from trimtab.sim.fakes.reservations import Booking

ZONE = "us-east-1a"


class _Instances:
    def fleet(self, **pools):
        """Become a new fleet with those pools."""
        self.name = fresh_name()
        return self.change(**pools)

    def change(self, **pools):
        pools = {name: {"price": 1} | pool for name, pool in pools.items()}
        self.spec = replace(
            spec(self.name, compute={"ec2": self.ec2}, pools=pools), zones={self.subnet: ZONE}
        )
        self.compute = self.compute_for(self.spec)
        return self.compute

    def stranger(self):
        return self.compute_for(spec(fresh_name(), compute={"ec2": self.ec2}))

    def order(self, count=1, **more):
        return Launch(fresh_name(), count, self.subnet, self.spec.fleet.compute.ec2, 0, **more)

    def launch(self, count=1, **more):
        return [machine.id for machine in self.compute.launch(self.order(count, **more))]

    def parked(self, **more):
        (name,) = self.launch(**more)
        self.compute.park(name)
        self.settle()
        return name


class Simulated(_Instances):
    subnet = "subnet-a"

    def __init__(self):
        self.now = 0.0
        self.cloud = Cloud(lambda: self.now, boot_s=0)
        self.ec2 = {"launch_template": "lt-1", "subnets": [self.subnet]}
        self.room = self.cloud.room
        self.fleet()

    def compute_for(self, spec):
        return SimOwnedCompute(self.cloud, spec)

    def settle(self):
        self.now += 120

    def stop_by_hand(self, name):
        self.cloud.switch_off(self.cloud.servers[name])

    def fall_back(self, launch):
        self.compute.launch(launch)
        self.stop_by_hand(launch.instance)

    def book(self, total, kind="ordinary", ends_at=math.inf):
        name = f"cr-{fresh_name()}"
        self.cloud.reservations.booked[name] = Booking(ZONE, total, kind, ends_at=ends_at)
        return name

    def booking(self, name):
        return self.cloud.reservations.booked[name]

    def group(self, *names):
        arn = f"arn:aws:resource-groups:us-east-1:123456789012:group/{fresh_name()}"
        for name in names:
            self.booking(name).group = arn
        return arn


class Local(_Instances):
    def __init__(self, aws, clients):
        self.aws, self.clients, self.now = aws, clients, round(aws.clock.now())
        self.subnet, self.room = aws.subnets[0], aws.launches.room
        self.ec2 = {"launch_template": aws.launch_template, "version": 1, "subnets": aws.subnets}
        aws.reservations.freeing_s = 0
        self.fleet()

    def compute_for(self, spec):
        return compute_for(self.clients, "stack", spec)

    def settle(self):
        self.aws.power.settle()

    def stop_by_hand(self, name):
        self.aws.client("ec2").stop_instances(InstanceIds=[name])

    def fall_back(self, launch):
        self.aws.power.fall_back = "Client.InternalError"
        self.compute.launch(launch)
        self.aws.power.fall_back = ""

    def book(self, total, kind="ordinary", **settings):
        market = {"ordinary": "", "block": BLOCK, "interruptible": INTERRUPTIBLE}[kind]
        return self.aws.reservations.add(total, market=market, **settings).id

    def booking(self, name):
        return self.aws.reservations.booked[name]

    def group(self, *names):
        return self.aws.reservations.group(fresh_name(), *map(self.booking, names))
