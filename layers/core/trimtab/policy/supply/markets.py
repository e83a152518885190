"""Grow and shrink a fleet whose replicas trimtab launches itself.

The two *markets*, on-demand and Spot, are sized separately. *Cover* is on-demand capacity that is launched in place of
missing Spot capacity.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.replica import UNNEEDED, Replica
from trimtab.model.state import State
from trimtab.policy.capacity.backoff import keeps_crashing
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.capacity.cheapest_mix import best_mix_from_stock
from trimtab.policy.capacity.places import within_places
from trimtab.policy.capacity.warm import startable
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code, Trail
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.draining import call_back, drain, pick_victims, recallable
from trimtab.policy.supply.launching import launch, launchable
from trimtab.policy.supply.over_limit import obey_limits
from trimtab.policy.supply.replacing import gate_for
from trimtab.policy.supply.scarcity import without_scarce
from trimtab.policy.supply.spot_split import Split, base_of, paid_base
from trimtab.policy.supply.unavailable import is_room_kept, least_during_rollout

Chosen = Callable[[Replica], bool]


@dataclass(frozen=True, slots=True)
class Markets:
    turn: Turn
    catalog: Catalog
    sized: Sized

    @property
    def most(self) -> int:
        return min(self.sized.most, self.turn.fleet.replicas.max)

    def is_member(self, replica: Replica) -> bool:
        return replica.is_member(self.turn.fleet, self.turn.now)

    def _split(self, state: State, offers: Sequence[Offer]) -> Split:
        target = self.sized.target
        if not any(offer.spot for offer in offers):
            return Split(target, 0, base=target)
        fleet, members = self.turn.fleet, self.turn.members(state)
        base = max(paid_base(fleet, self.catalog, members), base_of(fleet, self.catalog, offers))
        return Split(target, self.sized.buffer, base)

    def _in_market(self, replicas: Sequence[Replica], spot: bool, offers: Sequence[Offer]) -> list[Replica]:
        """The replicas that count towards the Spot market, or towards on-demand if `spot` is False.

        If all the offers are in one market, every replica counts towards it. That includes replicas from the other
        market that a rollout has yet to replace.
        """
        if len({offer.spot for offer in offers}) < 2:
            return list(replicas) if any(offer.spot == spot for offer in offers) else []
        return [replica for replica in replicas if self.catalog.offers[replica.offer].spot == spot]

    def _is_on_trial(self, state: State, replica: Replica) -> bool:
        """Whether it is Spot from an offer whose replicas keep crashing, and has not lasted. It needs cover."""
        lasted = replica.carries and not replica.joined_at
        return (
            not lasted
            and self.catalog.offers[replica.offer].spot
            and keeps_crashing(state.setbacks, replica.offer)
        )

    def grow(self, state: State, offers: Sequence[Offer], counts: Chosen) -> State:
        """Launch what is missing: each pool's `min`, paid places, the on-demand base, Spot, and then on-demand cover.

        `counts` selects the replicas that count as existing capacity. No cover is launched for Spot that is booting,
        because the cover would not be ready sooner.
        """

        def capacity(spot: bool) -> int:
            return self.catalog.capacity(
                self._in_market([r for r in state.replicas if counts(r)], spot, offers)
            )

        if not self.sized.target:
            return state
        on_demand, spot = ([offer for offer in offers if offer.spot == market] for market in (False, True))
        for offer in offers:
            if (
                lacking := offer.min
                - sum(counts(r) and pool_of(r.offer) == offer.pool for r in state.replicas)
            ) > 0:
                state = self._buy(state, [offer], counts, lacking * self.catalog.sizes[offer.key], last=False)
        if reserved := [
            offer for offer in offers if offer.reserved and within_places(self.turn, state, offer, 1)
        ]:
            lacking = self.sized.target - capacity(False) - capacity(True)
            state = self._buy(state, reserved, counts, lacking, last=True, others_follow=True)
        split = self._split(state, offers)
        if on_demand:
            state = self._buy(
                state, on_demand, counts, min(split.base, split.target) - capacity(False), last=not spot
            )
        if spot:
            state = self._buy(state, spot, counts, split.spot(capacity(False)) - capacity(True), last=True)
        if spot and on_demand and self.turn.fleet.spot.cover:
            relied_on = [r for r in state.replicas if counts(r) and not self._is_on_trial(state, r)]
            lacking = split.on_demand(
                self.catalog.capacity(self._in_market(relied_on, True, offers))
            ) - capacity(False)
            if lacking > 0:
                text = f"on-demand covers for spot that is missing: {self.catalog.scale.say(lacking)}"
                self.turn.trail.note("place", Code.COVER, text)
            state = self._buy(state, on_demand, counts, lacking, last=True)
        return state

    def grow_old_version(self, state: State, waits: bool) -> State:
        """Grow with the old version until a rollout switches. `waits` means that the rollout is held up."""
        turn, catalog, fresh = self.turn, self.catalog, state.rollout.fresh
        closing = state.closing_blocks

        def is_old(replica: Replica) -> bool:
            routed = replica.receives or (waits and replica.served and not replica.held_back)
            # One in a closing block counts until it is superseded, or its replacement would be drained as surplus.
            leaving = replica.reservation in closing and replica.superseded is not None
            return (
                (replica.offer not in fresh or routed)
                and replica.in_use(turn.fleet, turn.now)
                and not leaving
            )

        def best_view(spot: bool) -> Chosen:
            replicas = [replica for replica in state.replicas if catalog.offers[replica.offer].spot == spot]
            return max(views, key=lambda view: catalog.capacity(filter(view, replicas)))

        def counts(replica: Replica) -> bool:
            return by_market[catalog.offers[replica.offer].spot](replica)

        # The fleet grows with the new version while the old cannot be launched. In a rolling update those new replicas
        # are members, so count them too. Otherwise an old replica would be launched beside them, and then drained.
        views = (is_old,) if turn.fleet.rollout.strategy == "blue_green" else (is_old, self.is_member)
        by_market = {spot: best_view(spot) for spot in (False, True)}
        # Launch the old version only when capacity is short. An old replica that was launched just to correct the mix
        # of pools would be superseded, and then launched again.
        # Nor may it take the room that `max_unavailable` has made for the new version.
        enough = (
            least_during_rollout(turn, state, catalog, self.sized)
            if state.rollout.made_room
            else self.sized.target
        )
        short = catalog.capacity(filter(counts, state.replicas)) < enough
        if not short or (not waits and is_room_kept(turn, state)):
            return state
        return self.grow(state, state.rollout.previous, counts)

    def _buy(
        self,
        state: State,
        offers: Sequence[Offer],
        counts: Chosen,
        lacking: int,
        last: bool,
        others_follow: bool = False,
    ) -> State:
        """Launch the cheapest mix of `offers` that covers the `lacking` capacity.

        With `last`, also launch enough to bring the number of replicas up to the fleet's minimum. With
        `others_follow`, what these offers cannot supply is no shortage yet.
        """
        turn, catalog, fleet = self.turn, self.catalog, self.turn.fleet
        members = [replica for replica in state.replicas if counts(replica)]
        least = self.sized.least - len(members) if last else 0
        if lacking <= 0 and least <= 0:
            return state
        running = Counter(pool_of(replica.offer) for replica in members)
        placed = 0 if fleet.rollout.strategy == "blue_green" else len(turn.members(state))
        room = max(0, self.most - max(len(members), placed))
        if (
            fleet.rollout.strategy != "blue_green"
        ):  # superseded replicas may exceed a `max`, but only by the surge
            running |= Counter(pool_of(replica.offer) for replica in turn.members(state))
            superseded = Counter(
                pool_of(r.offer)
                for r in state.replicas
                if r.superseded and r.in_use(fleet, turn.now) and not counts(r)
            )
            room = max(0, min(room, fleet.replicas.max + fleet.rollout.surge - placed - superseded.total()))
            bounded = (offer.pool for offer in offers if offer.max is not None)
            running.update({pool: max(0, superseded[pool] - fleet.rollout.surge) for pool in bounded})
        # Draining replicas are still billed, so they count against the cost cap.
        left = catalog.budget_left(fleet, state.replicas)
        budget = None if left is None else max(0, left)

        def room_for(offer: Offer, share: float) -> int:
            return within_places(turn, state, offer, self._most(state, offer, share) - running[offer.pool])

        def fits(offer: Offer) -> bool:
            return room_for(offer, 1) > 0 and (budget is None or micros(offer.added_price) <= budget)

        offers = launchable(
            turn, state, catalog.strong_enough(fleet, offers), catalog.scale.say(lacking), fits
        )

        stock = [len(startable(turn, state, offer)) for offer in offers] if state.parked else []

        def mix(share: float, budget: int | None) -> tuple[list[int], int]:
            options = tuple(catalog.option(o, room_for(o, share)) for o in offers)
            counts = best_mix_from_stock(options, stock, max(0, lacking), max(0, least), room, budget)
            return list(counts), sum(n * option.size for n, option in zip(counts, options, strict=True))

        chosen, covered = mix(fleet.spot.max_share, budget)
        if covered < lacking or sum(chosen) < least:
            chosen, covered = mix(1, budget)
        if (covered < lacking or sum(chosen) < least) and offers and not others_follow:
            uncapped, more = mix(1, None) if budget is not None else (chosen, covered)
            capped = more > covered if covered < lacking else sum(uncapped) > sum(chosen)
            limit = "its reservations" if all(offer.reserved for offer in offers) else "max"
            limit = f"the cost cap of ${fleet.max_hourly_cost:g} an hour" if capped else limit
            missing = catalog.scale.say(lacking - covered)
            gap = f"short by {missing}" if covered < lacking else f"{least - sum(chosen)} below the minimum"
            text = f"{gap}, held by {limit}"
            turn.trail.note("place", Code.COST_CAP if capped else Code.NO_ROOM, text)
        return launch(turn, state, [(offer, n) for offer, n in zip(offers, chosen, strict=True) if n])

    def _most(self, state: State, offer: Offer, share: float) -> int:
        """The most replicas that this offer may have, if no Spot pool may supply more than `share` of the Spot."""
        most = offer.most(self.turn.fleet.replicas.max)
        if offer.spot and share < 1:
            known = [each for each in self.turn.fleet.offers if each.key in self.catalog.sizes]
            goal = self._split(state, known).spot(self.sized.target)
            return min(most, math.ceil(share * goal / self.catalog.sizes[offer.key]))
        return most

    def shrink(self, state: State) -> State:
        """Drain the surplus in each market, and whatever is then still over a limit."""
        trimmed = limited = obey_limits(replace(self.turn, trail=Trail()), state, self.catalog, self.most)
        for spot in sorted({offer.spot for offer in state.rollout.usable}):
            trimmed = self._trim(trimmed, self.turn.members(trimmed), *self._market(trimmed, spot))
        if limited is state:
            return trimmed
        # The surplus goes anyway, so the limits need take fewer. Otherwise the room would be filled by a new launch.
        surplus = {
            new.id: new for old, new in zip(limited.replicas, trimmed.replicas, strict=True) if new is not old
        }
        if surplus:
            return self.shrink(state.with_replicas(lambda replica: surplus.get(replica.id, replica)))
        return obey_limits(self.turn, state, self.catalog, self.most)

    def recall(self, state: State, lacking: int) -> State:
        """Call off drains to make up the `lacking` capacity, but none that `shrink` would then start again."""
        candidates, offers = (
            recallable(self.turn, state, self.most) if lacking > 0 else [],
            state.rollout.usable,
        )
        chosen = []
        for spot in sorted({offer.spot for offer in offers}) if candidates else ():
            in_market, keep = self._market(state, spot)
            room = keep - self.catalog.capacity(in_market)
            for replica in self._in_market(candidates, spot, offers):
                if min(room, lacking) > 0:
                    chosen.append(replica.id)
                    size = self.catalog.sizes[replica.offer]
                    room, lacking = room - size, lacking - size
        return call_back(self.turn, state, chosen)

    def _market(self, state: State, spot: bool) -> tuple[list[Replica], int]:
        """One market's members, and the capacity that it must keep. It relies only on what carries in the other."""
        members, offers = self.turn.members(state), state.rollout.usable
        if all(offer.spot == spot for offer in offers):
            return members, self.sized.target
        split = self._split(state, offers)
        relied_on = [r for r in members if r.carries and not self._is_on_trial(state, r)]
        other = self.catalog.capacity(self._in_market(relied_on, not spot, offers))
        return self._in_market(members, spot, offers), split.spot(other) if spot else split.on_demand(other)

    def _trim(
        self, state: State, members: Sequence[Replica], in_market: Sequence[Replica], keep: int
    ) -> State:
        """Drain as many replicas of one market as can go while it still has the capacity `keep`."""
        catalog = self.catalog
        spare = catalog.capacity(in_market) - keep
        if spare <= 0:
            return state
        gate = gate_for(self.turn, state, catalog, self.sized)
        running, count = Counter(pool_of(replica.offer) for replica in in_market), len(members)

        def is_floor(replica: Replica) -> bool:
            offer = catalog.offers[replica.offer]
            return bool(self.sized.target) and running[offer.pool] <= offer.min

        def keeps_place(replica: Replica, taken: Sequence[Replica]) -> bool:
            """Leaving a paid place saves nothing, so a surplus waits until it is enough for a billed replica to go."""
            if not replica.reservation or replica.failing_since is not None:
                return False
            billed = (r for r in in_market if not (r.reservation or r.protected or is_floor(r) or r in taken))
            # On-demand keeps no buffer beside Spot, but a paid place may hold it.
            is_buffer = catalog.sizes[replica.offer] > spare + keep - self.sized.target
            return is_buffer or (bool(replica.carries or replica.replaces) and any(billed))

        def may_go(replica: Replica, taken: Sequence[Replica]) -> bool:
            nonlocal spare, count
            size, offer = catalog.sizes[replica.offer], catalog.offers[replica.offer]
            stays = size > spare or is_floor(replica) or keeps_place(replica, taken)
            if stays or count <= self.sized.least or not gate.lets_out(replica):
                return False
            spare, count = spare - size, count - 1
            running[offer.pool] -= 1
            return True

        victims = pick_victims(self.turn, catalog, in_market, spare // catalog.scale.largest, may_go)
        return drain(self.turn, state, without_scarce(self.turn, state, victims), UNNEEDED)
