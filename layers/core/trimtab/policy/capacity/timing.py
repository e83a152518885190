"""How long a replica may take to become capacity, and when it has shown that it will stay so."""

from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.context import Turn

# A boot is late once it has taken this multiple of the longest recent boot, plus the slack.
LATE_FACTOR, LATE_SLACK_S = 1.5, 60
# A Network Load Balancer can take five minutes to start using a target. This allows twice that.
JOINING_S = 600
# A replica that has carried for this long shows that the health check and the router work, and that it is not swamped.
STEADY_S = 60
# The longest that a Network Load Balancer goes on sending new requests to a deregistered target.
LONGEST_LAG_S = 300


def is_late(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether a replica that is on its way has taken too long to be counted on."""
    if replica.joining:
        return turn.now - replica.since > JOINING_S
    warm = replica.restarted_at is not None
    return replica.phase.is_booting and turn.now - replica.since > boot_allowance_s(turn, state, warm)


def boot_allowance_s(turn: Turn, state: State, warm: bool = False) -> float:
    """How long a boot may take before it is late."""
    cold_s = max(state.boots_s, default=turn.fleet.boot_time)
    guess_s = turn.fleet.warm_pool and turn.fleet.warm_pool.boot_time
    return (
        LATE_FACTOR * (max(state.warm_boots_s, default=guess_s or cold_s) if warm else cold_s) + LATE_SLACK_S
    )


def is_coming(turn: Turn, state: State, replica: Replica) -> bool:
    """Whether the replica boots, waits for the router or returns from a drain, and is on time."""
    if replica.phase is Phase.DRAINING:
        return replica.drain is not None and replica.drain.recalled
    return (replica.phase.is_booting or replica.joining) and not is_late(turn, state, replica)


def any_steady(turn: Turn, state: State) -> bool:
    """Whether some replica passes its health check and has carried for a while."""
    healthy = turn.observation.survey.healthy
    return any(
        r.carries and healthy.get(r.id) and (r.joined_at is None or turn.now - r.joined_at >= STEADY_S)
        for r in state.replicas
    )
