"""Trouble that lasts: broken servers, a dead zone, a router that disagrees, and standing Spot advice."""

import math
from enum import StrEnum

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.facts import Notice
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

ADVICE_AFTER_S, DIES_AFTER_S, EXITS_AFTER_S = 45, 90, 20


class Fault(StrEnum):
    """How a server is broken, while its machine stays up."""

    REFUSES = "refuses"
    SILENT = "silent"
    HANGS = "hangs"  # it passes its health check, and finishes no request


class Starts(StrEnum):
    """What goes wrong with new machines."""

    DEAD_ZONE = "dead_zone"  # those in one zone never boot
    DEAD_POOL = "dead_pool"  # those of the first pool never boot
    NEVER_BOOT = "never_boot"
    EXIT = "exit"  # the machine ends soon after its launch
    DIE_YOUNG = "die_young"  # the server dies soon after it begins to serve


class WarmStarts(StrEnum):
    """What goes wrong with instances that are started again, after EC2 has accepted the call."""

    FALL_BACK = "fall_back"  # the instance goes back to being stopped
    NEVER_HEALTHY = "never_healthy"  # the instance runs, and its server does not come back


class Doubt(StrEnum):
    """Why the router finds unhealthy what passes trimtab's check."""

    ZONE_BLOCKED = "zone_blocked"  # it cannot reach one zone
    WRONG_CHECK = "wrong_check"  # its check fails everywhere, so it fails open and requests get through


class Troubles:
    def __init__(self, world: World, fleet: Fleet) -> None:
        self.world, self.fleet = world, fleet
        self.faults: dict[str, Fault] = {}  # by server
        self.starts: Starts | None = None
        self.warm_starts: WarmStarts | None = None
        self.doubt: Doubt | None = None
        self.advice = False  # EC2 advises replacing every machine of one pool
        self.ended: set[str] = set()  # machines that the drill itself stopped, as AWS would
        self.stopped_by_hand: set[str] = (
            set()
        )  # instances that someone else stopped, and that are still stopped
        self.fell_back: set[str] = set()  # instances whose latest start fell back
        self._met = 0
        self._doomed: dict[str, tuple[float, Starts | WarmStarts]] = {}
        self._advised: set[str] = set()
        self._risky_pool = next((offer for offer in fleet.offers if offer.spot), fleet.offers[0]).pool
        world.router.doubts = lambda server: self.doubt is Doubt.WRONG_CHECK or self.is_blocked(server)

    def is_blocked(self, server: Server) -> bool:
        return self.doubt is Doubt.ZONE_BLOCKED and in_bad_zone(server)

    def forget(self, name: str) -> None:
        """An instance has been started again, so what was wrong with its last server is over."""
        self.faults.pop(name, None)
        self._doomed.pop(name, None)
        for names in (self.ended, self.stopped_by_hand, self.fell_back, self._advised):
            names.discard(name)

    def advance(self) -> None:
        world = self.world
        for server in world.cloud.history[self._met :] if self.starts or self.warm_starts else ():
            if server.earlier and self.warm_starts:
                server.ready_at = math.inf
                if self.warm_starts is WarmStarts.FALL_BACK:
                    self._doomed[server.id] = (server.launched_at + EXITS_AFTER_S, self.warm_starts)
            elif not server.foreign:
                self._spoil(server, self.starts)
        self._met = len(world.cloud.history)
        for name, (at, starts) in list(self._doomed.items()):
            if at <= world.now:
                del self._doomed[name]
                self._meet_doom(name, starts)
        for server in world.cloud.alive(self.fleet.name) if self.advice else ():
            risky = pool_of(server.machine.offer) in (self._risky_pool, "")
            if risky and server.id not in self._advised and world.now >= server.launched_at + ADVICE_AFTER_S:
                self._advised.add(server.id)
                world.store.add_fact(self.fleet.name, Notice(world.now, server.id, "rebalance"))

    def _meet_doom(self, name: str, starts: Starts | WarmStarts) -> None:
        cloud = self.world.cloud
        if starts is Starts.DIE_YOUNG:
            self.faults[name] = Fault.REFUSES
        elif (server := cloud.servers.get(name)) and server.stopped_at == math.inf:
            self.ended.add(name)
            if starts is WarmStarts.FALL_BACK:
                self.fell_back.add(name)
                cloud.switch_off(server)
            else:
                cloud.terminate(server)

    def _spoil(self, server: Server, starts: Starts | None) -> None:
        in_bad_pool = pool_of(server.machine.offer) == self.fleet.offers[0].pool
        dead = {Starts.NEVER_BOOT: True, Starts.DEAD_ZONE: in_bad_zone(server), Starts.DEAD_POOL: in_bad_pool}
        if starts and dead.get(starts):
            server.ready_at = math.inf
        elif starts is Starts.EXIT:
            server.ready_at = math.inf
            self._doomed[server.id] = (server.launched_at + EXITS_AFTER_S, starts)
        elif starts is Starts.DIE_YOUNG:
            self._doomed[server.id] = (server.ready_at + DIES_AFTER_S, starts)


def in_bad_zone(server: Server) -> bool:
    return server.machine.zone.endswith("a")
