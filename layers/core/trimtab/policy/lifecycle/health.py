"""Move replicas between phases according to their health checks."""

from dataclasses import replace

from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Power, Refusal
from trimtab.model.observation import UNREAD, Route, usable
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import after_boot, with_start_failure
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.hangs import is_hung
from trimtab.policy.reasons import Code

BOOTS_KEPT = 9


def check_health(turn: Turn, state: State) -> State:
    healthy = turn.observation.survey.healthy
    if problem := turn.observation.survey.problem:
        turn.trail.note("lifecycle", "probe_failed", problem)
    if all(
        r.phase is Phase.SERVING and r.failing_since is None is r.flat_since and healthy.get(r.id)
        for r in state.replicas
    ):
        return state
    replicas = [_checked(turn, replica, healthy.get(replica.id)) for replica in state.replicas]
    state = _record_starts(turn, state, replicas)
    if not turn.read_only:
        replicas = _replace_unrecovered(turn, state, _take_out_failing(turn, replicas, state.count or 0))
    return replace(state, replicas=tuple(replicas))


def _checked(turn: Turn, replica: Replica, passed: bool | None) -> Replica:
    """The replica after this tick's health check. `passed` is None if the probe could not run the check."""
    if not replica.phase.is_checked:
        return replica
    if is_hung(turn, replica):
        return replace(replica, failing_since=replica.failing_since or replica.flat_since)
    if passed and replica.phase is not Phase.SERVING:
        return replica.to(
            Phase.SERVING, turn.now, served=True, failing_since=None, requested_at=None, cause=""
        )
    if replica.phase is Phase.STARTING:
        return _late(turn, replica, passed) if replica.overdue(turn.fleet, turn.now) else replica
    if passed is None or passed == (replica.failing_since is None):
        return replica
    return replace(replica, failing_since=None if passed else turn.now)


def _late(turn: Turn, replica: Replica, passed: bool | None) -> Replica:
    """Handle a replica that has not passed a health check within the start-up timeout."""
    machines = turn.observation.listing.machines
    if turn.read_only:
        return replica
    if passed is None and any(m.id == replica.id and m.power is Power.RUNNING for m in machines):
        return replica  # trimtab's probe failed, which says nothing about the replica's health
    cause = f"not healthy within the {format_duration(turn.fleet.startup_timeout)} start-up timeout"
    if replica.served:
        return replica.to(Phase.UNHEALTHY, turn.now, cause=cause, failing_since=turn.now)
    return replica.to_draining(turn.fleet, turn.now, cause, failed=True)


def _record_starts(turn: Turn, state: State, replicas: list[Replica]) -> State:
    moved = [
        (old, new) for old, new in zip(state.replicas, replicas, strict=True) if old.phase is not new.phase
    ]
    ready = [old for old, new in moved if old.phase is Phase.STARTING and new.phase is Phase.SERVING]
    late = [new for _, new in moved if new.phase is Phase.DRAINING]
    recovered = [old.id for old, _ in moved if old.phase is Phase.UNHEALTHY]
    turn.trail.note_replicas("lifecycle", "serving", "now serving", [replica.id for replica in ready])
    turn.trail.note_replicas("lifecycle", "recovered", "recovered", recovered)
    turn.trail.note_replicas(
        "lifecycle", Code.START_FAILED, "missed the start-up timeout", [r.id for r in late]
    )

    boots_s = [turn.now - replica.requested_at for replica in ready if replica.requested_at is not None]
    setbacks = after_boot(state.setbacks, {r.offer for r in ready if r.requested_at is not None})
    for replica in late:
        setbacks = with_start_failure(setbacks, replica, "StartupTimeout", turn.now)
    return replace(state, setbacks=setbacks, boots_s=(*state.boots_s, *boots_s)[-BOOTS_KEPT:])


