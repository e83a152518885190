"""One tick of a fleet that scales on resource demand. It runs in place of the sizing and supply stages."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from trimtab.model.config.demand import Demand
from trimtab.model.config.fleet import MOST_REPLICAS
from trimtab.model.config.offer import Offer, pool_of
from trimtab.model.lifecycle import Phase
from trimtab.model.replica import Replica
from trimtab.model.state import Sizing, State
from trimtab.policy.capacity.backoff import launches_have_failed
from trimtab.policy.capacity.catalog import Catalog
from trimtab.policy.capacity.level import build_catalog
from trimtab.policy.context import Turn
from trimtab.policy.lifecycle.versions import with_offers
from trimtab.policy.reasons import Code, figure
from trimtab.policy.resources.idle import drain_idle, mark_idle
from trimtab.policy.resources.nodes import Usage, in_filling_order, kinds_of, limits_of, node_of, usage_of
from trimtab.policy.resources.packer.pack import pack
from trimtab.policy.resources.packer.shapes import Amounts, Limits, Node, Packing
from trimtab.policy.resources.replacing import finish_replacements, start_replacements
from trimtab.policy.resources.resizing import (
    enlargements,
    follow_resizes,
    larger_sizes,
    shrinkings,
    start_resizes,
)
from trimtab.policy.sizing.bounds import floor_and_ceiling
from trimtab.policy.sizing.stage import Sized
from trimtab.policy.supply.draining import call_back, recallable
from trimtab.policy.supply.launching import disregard_advice, launch, launchable, soundest
from trimtab.policy.supply.over_limit import obey_limits

MOST_UNMET_KEPT = 20


def meet_demand(turn: Turn, state: State, catalog: Catalog) -> tuple[State, Sized]:
    demand, before = turn.observation.demand, state
    least, most = floor_and_ceiling(turn, state)
    state = follow_resizes(turn, state)
    usage = usage_of(turn, state, catalog)
    state = start_replacements(turn, state, catalog, most)
    catalog = build_catalog(turn, state)
    state = obey_limits(turn, state, catalog, most)
    state = _keep_floors(turn, state, catalog, least, most)
    state = call_back(
        turn, state, [r.id for r in recallable(turn, state, most) if any((usage.get(r.id) or {}).values())]
    )

    state, packing = _place(turn, state, catalog, usage, demand or Demand(), most)
    catalog = build_catalog(turn, state)
    blind = _is_blind(turn, state, usage)
    placed = not blind and not any(unmet.limit for unmet in packing.unmet)
    state = finish_replacements(
        turn, state, catalog, usage, Sized(0, 0, Sizing(), least=least, most=most), placed
    )
    wanted = {*packing.assigned, *packing.floor_nodes}
    state = mark_idle(
        turn, state, catalog, usage, wanted, sighted=not blind and not _group_is_paused(turn, state, packing)
    )
    if not blind and not turn.overrides.pause:
        state = drain_idle(turn, state, catalog, least)
        state = start_resizes(turn, state, catalog, list(shrinkings(turn, state, catalog)))

    count = len(turn.members(state))
    blind_since = (before.sizing.blind_since or turn.now) if blind else None
    state = _report(turn, before if turn.read_only else state, catalog, usage, demand, packing)
    need = count + _not_launched(turn, state)
    if demand and any(unmet.limit for unmet in packing.unmet):
        # Pack again with no limit and no pause, to see how many more nodes the demand would get.
        nodes = _nodes(turn, state, {offer.key: offer for offer in state.rollout.offers}, usage, most, [])
        kinds = [kind._replace(most=MOST_REPLICAS) for kind in kinds_of(turn, state, state.rollout.usable)]
        need += max(1, sum(pack(demand, nodes, kinds, Limits(MOST_REPLICAS)).launch.values()))
    if max(least, need) > count:
        state = disregard_advice(turn, state)
    return state, Sized(
        count, count, Sizing(target=count, wanted=count, blind_since=blind_since), max(least, need)
    )


def _not_launched(turn: Turn, state: State) -> int:
    """How many nodes the launch limits have made wait, or the pools lack of their `min` if that is more."""
    waiting = sum(r.numbers["waiting"] for r in turn.trail.reasons if r.code == Code.LAUNCH_LIMIT)
    running = Counter(pool_of(r.offer) for r in state.replicas if r.in_use(turn.fleet, turn.now))
    return max(
        int(waiting), (Counter({name: pool.min for name, pool in turn.fleet.pools.items()}) - running).total()
    )


def _keep_floors(turn: Turn, state: State, catalog: Catalog, least: int, most: int) -> State:
    """Meet each pool's `min` and then the fleet's minimum, from draining nodes and then from the cheapest pools."""
    by_price, capped = sorted(state.rollout.usable, key=lambda offer: offer.added_price), False
    for offer, floor in (*((offer, offer.min) for offer in by_price), *((offer, None) for offer in by_price)):
        members = turn.members(state)
        lacking = (
            least - len(members)
            if floor is None
            else floor - sum(pool_of(r.offer) == offer.pool for r in members)
        )
        if lacking > 0:
            back = [
                r.id for r in recallable(turn, state, most) if floor is None or pool_of(r.offer) == offer.pool
            ]
            state, lacking = call_back(turn, state, back[:lacking]), lacking - len(back)
        if lacking > 0 and launchable(turn, state, [offer], str(lacking)):
            [kind], (room, budget) = kinds_of(turn, state, [offer]), limits_of(turn, state, catalog, most)
            affordable = lacking if budget is None or not kind.price else budget // kind.price
            state = launch(turn, state, [(offer, min(lacking, room, kind.most, affordable))])
            capped = capped or affordable < min(lacking, room, kind.most)
    if capped and len(turn.members(state)) < least:
        text = f"below the minimum, held by the cost cap of ${turn.fleet.max_hourly_cost:g} an hour"
        turn.trail.note("place", Code.COST_CAP, text)
    return state


def _place(
    turn: Turn, state: State, catalog: Catalog, usage: Usage, demand: Demand, most: int
) -> tuple[State, Packing]:
    """Place the demand on existing nodes first, then on enlarged nodes, and launch new nodes for the rest."""
    larger: list[tuple[Replica, Offer]] = []
    if any(pool.resize for pool in turn.fleet.pools.values()):
        first = pack(demand, _nodes(turn, state, catalog.offers, usage, most, []), [], Limits(0))
        larger = list(enlargements(turn, state, catalog, usage, first.assigned, first.left))
        state = start_resizes(turn, with_offers(state, [offer for _, offer in larger]), catalog, larger)
    offers = {offer.key: offer for offer in (*state.rollout.usable, *larger_sizes(turn, state, demand))}
    known = with_offers(state, list(offers.values()))
    catalog = build_catalog(turn, known)
    # A node whose resize is queued counts at its new size. With a cost cap it does not, because the cap may keep the
    # resize from ever starting.
    queued = larger if turn.fleet.max_hourly_cost is None else []
    nodes = _nodes(turn, state, catalog.offers, usage, most, queued)
    limits, sound = limits_of(turn, state, catalog, most), soundest(state, list(offers.values()))
    packing = pack(demand, nodes, kinds_of(turn, state, sound), limits)
    if packing.unmet and len(sound) < len(offers):
        packing = pack(demand, nodes, kinds_of(turn, state, list(offers.values())), limits)
    needed = {*packing.assigned, *packing.floor_nodes}
    state = call_back(turn, known, [r.id for r in recallable(turn, state, most) if r.id in needed])
    room = limits_of(turn, state, catalog, most).room
    for key, count in packing.launch.items():
        state, room = launch(turn, state, [(offers[key], min(count, room))]), max(0, room - count)
    return state, packing


def _nodes(
    turn: Turn,
    state: State,
    offers: Mapping[str, Offer],
    usage: Usage,
    most: int,
    queued: Sequence[tuple[Replica, Offer]],
) -> list[Node]:
    members = [r for r in turn.members(state) if r.phase is not Phase.UNHEALTHY]
    sizes = {replica.id: offer for replica, offer in queued}
    # A resized task must also have room for the work of the task that it replaces.
    usage = {**usage, **{r.id: usage.get(r.replaces) for r in members if r.replaces}}
    ordered = in_filling_order([*members, *recallable(turn, state, most)], usage)
    return [node_of(replica, sizes.get(replica.id) or offers[replica.offer], usage) for replica in ordered]


def _group_is_paused(turn: Turn, state: State, packing: Packing) -> bool:
    """Whether a gang is blocked by a limit while some launches are paused.

    No node counts as idle then. Otherwise the nodes already launched for the gang would time out during each pause, and
    be launched again after it.
    """
    waiting = any(unmet.kind == "group" and unmet.limit for unmet in packing.unmet)
    return waiting and launches_have_failed(setback for setback in state.setbacks if setback.until > turn.now)


def _is_blind(turn: Turn, state: State, usage: Usage) -> bool:
    serving = [replica.id for replica in state.replicas if replica.phase is Phase.SERVING]
    silent = [name for name in serving if usage.get(name) is None]
    turn.trail.note_replicas("demand", Code.SILENT, "resources in use are unknown on", silent)
    if turn.observation.demand is None:
        turn.trail.note(
            "demand", "blind", f"blind on demand ({turn.observation.demand_problem}), so nothing shrinks"
        )
    elif 2 * len(silent) > len(serving):
        turn.trail.note("demand", "blind", "blind on resources in use, so nothing shrinks")
    return turn.observation.demand is None or 2 * len(silent) > len(serving)


def _report(
    turn: Turn, state: State, catalog: Catalog, usage: Usage, demand: Demand | None, packing: Packing
) -> State:
    serving = [replica for replica in state.replicas if replica.phase is Phase.SERVING]
    used = _total(usage.get(replica.id) or {} for replica in serving)
    total = _total(catalog.offers[replica.offer].resources for replica in serving)
    asked = {}
    if demand:
        bundles, floor = (sum(bundle.count for bundle in each) for each in (demand.bundles, demand.floor))
        asked = {"bundles": bundles, "groups": len(demand.groups), "floor": floor}
        in_use = ", ".join(
            f"{figure(used.get(name, 0))} of {figure(amount)} {'MiB' if name == 'memory' else name}"
            for name, amount in total.items()
        )
        new = sum(packing.launch.values())
        text = f"pending: {bundles} in bundles and {len(demand.groups)} in groups, for which {new} more must start"
        turn.trail.note(
            "demand", Code.PENDING, f"{text}, with {in_use or 'nothing'} in use", launch=new, **asked
        )
    if packing.unmet:
        more = f" (and {len(packing.unmet) - 1} more)" if packing.unmet[1:] else ""
        code = Code.MAX if any("max" in unmet.limit for unmet in packing.unmet) else "infeasible"
        turn.trail.note("bounds", code, f"cannot place {packing.unmet[0]}{more}")
    unmet = packing.unmet[:MOST_UNMET_KEPT]
    return replace(state, cluster=replace(state.cluster, used=used, total=total, asked=asked, unmet=unmet))


def _total(amounts: Iterable[Amounts]) -> dict[str, float]:
    total: dict[str, float] = {}
    for each in amounts:
        for name, amount in each.items():
            total[name] = total.get(name, 0.0) + amount
    return total
