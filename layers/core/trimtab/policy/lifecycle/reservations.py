"""Follow the fleet's reservations: which replicas are in them, which are full, and which are about to end."""

from dataclasses import replace

from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Power
from trimtab.model.replica import BLOCK_ENDS, UNNEEDED, Replica
from trimtab.model.reservation import Reservation
from trimtab.model.state import Setback, State
from trimtab.policy.capacity.backoff import ANYWHERE
from trimtab.policy.capacity.places import free_in, last_drain_at, leaving_at, reservations_of
from trimtab.policy.capacity.superseding import reinstate, supersede
from trimtab.policy.capacity.zones import subnets_in
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code


def follow_reservations(turn: Turn, state: State) -> State:
    seen = turn.observation.reservations
    if seen == () and not (
        state.reservations or turn.fleet.reserves or any(r.reservation for r in state.replicas)
    ):
        return state
    if seen is None:
        text = f"reservations cannot be read, so they are taken to be as before: {turn.observation.reservation_problem}"
        turn.trail.note("lifecycle", Code.RESERVATIONS_UNREAD, text)
    closing = {each.id: each.reclaimed_at for each in state.reservations if each.closing}
    state = _with_occupants(turn, replace(state, reservations=state.reservations if seen is None else seen))

    def is_closing(block: Reservation) -> bool:
        # It stays so as its replicas leave and fewer rounds are needed, unless it is extended.
        due = closing.get(block.id) == block.reclaimed_at or turn.now >= leaving_at(turn, state, block)
        return block.reclaimed_at is not None and due

    state = replace(state, reservations=tuple(replace(r, closing=is_closing(r)) for r in state.reservations))
    state = state if turn.read_only else _leave_closing_blocks(turn, state)
    full = [_why_full(turn, state, offer) for offer in state.rollout.offers if offer.reserved]
    return replace(state, setbacks=(*(s for s in state.setbacks if s.kind != "full"), *filter(None, full)))


def _with_occupants(turn: Turn, state: State) -> State:
    """Record which replicas are in a paid place. One that enters or leaves a reservation is kept as it is."""
    listed = {machine.id: machine for machine in turn.observation.listing.machines}
    active = {each.id for each in state.reservations if each.active}
    # A block that no pool names any longer still ends the instances in it.
    named = {each.id for each in state.reservations if each.active and (each.pools or each.reclaimed_at)}

    def place_of(replica: Replica) -> str:
        machine = listed.get(replica.id)
        stopped = machine and machine.power is Power.STOPPED and not replica.is_misreported(machine, turn.now)
        # It has given up its place, and someone may start it again outside. One that stays a member, as a protected
        # one does, must not begin to count as billed, or working replicas would be drained to fit the cost cap.
        if stopped and replica.drain:
            return ""
        # A listing that names none may be stale. A running instance leaves a reservation only when that ends.
        name = (machine and machine.reservation) or replica.reservation
        if turn.observation.reservations is None:
            pool = turn.fleet.pools.get(pool_of(replica.offer))
            return (
                name
                if name in named or (pool and pool.reserved and not state.reservations)
                else replica.reservation
            )
        return name if name in named or (name == replica.reservation and name in active) else ""

    return state.with_replicas(
        lambda r: r if (name := place_of(r)) == r.reservation else replace(r, reservation=name)
    )


def _leave_closing_blocks(turn: Turn, state: State) -> State:
    """Replace a block's replicas in the usual way, but drain them at the last moment even if nothing replaces them."""
    closing = {each.id: each for each in state.reservations if each.closing}
    state = reinstate(state, lambda r: r.superseded == "ending" and r.reservation not in closing)

    def followed(replica: Replica) -> Replica:
        block = closing.get(replica.reservation)
        if block is None:
            return (
                replace(replica, cause=UNNEEDED) if replica.cause == BLOCK_ENDS else replica
            )  # it was extended
        if replica.phase is Phase.DRAINING:  # with this cause, its drain is not called off
            return replace(replica, cause=BLOCK_ENDS) if replica.may_be_called_back else replica
        due = replica.phase.has_machine and turn.now >= last_drain_at(turn, block)
        return replica.to_draining(turn.fleet, turn.now, BLOCK_ENDS) if due else replica

    state = state.with_replicas(followed)
    for block in closing.values():
        if inside := [replica for replica in state.replicas if replica.reservation == block.id]:
            left_s = max(0.0, (block.reclaimed_at or 0) - turn.now)
            text = f"leaving {block.id}, which EC2 clears in {format_duration(left_s)}, with {len(inside)} still in it"
            turn.trail.note("lifecycle", Code.BLOCK_ENDING, text, count=len(inside), seconds=left_s)
            state = supersede(turn, state, inside, "ending")
    return state


def _why_full(turn: Turn, state: State, offer: Offer) -> Setback | None:
    """A pause in the offer's launches if its reservations have no free place, so that other pools are used."""
    own = [each for each in reservations_of(state, offer) if subnets_in(turn, offer, each.zone)]
    if any(free_in(turn, state, each) for each in own):
        return None
    if not own:
        problem = turn.observation.reservation_problem or "EC2 lists none for its type and zones"
        why = f"pool {offer.pool} has no reservation to launch into: {problem}"
    elif any(each.active and not each.closing for each in own):
        why = f"the reservations of pool {offer.pool} have no free place"
    else:
        why = f"the reservations of pool {offer.pool} have yet to begin, or are ending or over"
    since = next((s.first_at for s in state.setbacks if (s.kind, s.offer) == ("full", offer.key)), turn.now)
    pause_s = turn.fleet.interval
    return Setback(
        "full", ANYWHERE, "NoFreePlace", why, since, since, 1, pause_s, turn.now + pause_s, offer.key
    )