def _take_out_failing(turn: Turn, replicas: list[Replica], target: int) -> list[Replica]:
    """Mark serving replicas as unhealthy once they have failed their checks, or been hung, for long enough."""
    after_s = turn.fleet.health.unhealthy_after
    established = [replica for replica in replicas if replica.phase in (Phase.SERVING, Phase.UNHEALTHY)]
    failing = [replica for replica in established if replica.failing_since is not None]
    due = [
        replica.id
        for replica in failing
        if replica.phase is Phase.SERVING
        and (turn.observation.survey.healthy.get(replica.id) is False or is_hung(turn, replica))
        and turn.now - (replica.failing_since or 0) >= after_s
    ]
    if 2 * len(failing) > len(established):
        overloaded = _overloaded(turn, len(established))
        members = [replica for replica in replicas if replica.is_member(turn.fleet, turn.now)]
        # After the target falls, unhealthy replicas that are no longer members may get no replacement. No new replica
        # would then test the health check, so they must not use up the allowance for evictions.
        no_replacement_coming = len(members) >= target and all(
            replica.phase is Phase.SERVING for replica in members
        )
        due = (
            []
            if overloaded
            else _limit_mass_eviction(
                turn, due, len(failing), members if no_replacement_coming else established
            )
        )
    turn.trail.note_replicas("lifecycle", "unhealthy", "now unhealthy", due)
    return [
        r.to(Phase.UNHEALTHY, turn.now, cause=_unhealthy_cause(turn, r)) if r.id in due else r
        for r in replicas
    ]


def _unhealthy_cause(turn: Turn, replica: Replica) -> str:
    if is_hung(turn, replica):
        return f"hung: requests in flight and no progress for {format_duration(turn.fleet.health.hung_after)}"
    return f"failed health checks for {format_duration(turn.fleet.health.unhealthy_after)}"


def _overloaded(turn: Turn, established: int) -> bool:
    """Whether an external signal shows overload, and the fleet can still grow.

    Replicas that fail their checks because of overload need more capacity. Taking any of them out of routing would put
    even more load on the rest.
    """
    for signal in turn.fleet.signals:
        total = turn.observation.totals.get(signal.source.key, UNREAD).value
        limit = established * signal.per_replica * (1 + turn.fleet.scale_up.tolerance)
        if total is not None and usable(total) and total > limit and established < turn.fleet.replicas.max:
            text = f"most replicas fail their checks while {signal.key} shows overload, so all are kept"
            turn.trail.note("lifecycle", Code.OVERLOADED, text)
            return True
    return False


def _limit_mass_eviction(turn: Turn, due: list[str], failing: int, established: list[Replica]) -> list[str]:
    """Choose which of the `due` replicas may be marked unhealthy when most of the fleet fails its checks at once.

    The fault is then more likely in trimtab's path to the replicas, such as a security group, than in the replicas.
    Replicas that the router reports as healthy stay, unless they are hung. If the router confirms the failures, up to
    half the fleet may be evicted. On trimtab's check alone only one may be. If its replacement then passes, the check
    is known to work, and the other evictions follow.
    """
    routes = turn.observation.routes or {}
    out = sum(replica.phase is Phase.UNHEALTHY for replica in established)
    confirmed = [name for name in due if routes.get(name) is Route.UNHEALTHY]
    # A router's health check cannot detect a hang.
    hung = {replica.id for replica in established if is_hung(turn, replica)}
    not_healthy_in_router = [name for name in due if routes.get(name) is not Route.HEALTHY or name in hung]
    allowed = max(1, len(established) // 2) if confirmed else 1
    text = f"{failing} of {len(established)} fail our health check at once, so we doubt our own view"
    turn.trail.note("lifecycle", Code.DOUBT, text, failing=failing, confirmed=len(confirmed))
    return (confirmed or not_healthy_in_router)[: max(0, allowed - out)]


def _replace_unrecovered(turn: Turn, state: State, replicas: list[Replica]) -> list[Replica]:
    """Drain unhealthy replicas that have not recovered in time.

    This waits until some other replica passes its health check, so that the whole fleet is never removed.
    """
    healthy = turn.observation.survey.healthy
    # Where the group registers its own replicas, a hung one still passes the router's check. Only a drain takes it out
    # of routing, so the drain starts at once.
    urgent = turn.fleet.traffic.group_routes
    unhealthy = [replica for replica in replicas if replica.phase is Phase.UNHEALTHY]
    due = [r.id for r in unhealthy if r.overdue(turn.fleet, turn.now) or (urgent and is_hung(turn, r))]
    if due and not any(r.phase is Phase.SERVING and healthy.get(r.id) for r in replicas):
        # No replica passes, so none is drained, with one exception. If launches are refused for quota, one replica that
        # the router also reports as unhealthy is drained, to free the quota that its replacement needs.
        out_of_quota = any(s.kind is Refusal.QUOTA for s in state.setbacks) and not any(
            r.drain for r in replicas
        )
        routes = turn.observation.routes or {}
        due = [name for name in due if out_of_quota and routes.get(name) is Route.UNHEALTHY][:1]
    turn.trail.note_replicas("lifecycle", "replaced", "did not recover", due)
    return [r.to_draining(turn.fleet, turn.now, r.cause, failed=True) if r.id in due else r for r in replicas]
