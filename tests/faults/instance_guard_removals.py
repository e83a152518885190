"""Like `guard_removals.py`, for the guards of warm pools, reservations and scarce capacity."""

import math
from dataclasses import replace

from trimtab.model.machine import Power
from trimtab.policy import decide
from trimtab.policy.capacity import catalog, places
from trimtab.policy.lifecycle import facts, reservations
from trimtab.policy.lifecycle import stage as lifecycle
from trimtab.policy.supply import launching, warm_pool
from trimtab.policy.supply import stage as supply
from trimtab.sim.fakes import drainer
from trimtab.sim.fakes.cloud import Cloud


def never_discard(patch):
    patch.setattr(lifecycle, "choose_discards", lambda turn, state: state)


def forget_a_fleet_before_its_warm_pool(patch):
    actions_for = decide.actions_for

    def hasty(turn, state, *rest):
        return actions_for(turn, replace(state, parked=()) if turn.spec.retiring else state, *rest)

    patch.setattr(decide, "actions_for", hasty)


def never_fill_the_warm_pool(patch):
    patch.setattr(warm_pool, "_fill", lambda turn, state, *_: state)


def take_any_stopped_instance_for_parked(patch):
    listed = Cloud.listed

    def marked(cloud, server):
        machine = listed(cloud, server)
        return machine and machine._replace(parked=machine.power is Power.STOPPED)

    patch.setattr(Cloud, "listed", marked)


def park_without_draining(patch):
    advance = drainer.advance

    def hasty(ports, progress):
        snapshot = ports.store.load(progress.order.fleet)
        for replica in snapshot.state.replicas if snapshot and snapshot.state else ():
            if replica.drain and replica.drain.parks:
                ports.compute(snapshot.spec).park(replica.id)
        return advance(ports, progress)

    patch.setattr(drainer, "advance", hasty)


def pause_launches_with_the_warm_pool(patch):
    def is_paused(setbacks, offer, now):
        return any(each.offer == offer.key and each.until > now for each in setbacks)

    patch.setattr(launching, "is_paused", is_paused)


def never_pause(patch):
    patch.setattr(facts, "after_refusal", lambda turn, state, *_: state)


def ignore_the_end_of_a_block(patch):
    patch.setattr(reservations, "_leave_closing_blocks", lambda turn, state: state)


def leave_a_block_at_the_last_moment(patch):
    patch.setattr(reservations, "leaving_at", lambda turn, state, block: places.last_drain_at(turn, block))


def never_move_into_free_places(patch):
    patch.setattr(supply, "fill_paid_places", lambda turn, state, *_: state)


def count_reserved_places_against_the_cap(patch):
    cost = catalog.Catalog.cost
    patch.setattr(
        catalog.Catalog,
        "cost",
        lambda self, replicas: cost(self, [replace(r, reservation="") for r in replicas]),
    )


def stop_the_old_version_all_at_once(patch):
    make_room = supply.make_room_for_rollout

    def reckless(turn, *rest):
        rollout = turn.fleet.rollout.model_copy(update={"max_unavailable": 100})
        return make_room(replace(turn, fleet=turn.fleet.model_copy(update={"rollout": rollout})), *rest)

    patch.setattr(supply, "make_room_for_rollout", reckless)


def never_stop_the_old_version_first(patch):
    patch.setattr(supply, "make_room_for_rollout", lambda turn, state, *_: state)


def hold_spares_for_as_long_as_they_are_scarce(patch):
    patch.setattr(decide, "time_the_hold", lambda turn, state: state)


def wait_for_a_replacement_to_leave_a_block(patch):
    patch.setattr(reservations, "last_drain_at", lambda turn, block: math.inf)
