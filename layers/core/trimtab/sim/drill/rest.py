"""Run a fleet until it comes to rest or is deleted, and check that it has left nothing behind."""

import math
from typing import TYPE_CHECKING

from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import pool_of
from trimtab.model.decision import Decision
from trimtab.sim.drill.convergence import check_converged
from trimtab.sim.drill.guarantees import BrokenGuaranteeError, Guarantee, require
from trimtab.sim.drill.rest_of_instances import (
    check_places_are_used,
    check_warm_pool,
    stopped_by_trimtab,
)
from trimtab.sim.drill.workload import LONGEST_UNSEEN_DELAY_S, MOST_WORTH
from trimtab.sim.fakes.world import World

if TYPE_CHECKING:
    from trimtab.sim.drill.history import History

# The longest pause after failures, a lagging listing, and slack.
RECOVERY_S = 1800
CALM_TICKS = 8
REST_S = 600


def wait_for_rest(history: "History", planned: float) -> None:
    """Run the fleet until it has converged and stopped changing, or until its time is up."""
    world = history.world
    deadline = world.now + _time_to_recover_s(world, history.fleet)
    while True:
        history.run(CALM_TICKS)
        try:
            _check_fleet(history, planned)
        except BrokenGuaranteeError:
            if world.now <= deadline:
                continue
            _check_rest(history)  # a fleet that is still changing has broken that guarantee instead
            return _check_fleet(history, planned)
        if world.now > deadline:
            return _check_rest(history)
        if not _changes_in(history, REST_S):
            return None


def _check_fleet(history: "History", planned: float) -> None:
    workload, last = history.workload, history.decisions[-1]
    workload.advance()
    check_nothing_leaks(history.world, history.fleet, last)
    check_converged(workload, last, planned, history.bookings.places(history.fleet))
    check_warm_pool(workload, last)
    check_places_are_used(workload, history.bookings, last)


def wait_for_deletion(history: "History") -> None:
    """Run a fleet that is being deleted until trimtab has forgotten it, and check that it left nothing behind."""
    world, fleet = history.world, history.fleet
    deadline = world.now + _time_to_recover_s(world, fleet)
    while True:
        history.tick()
        if fleet.name not in world.store.entries:
            break
        require(world.now <= deadline, Guarantee.CONVERGES, "the fleet was never deleted")
        history.wait(fleet.interval)
    protected = {name for name, pool in fleet.pools.items() if pool.protected}
    servers = (*world.cloud.alive(fleet.name), *stopped_by_trimtab(history.workload))
    left = [
        s.id
        for s in servers
        if pool_of(s.machine.offer) not in protected and not history.auditor.is_unseen(s)
    ]
    require(not left, Guarantee.NO_LEAK, f"left after the fleet was deleted: {left}")


def _check_rest(history: "History") -> None:
    # A schedule may begin or end in one of two periods, but not in both.
    changed = _changes_in(history, REST_S) and _changes_in(history, 2 * REST_S)
    require(not changed, Guarantee.RESTS, f"it still changes: {changed}")


def _changes_in(history: "History", seconds: float) -> str:
    """Tick, less often than usual, until a decision changes the fleet. Return what it did, or "" if none does."""
    interval_s = history.fleet.interval
    for _ in range(math.ceil(seconds / (3 * interval_s))):
        history.tick()
        if changed := changes(history.decisions[-1]):
            history.wait(interval_s)
            return changed[0]
        history.wait(3 * interval_s)
    return ""


def _time_to_recover_s(world: World, fleet: Fleet) -> float:
    router, running = world.router, len(world.cloud.alive(fleet.name))
    # Rounds of growth, and of a rollout. The fleet may first grow with the old version, which is then replaced too.
    rounds = 4 + max(running, min(fleet.replicas.max, 2 * MOST_WORTH)) / fleet.rollout.surge
    each_s = fleet.boot_time + fleet.drain.timeout + fleet.drain.grace_period
    each_s += router.start_delay_s + router.stop_delay_s + 2 * LONGEST_UNSEEN_DELAY_S
    waits_s = (
        2 * fleet.startup_timeout + fleet.scale_up.window + 2 * fleet.scale_down.window + fleet.idle_timeout
    )
    # The tightest rate limit moves one replica a period.
    period_s = max((limit.period for limit in fleet.scale_up.limits + fleet.scale_down.limits), default=0)
    return 4 * RECOVERY_S + waits_s + rounds * each_s + (2 * MOST_WORTH + running) * period_s


def check_nothing_leaks(world: World, fleet: Fleet, last: Decision) -> None:
    alive = {server.id for server in world.cloud.alive(fleet.name) if not server.machine.withdrawn}
    parked = {server.id for server in world.cloud.alive(fleet.name)} - alive
    known = {replica.id for replica in last.state.replicas}
    require(
        alive <= known and not parked, Guarantee.NO_LEAK, f"untracked: {sorted((alive - known) | parked)}"
    )
    stale = (
        world.router.registered
        - alive
        - {server.id for server in world.cloud.servers.values() if server.foreign}
    )
    require(not stale, Guarantee.NO_LEAK, f"dead replicas are still in routing: {sorted(stale)}")
    protected = any(group.protected for group in world.groups.values())
    require(not world.drainer.running and not protected, Guarantee.NO_LEAK, "a drain or a protection is left")


def changes(decision: Decision) -> list[str]:
    """What a decision began that a fleet at rest would not."""
    return [
        reason.text
        for reason in decision.reasons
        if reason.code in ("launch", "drain", "call_off", "set_count")
    ]
