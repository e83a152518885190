"""Check how trimtab behaves when EC2 cannot give it an instance, or is about to take one back."""

import math

from trimtab.model.config.fleet import Fleet
from trimtab.model.decision import Record
from trimtab.model.facts import Launched, LaunchRefused
from trimtab.model.lifecycle import LISTING_LAG_S
from trimtab.model.machine import Launch, Power
from trimtab.model.state import State
from trimtab.policy.capacity.timing import LONGEST_LAG_S
from trimtab.policy.reasons import Code
from trimtab.sim.drill.bookings import Bookings
from trimtab.sim.drill.guarantees import LARGEST_SKEW_S, Guarantee, require
from trimtab.sim.drill.workload import Workload
from trimtab.sim.fakes.cloud import Server
from trimtab.sim.fakes.world import World

# After this many refused tries in one place, there may be one more in each such time.
QUICK_TRIES, RETRY_S = 6, 120
# What may keep a launch from following a failed start.
OBSTACLES = {Code.SETTLING, Code.LAUNCH_LIMIT, Code.COST_CAP, Code.NO_ROOM}

Where = tuple[str, str, str, bool]  # an offer, a subnet and a reservation, and whether the launch is a start


class SupplyAuditor:
    def __init__(self, world: World, workload: Workload, bookings: Bookings) -> None:
        self.world, self.workload, self.bookings = world, workload, bookings
        self._tries: dict[Where, set[float]] = {}  # when each refused one was decided, since the last grant
        self._revision = 1
        self._ticked_at = self._watched_since = world.now
        self._read: set[str] = set()  # the reservations that ticks have been able to read
        self._held_since: float | None = None
        self._held: tuple[object, ...] = ()

    def state_lost(self) -> None:
        self._tries.clear()
        self._held_since, self._watched_since = None, self.world.now

    def throttled(self) -> None:
        """Even the changes that cannot wait are being turned away, so nothing can be done in time."""
        self._watched_since = self.world.now

    def refused(self, launch: Launch) -> None:
        tries = self._tries.setdefault(_where(launch), set())
        tries.add(launch.requested_at)
        span_s = self.world.now - min(tries)
        detail = f"{launch.offer} was refused {len(tries)} times in {span_s:g}s in {launch.subnet}"
        require(len(tries) <= QUICK_TRIES + span_s / RETRY_S, Guarantee.PACED, detail)

    def granted(self, launch: Launch) -> None:
        self._tries.pop(_where(launch), None)

    def committed(self, fleet: Fleet, state: State, record: Record) -> None:
        now, seen = self.world.now, record.observation
        if state.revision != self._revision:  # an edit may have mended the cause, so every pause ends
            self._revision = state.revision
            self._tries.clear()
        read = self._read | {each.id for each in seen.reservations or ()}
        if (
            now - self._ticked_at > 3 * fleet.interval + LARGEST_SKEW_S
            or seen.routing_problem
            or read > self._read
        ):
            self._watched_since = now
        self._ticked_at, self._read = now, read
        if fleet.warm_pool and record.before and record.before.revision == state.revision:
            self._check_fallback(fleet, record.before, state, record)
        self._check_hold(fleet, state, record)
        self._check_leaving(fleet, state, record)
        for name in (each.instance for each in state.launches if each.instance and not each.attempt):
            self._check_is_ours(name)

    def _check_is_ours(self, name: str) -> None:
        """The decision to start an instance may rest on a listing from before its latest run."""
        if server := self.world.cloud.servers.get(name):
            stale = (
                server.earlier
                and server.earlier.parked
                and self.world.now - server.launched_at <= LISTING_LAG_S
            )
            ours = server.fleet and not server.foreign and (server.parked or stale)
            require(ours, Guarantee.UNTAGGED, f"{name} was to be started, though trimtab had not parked it")

    def _check_fallback(self, fleet: Fleet, before: State, state: State, record: Record) -> None:
        """The first tick that can know of a failed start must launch in its place, or say what prevents that."""
        seen = record.observation
        refused = {fact.token for fact in seen.facts.values() if isinstance(fact, LaunchRefused)}
        stopped = {m.id for m in seen.listing.machines if m.power is Power.STOPPED and not m.parked}
        fell_back = stopped & self.workload.troubles.fell_back
        granted = {fact.token for fact in seen.facts.values() if isinstance(fact, Launched)}
        # A launch with an attempt that is still unanswered has to wait for that.
        starts = (each for each in before.launches if each.instance and not each.attempt)
        tokens = {
            each.token
            for each in starts
            if each.token in refused or (each.token in granted and each.instance in fell_back)
        }
        failed = [
            r.id
            for r in before.replicas
            if r.is_member(fleet, seen.now) and (r.token in tokens or r.id in fell_back)
        ]
        if not failed:
            return
        was, members = ({r.id for r in s.replicas if r.is_member(fleet, seen.now)} for s in (before, state))
        require(
            members.isdisjoint({*failed, *fell_back}),
            Guarantee.FALLS_BACK,
            f"{failed} still count: {record.summary}",
        )
        hindered = OBSTACLES & {reason.code for reason in record.reasons} or any(
            each.kind != "warm" and each.until > seen.now for each in state.setbacks
        )
        hindered = hindered or any(unmet.limit for unmet in state.cluster.unmet)
        # Where replicas differ in size, the target is no count, and one new replica may do for several.
        counted = not (state.sizing.mixed or fleet.demand)
        lacking = len(members) < (state.count or 0) if counted else not members - was
        missed = lacking and state.shortfall and len(members) < fleet.replicas.max
        detail = f"nothing was launched in place of {failed}: {record.summary}"
        require(hindered or not missed, Guarantee.FALLS_BACK, detail)

    def _check_hold(self, fleet: Fleet, state: State, record: Record) -> None:
        """While nothing changes, spare instances are kept for scarcity no longer than the file allows."""
        now, held = (
            self.world.now,
            (state.revision, self.workload.worth, self.workload.changes, state.sizing.wanted),
        )
        if not any(reason.code == Code.SCARCE for reason in record.reasons):
            self._held_since = None
            return
        if self._held_since is None or held != self._held:
            self._held_since, self._held = now, held
        held_s = now - max(self._held_since, self._watched_since)
        allowed_s = fleet.scale_down.when_scarce + fleet.scale_down.window + 2 * LARGEST_SKEW_S
        require(
            held_s <= allowed_s, Guarantee.CONVERGES, f"spares were kept for {held_s:g}s: {record.summary}"
        )

    def _check_leaving(self, fleet: Fleet, state: State, record: Record) -> None:
        """Replacements for a block's replicas are asked for while there is still time for a boot and a drain."""
        needed_s = LONGEST_LAG_S + fleet.drain.timeout + fleet.drain.grace_period + self.world.cloud.boot_s
        for block in record.observation.reservations or ():
            if (block.reclaimed_at or math.inf) - record.observation.now < needed_s + 2 * fleet.interval:
                waiting = any(
                    r.reservation == block.id and r.carries and not r.protected for r in state.replicas
                )
                # The surge may make some wait their turn.
                begun = any(r.superseded or r.drain for r in state.replicas)
                hindered = any(reason.code in (*OBSTACLES, Code.BACKING_OFF) for reason in record.reasons)
                detail = f"nothing is being done to leave {block.id}: {record.summary}"
                require(not waiting or begun or hindered, Guarantee.IN_TIME, detail)

    def reclaiming(self, server: Server) -> None:
        """EC2 is terminating an instance whose Capacity Block is ending."""
        fleet, now = self.workload.fleet, self.world.now
        needed_s = fleet.drain.timeout + fleet.drain.grace_period + 4 * fleet.interval
        watched = now - self._watched_since > needed_s and now - self._ticked_at <= 3 * fleet.interval
        if (
            watched
            and server.machine.reservation in self._read
            and server.id not in self.workload.troubles.ended
        ):
            require(not self.workload.busy(server), Guarantee.IN_TIME, f"{server.id} still had requests")


def _where(launch: Launch) -> Where:
    return (
        launch.offer,
        launch.subnet,
        launch.reservation.id if launch.reservation else "",
        bool(launch.instance),
    )
