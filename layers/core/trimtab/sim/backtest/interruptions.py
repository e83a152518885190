"""Spot taking servers back, at random but repeatably."""

import math
from collections.abc import Collection
from random import Random
from typing import NamedTuple

from trimtab.model.config.offer import pool_of
from trimtab.model.facts import Notice
from trimtab.policy.lifecycle.notices import SPOT_NOTICE_S
from trimtab.sim.fakes.cloud import Cloud, Server


class Hazard(NamedTuple):
    per_hour: float = 0.05  # for each spot replica
    together: bool = False  # an event takes every replica of one pool in one zone


class Interruptions:
    def __init__(
        self, cloud: Cloud, places: Collection[tuple[str, str]], hazard: Hazard, step_s: float, seed: int
    ) -> None:
        """`places` are the spot pools, each with each zone."""
        self._cloud, self._places, self._step_s = cloud, places, step_s
        self._chance, self._together = -math.expm1(-hazard.per_hour * step_s / 3600), hazard.together
        self._random = Random(f"spot {seed}").random
        self._interrupted: dict[str, tuple[Server, float]] = {}

    def step(self) -> list[Notice]:
        """Kill those whose notice runs out before the next step, and give new notices."""
        now = self._cloud.clock()
        for name, (server, ends_at) in list(self._interrupted.items()):
            if ends_at < now + self._step_s:
                self._cloud.terminate(server)
                del self._interrupted[name]
        struck = self._struck()
        self._interrupted |= {server.id: (server, now + SPOT_NOTICE_S) for server in struck}
        return [Notice(now, server.id, "interruption") for server in struck]

    def _struck(self) -> list[Server]:
        places = [p for p in self._places if not self._together or self._random() < self._chance]
        exposed = [
            server
            for server in self._cloud.servers.values()
            if (pool_of(server.machine.offer), server.machine.zone) in places
            and server.stopped_at == math.inf
            and server.id not in self._interrupted
        ]
        return [server for server in exposed if self._together or self._random() < self._chance]
