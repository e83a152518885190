"""Each kind of compute, simulated or over the local cloud, behind the same few handles."""

from dataclasses import dataclass
from itertools import count

from tests.contract.backends import spec
from trimtab.aws.adapters import compute_for
from trimtab.local import workloads
from trimtab.model.machine import Launch, Power
from trimtab.model.observation import Group
from trimtab.model.spec import Spec
from trimtab.sim.fakes.cloud import Cloud, SimOwnedCompute
from trimtab.sim.fakes.group import SimGroup, SimGroupCompute

OWNED = ("sim", "ec2", "ecs_tasks")
GROUPS = ("sim_service", "sim_asg", "ecs_service", "ecs_service_bridge", "asg")
_numbers = count()


def fresh_name():
    return f"chat{next(_numbers)}"


@dataclass
class Rig:
    spec: Spec
    compute: object
    stranger: object  # the same kind of compute, for another fleet
    converge: object = lambda: None

    def launch(self, count, token=None):
        settings = self.spec.fleet.compute.owned
        token = token or f"{self.spec.fleet.name}-launch"
        return self.compute.launch(Launch(token, count, settings.subnets[0], settings, 0))

    def listing(self):
        self.converge()
        return self.compute.listing()

    def members(self):
        machines = self.listing().machines
        return sorted(m.id for m in machines if m.power is not Power.TERMINATED and not m.withdrawn)


def rig_for(kind, aws, clients, members=3, tagged=True):
    """A group comes with its members. An owned fleet starts empty."""
    if kind.startswith("sim"):
        return _simulated(kind, members, tagged)
    own, other = (
        spec(name, compute=_compute(kind, aws, name, size, tagged), endpoint={"port": aws.port})
        for name, size in ((fresh_name(), members), (fresh_name(), 0))
    )
    return Rig(own, compute_for(clients, "stack", own), compute_for(clients, "stack", other))


def _compute(kind, aws, name, members, tagged):
    if kind == "ec2":
        return {"ec2": {"launch_template": aws.launch_template, "version": 1, "subnets": aws.subnets}}
    if kind == "ecs_tasks":
        definition = workloads.task_definition(aws)
        return {"ecs_tasks": {"cluster": aws.cluster, "task_definition": definition, "subnets": aws.subnets}}
    if kind == "asg":
        return {"asg": {"name": workloads.auto_scaling_group(aws, name, members, tagged=tagged)}}
    mode = "bridge" if kind.endswith("bridge") else "awsvpc"
    workloads.ecs_service(aws, name, members, network_mode=mode, tagged=tagged)
    return {"ecs_service": {"cluster": aws.cluster, "service": name}}


def _simulated(kind, members, tagged):
    cloud = Cloud(lambda: 0.0, boot_s=0)
    own = spec("chat", compute={"ec2": {"launch_template": "lt-1", "subnets": ["subnet-a"]}})
    other = spec("other")
    if kind == "sim":
        return Rig(own, SimOwnedCompute(cloud, own), SimOwnedCompute(cloud, other))
    group, empty = (
        SimGroup(cloud, name, Group(size, tagged, keeps_leavers=kind == "sim_asg"), None)
        for name, size in (("chat", members), ("other", 0))
    )
    return Rig(own, SimGroupCompute(cloud, own, group), SimGroupCompute(cloud, other, empty), group.converge)
