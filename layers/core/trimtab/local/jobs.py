"""A stand-in for a batch scheduler: it places jobs on the nodes that are up, and posts the rest as demand."""

import asyncio
import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from trimtab.local.census import Host, census
from trimtab.model.config.demand import Bundle, Demand, Posted

if TYPE_CHECKING:
    from trimtab.local.cloud import LocalCloud

STEP_S = 1
# A job leaves the demand this long before it shows in a gauge, so that no tick counts it twice.
DISPATCH_S = 3


@dataclass(frozen=True, slots=True)
class Job:
    resources: Mapping[str, float]
    run_s: float


class Placed(NamedTuple):
    job: Job
    node: str
    starts_at: float


class JobQueue:
    """Jobs count as requests in the load's tally. One is cut if its node goes before it ends."""

    def __init__(self, cloud: "LocalCloud") -> None:
        self.finished: Counter[str] = Counter()  # by node
        self._cloud = cloud
        self._submitted: deque[Job] = deque()
        self._pending: list[Job] = []
        self._placed: list[Placed] = []
        self._posted = Posted(Demand(), -math.inf, None)
        self._type_resources = cache(self._describe_type)

    def submit(self, jobs: Iterable[Job]) -> None:
        for job in jobs:
            self._cloud.load.tally.sent += 1
            self._submitted.append(job)

    def nodes(self) -> list[Host]:
        servers = dict(self._cloud.hosts.servers)
        return [host for host in census(self._cloud.aws) if host.id in servers and servers[host.id].ready]

    async def run(self, fleet: str) -> None:
        while True:
            await asyncio.to_thread(self._step, fleet)
            await self._cloud.clock.sleep(STEP_S)

    def _step(self, fleet: str) -> None:
        with self._cloud.clock.working():
            nodes, now = self.nodes(), self._cloud.clock.now()
            self._end_jobs({node.id for node in nodes}, now)
            while self._submitted:
                self._pending.append(self._submitted.popleft())
            self._pending = [job for job in self._pending if not self._place(job, nodes, now)]
            self._post(fleet, now)
            for name, server in dict(self._cloud.hosts.servers).items():
                server.in_use = self._held(name, started_by=now)

    def _end_jobs(self, up: set[str], now: float) -> None:
        tally, running = self._cloud.load.tally, []
        for placed in self._placed:
            if placed.node not in up:
                tally.cut += 1
            elif now >= placed.starts_at + placed.job.run_s:
                self.finished[placed.node] += 1
                tally.completed += 1
            else:
                running.append(placed)
        self._placed = running

    def _place(self, job: Job, nodes: list[Host], now: float) -> bool:
        """A GPU node takes only GPU jobs, as if it were tainted."""
        for node in nodes:
            total, held = self._resources(node), self._held(node.id)
            fits = all(held.get(name, 0) + need <= total.get(name, 0) for name, need in job.resources.items())
            if fits and bool(total.get("GPU")) == ("GPU" in job.resources):
                self._placed.append(Placed(job, node.id, now + DISPATCH_S))
                return True
        return False

    def _held(self, node: str, started_by: float = math.inf) -> dict[str, float]:
        jobs = [each.job for each in self._placed if each.node == node and each.starts_at <= started_by]
        names = {name for job in jobs for name in job.resources}
        return {name: sum(job.resources.get(name, 0) for job in jobs) for name in names}

    def _post(self, fleet: str, now: float) -> None:
        demand = Demand(bundles=tuple(Bundle(resources=dict(job.resources)) for job in self._pending))
        if demand != self._posted.demand or now - self._posted.at > demand.expires_in / 2:
            self._posted = Posted(demand, now, now + demand.expires_in)
            self._cloud.ports.store.put_demand(fleet, self._posted)

    def _resources(self, node: Host) -> Mapping[str, float]:
        if node.size:
            return {"CPU": node.size.cpu, "memory": node.size.memory}
        return self._type_resources(node.instance_type)

    def _describe_type(self, name: str) -> Mapping[str, float]:
        from trimtab.aws.admin.preflight.ec2 import (
            instance_resources,  # `trimtab demo --help` must not need boto3
        )

        answer = self._cloud.aws.client("ec2").describe_instance_types(InstanceTypes=[name])
        return instance_resources(answer["InstanceTypes"][0])
