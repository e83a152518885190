"""Rebuild a lost state from the decision log, whose last record was written together with that state."""

from dataclasses import replace

from trimtab.model.decision import Record, Register, RunDrain, Steer, Stop
from trimtab.model.lifecycle import LISTING_LAG_S, Phase
from trimtab.model.observation import UNREAD, Route
from trimtab.model.replica import Drain, Replica
from trimtab.model.reservation import Reservation
from trimtab.model.spec import Spec
from trimtab.model.state import Helm, Sizing, State
from trimtab.ports import Store

LOOK_BACK_S = 86400


def recovered(store: Store, spec: Spec, now: float) -> State | None:
    """Return a partial state built from the last record, or None if there is no recent record.

    It restores what the machines' tags cannot show: drains under way, scale-in protection that trimtab set, and
    addresses that must be taken out of routing. The sizing history and unfinished launches are left out, so the
    precautions for a lost state still apply: launches wait for listings to settle, and nothing shrinks for one
    scale-down window.
    """
    record = next(iter(store.records(spec.fleet.name, now - LOOK_BACK_S, now + LOOK_BACK_S, 1)), None)
    if record is None:
        return None
    old = record.before or State()
    replicas = {replica.id: replica for replica in old.replicas if replica.phase.has_machine}
    # The record's own tick may have found a starting replica healthy, and registered it.
    replicas |= {name: replace(r, exposed=True) for name, r in replicas.items() if r.phase is Phase.STARTING}
    # It may also have been the first to take a draining replica out of routing, which starts the drain's timeout.
    routed = {name for name, route in (record.observation.routes or {}).items() if route is not Route.LEAVING}
    for name, replica in replicas.items():
        if replica.drain and (replica.receives or name in routed):
            waited_s = record.observation.now - replica.drain.started_at
            drain = replace(replica.drain, postponed_s=waited_s, unwatched_s=waited_s)
            replicas[name] = replace(replica, drain=drain)
    # Or it may have seen a stalled replica work again, which the next tick cannot tell without the counters.
    replicas |= {
        name: replace(r, flat_since=None) for name, r in replicas.items() if _worked(old, record, name)
    }
    # An execution that has found no state has ended.
    replicas |= {
        name: replace(r, drain=replace(r.drain, trusted_until=None))
        for name, r in replicas.items()
        if r.drain
    }
    protected = set(old.helm.protected)
    for action in record.actions:
        if isinstance(action, RunDrain | Stop) and not _is_draining(replicas.get(action.order.replica)):
            name, at = action.order.replica, action.order.started_at
            replica = replicas.get(name) or Replica(name, Phase.SERVING, at)
            drain = Drain(at, spec.fleet.drain.timeout)
            replicas[name] = replace(
                replica,
                phase=Phase.DRAINING,
                since=at,
                served=True,
                drain=drain,
                superseded=None,
                cause="it was draining when the state was lost",
            )
        elif isinstance(action, Register):  # the record's tick may have been the first to see these machines
            for each in action.targets:
                at = record.observation.now
                known = replicas.get(each.id) or Replica(
                    each.id, Phase.STARTING, at, offer=each.offer, exposed=True
                )
                replicas[each.id] = replace(known, address=each.address)
        elif isinstance(action, Steer):
            protected |= {
                *action.steering.protected,
                *(action.steering.staying if action.steering.leaving else ()),
            }
    return State(
        ticked_at=record.observation.now,
        replicas=tuple(replicas.values()),
        gone=tuple(replica for replica in old.gone if replica.id not in replicas),
        launch_after=now + LISTING_LAG_S,
        boots_s=old.boots_s,
        sizing=Sizing(relative=old.sizing.relative),  # it says what the rollout's capacities mean
        helm=Helm(protected=tuple(sorted(protected))),
        rollout=old.rollout,
        tally=old.tally,
        shortfall=old.shortfall,
        weights=old.weights,
        reweighed_at=old.reweighed_at,
        parked=old.parked,
        warm_boots_s=old.warm_boots_s,
        reservations=_reservations(old, record),
        rebuilt=True,
    )


def _reservations(old: State, record: Record) -> tuple[Reservation, ...]:
    """The record's own tick may have been the first to see one begin, and the next may be unable to read any."""
    closing = {(each.id, each.reclaimed_at) for each in old.reservations if each.closing}
    seen = record.observation.reservations or old.reservations
    return tuple(replace(each, closing=(each.id, each.reclaimed_at) in closing) for each in seen)


def _worked(old: State, record: Record, name: str) -> bool:
    for key, found in record.observation.survey.readings.items():
        before, after = old.meters.get(key, {}).get(name, UNREAD).progress, found.get(name, UNREAD).progress
        if before is not None and after is not None and after > before:
            return True
    return False


def _is_draining(replica: Replica | None) -> bool:
    return replica is not None and replica.drain is not None
