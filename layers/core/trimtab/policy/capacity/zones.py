"""Find the zones that accept launches but in which replicas do not work.

Such a zone is always the emptiest, so spreading alone would give it every launch.
"""

from collections import Counter
from collections.abc import Collection

from trimtab.model.config.offer import Offer
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import NO_ANSWER, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import ANYWHERE, REMEMBERED_S, closed_subnets, subnets_of
from trimtab.policy.context import Turn

# A zone is suspect once its failures add up to this. A server that fails by itself says less about its zone than a
# machine that never works, stops answering or is shunned by the router, so it takes two of those.
SUSPECT, SERVER_FAILURE = 2, 1


def zone_of(turn: Turn, subnet: str) -> str:
    return turn.spec.zones.get(subnet, subnet)


def subnets_in(turn: Turn, offer: Offer, zone: str) -> list[str]:
    """The offer's subnets in a zone. One whose zone was never looked up may be in any."""
    return [subnet for subnet in subnets_of(offer) if turn.spec.zones.get(subnet, zone) == zone]


def failures_by_zone(turn: Turn, state: State, offer: Offer | None = None) -> Counter[str]:
    """The weight of recent failures in each zone, of one offer or of all. A later success there clears them."""
    failed = [(r, weight) for r in (*state.replicas, *state.gone) if (weight := _weight(r))]
    if not failed:
        return Counter()
    worked_at = {r.zone: r.since for r in sorted(state.replicas, key=lambda r: r.since) if r.carries}
    oldest = turn.now - turn.fleet.startup_timeout - REMEMBERED_S
    weights: Counter[str] = Counter()
    for replica, weight in failed:
        at = replica.failing_since or replica.unused_since or replica.since
        if at > max(oldest, worked_at.get(replica.zone, oldest)) and (
            not offer or replica.offer == offer.key
        ):
            weights[replica.zone] += weight
    return weights


def _weight(replica: Replica) -> int:
    if not (replica.failed or replica.phase is Phase.UNHEALTHY or replica.superseded in ("late", "unrouted")):
        return 0
    if replica.restarted_at and not replica.served:
        return 0  # a start from the warm pool failed, which has a setback of its own
    if not replica.served or replica.requested_at is not None or replica.cause.startswith(NO_ANSWER):
        return SUSPECT
    return SERVER_FAILURE if replica.failing_since else SUSPECT * (replica.unused_since is not None)


def has_untried_zone(turn: Turn, state: State, offer: Offer, besides: Collection[str] = ()) -> bool:
    """Whether the offer can be launched in a zone, other than those `besides`, in which it has not been failing."""
    failures, closed = failures_by_zone(turn, state, offer), closed_subnets(state.setbacks, offer, turn.now)
    zones = {zone_of(turn, subnet) for subnet in subnets_of(offer) if subnet not in closed}
    if zones == {
        ANYWHERE
    }:  # tasks on their host's network have no subnet, so trimtab cannot choose their zone
        return not besides and failures.total() < SUSPECT
    return any(failures[zone] < SUSPECT for zone in zones.difference(besides))
