"""Put new drains into batches that share an execution, and record what those executions can learn from this tick."""

import math
from collections import defaultdict
from dataclasses import replace

from trimtab.model.config.offer import pool_of
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.context import Turn

# One call can describe or terminate this many of any kind of machine.
MOST_IN_A_BATCH = 100
# A replica that has not been busy for this long, beyond its grace period, may have lost its execution.
ASK_AGAIN_AFTER_S = 30
# While its execution is found running, as a throttled one is, the time between questions grows by up to this much.
LONGEST_BACKOFF_S = 240
# An execution is also asked about this often while its replicas are busy, since ticks might stop after it has died.
ASK_ANYWAY_EVERY_S = 300


def trust_until(turn: Turn, seen_at: float, age_s: float = 0) -> float:
    return seen_at + ASK_AGAIN_AFTER_S + turn.fleet.drain.grace_period + min(age_s, LONGEST_BACKOFF_S)


def follow_executions(turn: Turn, state: State) -> State:
    if not any(replica.drain for replica in state.replicas):
        return state
    batches, since_tick_s = _batches(turn, state), turn.now - (state.ticked_at or turn.now)

    def followed(replica: Replica) -> Replica:
        if (drain := replica.drain) is None:
            return replica
        busy, trusted_until = _busy(turn, replica), drain.trusted_until
        # An execution gives up a drain that is paused or being called off.
        if (
            trusted_until is None
            or turn.read_only
            or drain.recalled
            or drain.stopping_since is not None
            or (turn.now - drain.started_at) % ASK_ANYWAY_EVERY_S < since_tick_s < turn.now - drain.started_at
        ):
            trusted_until = None
        elif busy:
            trusted_until = trust_until(turn, turn.now)  # the execution has nothing to do yet
        elif turn.now >= trusted_until:
            trusted_until = None
        batch = batches.get(replica.id, drain.batch)
        return replace(replica, drain=replace(drain, batch=batch, trusted_until=trusted_until, busy=busy))

    return state.with_replicas(followed)


def _batches(turn: Turn, state: State) -> dict[str, str]:
    """For each new drain but the first of its batch, the ID of that first replica."""
    together = defaultdict(list)
    for replica in state.replicas:
        if replica.drain and replica.drain.started_at == turn.now and not replica.drain.attempt:
            # Behind a listener rule, a pool's drains may have to wait until its weight is zero.
            together[turn.fleet.traffic.listener_rule and pool_of(replica.offer)].append(replica.id)
    return {
        name: new[at - at % MOST_IN_A_BATCH]
        for new in together.values()
        for at, name in enumerate(new)
        if at % MOST_IN_A_BATCH
    }


def _busy(turn: Turn, replica: Replica) -> int | None:
    if (in_flight := turn.in_flight(replica)) is not None:
        return math.ceil(in_flight)
    return None if replica.may_hold_requests and replica.id in turn.observation.survey.healthy else 0
