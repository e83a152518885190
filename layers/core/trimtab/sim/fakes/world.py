"""A whole simulated account: every port, on one clock that the caller moves."""

from trimtab.model.config.fleet import Fleet
from trimtab.model.observation import Group
from trimtab.model.spec import Spec
from trimtab.ports import Compute, Ports, Traffic
from trimtab.sim.fakes.cloud import Cloud, SimOwnedCompute
from trimtab.sim.fakes.drainer import SimDrainer
from trimtab.sim.fakes.group import SimGroup, SimGroupCompute
from trimtab.sim.fakes.network import SimMetrics, SimOutside, SimTraffic, SimWeights
from trimtab.sim.fakes.router_copies import SimCopies
from trimtab.sim.fakes.store import MemoryStore


class World:
    def __init__(self, now: float = 0.0, boot_s: float = 300, records_kept: int | None = None) -> None:
        self.now = now
        self.store = MemoryStore(records_kept)
        self.cloud = Cloud(self.clock, boot_s)
        self.router = SimTraffic(self.cloud)
        self.listener = SimWeights(self.router, self.clock)
        self.copies = SimCopies(self.router)
        self.metrics = SimMetrics(self.cloud)
        self.drainer = SimDrainer(self.clock)
        self.outside = SimOutside()
        self.groups: dict[str, SimGroup] = {}
        self.ports = Ports(
            self.store, self._compute, self._traffic, self.metrics, self.drainer, self.clock, self.outside
        )

    def clock(self) -> float:
        return self.now

    def add_group(self, fleet: Fleet, desired: int) -> SimGroup:
        """The service or group that `fleet` names."""
        settings = Group(desired, tagged=True, keeps_leavers=bool(fleet.compute and fleet.compute.asg))
        router = self.router if fleet.traffic.group_routes else None
        group = self.groups[fleet.name] = SimGroup(self.cloud, fleet.name, settings, router)
        return group

    def run_due(self) -> None:
        """Everything that happens between ticks."""
        for group in self.groups.values():
            group.converge()
        self.cloud.reservations.end_what_is_due(self.cloud.terminate)
        self.drainer.run_due(self.ports)

    def _compute(self, spec: Spec) -> Compute:
        if group := self.groups.get(spec.fleet.name):
            return SimGroupCompute(self.cloud, spec, group)
        return SimOwnedCompute(self.cloud, spec)

    def _traffic(self, fleet: Fleet) -> Traffic | None:
        if fleet.traffic.listener_rule:
            return self.listener
        if fleet.traffic.model_router:
            return self.copies
        return self.router if fleet.traffic.routed else None
