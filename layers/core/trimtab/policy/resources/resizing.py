"""Resize ECS tasks. ECS cannot do that in place, so a task of the new size starts and then the old one drains.

A pool's *baseline* is the task size in the fleet file. Tasks can grow from there to the pool's `resize` limits.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from trimtab.model.cluster import Resize
from trimtab.model.config.compute import EcsTasks
from trimtab.model.config.demand import Demand
from trimtab.model.config.offer import Offer, at_size, pool_of, size_of
from trimtab.model.config.task_sizes import Size, sizes_holding
from trimtab.model.config.units import format_duration
from trimtab.model.lifecycle import Phase
from trimtab.model.machine import Refusal
from trimtab.model.replica import Replica
from trimtab.model.state import State
from trimtab.policy.capacity.catalog import Catalog, micros
from trimtab.policy.capacity.superseding import room_to_replace, supersede
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Code
from trimtab.policy.resources.nodes import Usage, node_of
from trimtab.policy.resources.packer.pack import pack
from trimtab.policy.resources.packer.shapes import Amounts, Limits, Node
from trimtab.policy.resources.replacing import launch_in_place_of
from trimtab.policy.supply.launching import launchable

REFUSAL_KEPT_S = 3600
ENDED_KEPT = 20


def smallest_size(turn: Turn, state: State, pool: str, need: Amounts) -> Offer | None:
    """The pool's offer at the smallest valid task size that holds `need`, or None if no allowed size does."""
    base = next((offer for offer in state.rollout.usable if offer.pool == pool), None)
    rules = turn.fleet.pools[pool].resize if pool in turn.fleet.pools else None
    if not (base and rules and isinstance(base.settings, EcsTasks)):
        return None
    least = size_of(base)
    wanted = Size(max(least.cpu, need.get("CPU", 0)), max(least.memory, need.get("memory", 0)))
    if wanted == least:
        return base
    refused = [size for name, size, _ in state.cluster.refused_sizes if name == pool]
    for size in sizes_holding(base.settings, wanted, Size(rules.max_cpu, rules.max_memory)):
        if not any(size.holds(each) for each in refused):
            return at_size(base, size)
    return None


def larger_sizes(turn: Turn, state: State, demand: Demand) -> list[Offer]:
    """The offers of resizable pools at the sizes that the demand needs.

    These let a new task start at the right size when its pool's baseline is too small.
    """
    pools = [name for name, pool in turn.fleet.pools.items() if pool.resize]
    members = (bundle for gang in demand.groups for bundle in gang.bundles)
    needs: list[Amounts] = [bundle.resources for bundle in (*demand.bundles, *demand.floor, *members)]
    for gang in demand.groups:
        if gang.strategy == "strict_pack":
            needs.append(
                {
                    name: sum(b.count * b.resources.get(name, 0) for b in gang.bundles)
                    for name in ("CPU", "memory")
                }
            )
    return [offer for name in pools for need in needs if (offer := smallest_size(turn, state, name, need))]


def follow_resizes(turn: Turn, state: State) -> State:
    """Update the resizes that are in progress, and forget old refusals and old finished resizes."""
    cluster = state.cluster
    if not cluster.resizes and not cluster.refused_sizes:
        return state
    refused = tuple(each for each in cluster.refused_sizes if turn.now - each[2] < REFUSAL_KEPT_S)
    state = replace(state, cluster=replace(cluster, refused_sizes=refused))
    for resize in cluster.resizes:
        if resize.status == "in_progress":
            state = _follow(turn, state, resize)
    # Queued resizes are dropped and planned again at each tick, because the demand may have changed.
    kept = [resize for resize in state.cluster.resizes if resize.status != "queued"]
    kept = [*[each for each in kept if not each.open][-ENDED_KEPT:], *(each for each in kept if each.open)]
    return replace(state, cluster=replace(state.cluster, resizes=tuple(kept)))


def _follow(turn: Turn, state: State, resize: Resize) -> State:
    new = next((r for r in state.replicas if r.replaces == resize.replica and r.drain is None), None)
    pool = turn.fleet.pools.get(pool_of(resize.offer))
    timeout_s = pool.resize.timeout if pool and pool.resize else 0
    if new and new.carries:
        return _end(turn, state, resize, replace(resize, status="done"))
    if new and (turn.now - resize.since < timeout_s or new.phase is Phase.REQUESTED):
        return state
    if new:
        why = f"the new task was not serving within {format_duration(timeout_s)}"
        return _end(turn, state, resize, replace(resize, status="timed_out", why=why))
    faults = [
        setback
        for setback in state.setbacks
        if setback.offer == resize.offer and setback.last_at >= resize.since
    ]
    why = f"{faults[-1].code}: {faults[-1].message}" if faults else "the new task was lost"
    if faults and faults[-1].kind in (Refusal.CAPACITY, Refusal.QUOTA):
        refusal = (pool_of(resize.offer), resize.size, turn.now)
        state = replace(
            state, cluster=replace(state.cluster, refused_sizes=(*state.cluster.refused_sizes, refusal))
        )
        return _end(
            turn, state, resize, replace(resize, status="queued", why=f"{why}; a smaller size is tried")
        )
    return _end(turn, state, resize, replace(resize, status="failed", why=why))


def _end(turn: Turn, state: State, old: Resize, ended: Resize) -> State:
    text = f"the resize of {old.replica} to {old.size}: {': '.join(filter(None, (ended.status, ended.why)))}"
    turn.trail.note("resize", f"resize_{ended.status}", text)

    def moved(replica: Replica) -> Replica:
        if ended.status == "done":
            return replica  # the old task leaves through the gate, like any superseded replica
        if replica.replaces == old.replica:
            given_up = ended.status == "timed_out" and replica.drain is None
            replica = (
                replica.to_draining(turn.fleet, turn.now, ended.why, failed=True) if given_up else replica
            )
            return replace(replica, replaces="")
        if replica.id != old.replica or replica.drain:
            return replica
        return replace(replica, superseded=None, resizable=ended.status == "queued")

    resizes = tuple(replace(ended, since=turn.now) if each is old else each for each in state.cluster.resizes)
    return replace(state.with_replicas(moved), cluster=replace(state.cluster, resizes=resizes))


def enlargements(
    turn: Turn, state: State, catalog: Catalog, usage: Usage, assigned: Mapping[str, Amounts], left: Demand
) -> Iterator[tuple[Replica, Offer]]:
    """Yield each replica that could take some of the unplaced demand, `left`, if enlarged, with its new offer."""
    for replica in _resizable(turn, state):
        if not left.bundles and not left.groups:
            return
        offer, rules = catalog.offers[replica.offer], turn.fleet.pools[pool_of(replica.offer)].resize
        if rules is None:
            continue
        node, taken = node_of(replica, offer, usage), assigned.get(replica.id, {})
        busy = {name: total - node.free[name] + taken.get(name, 0) for name, total in node.total.items()}
        for cap in _caps(turn, state, offer, Size(rules.max_cpu, rules.max_memory)):
            total = {**node.total, "CPU": cap.cpu, "memory": cap.memory}
            stretched = Node(node.id, total, {n: total[n] - busy.get(n, 0) for n in total}, node.labels)
            packing = pack(left, [stretched], [], Limits(0))
            extra = packing.assigned.get(node.id, {})
            need = {
                name: max(node.total[name], busy[name] + extra.get(name, 0)) for name in ("CPU", "memory")
            }
            if extra and (larger := smallest_size(turn, state, offer.pool, need)) and larger.key != offer.key:
                yield replica, larger
                left = packing.left
                break


def _caps(turn: Turn, state: State, offer: Offer, most: Size) -> list[Size]:
    """The largest sizes that a task may grow to, given the pool's limit `most` and the sizes that AWS has refused.

    After a refusal there are two: the size with the most CPU, and the size with the most memory.
    """
    refused = [size for name, size, _ in state.cluster.refused_sizes if name == offer.pool]
    if not refused or not isinstance(offer.settings, EcsTasks):
        return [most]
    halves = [
        Size(max(size.cpu / 2, size_of(offer).cpu), max(size.memory / 2, size_of(offer).memory))
        for size in refused
    ]
    valid = [*sizes_holding(offer.settings, size_of(offer), most), *halves]
    allowed = [size for size in valid if not any(size.holds(each) for each in refused)]
    return [max(allowed), max(allowed, key=lambda size: size.memory)] if allowed else []


def shrinkings(turn: Turn, state: State, catalog: Catalog) -> Iterator[tuple[Replica, Offer]]:
    """Yield each enlarged replica that has been idle for `shrink_after`, with its pool's baseline offer."""
    for replica in _resizable(turn, state):
        rules = turn.fleet.pools[pool_of(replica.offer)].resize
        if rules and replica.roomy_since is not None and turn.now - replica.roomy_since >= rules.shrink_after:
            base = smallest_size(turn, state, pool_of(replica.offer), {})
            if base and size_of(base) != size_of(catalog.offers[replica.offer]):
                yield replica, base


def _resizable(turn: Turn, state: State) -> list[Replica]:
    return [
        replica
        for replica in state.replicas
        if replica.phase is Phase.SERVING
        and replica.resizable
        and not (replica.superseded or replica.protected)
        if pool_of(replica.offer) in turn.fleet.pools
    ]


def start_resizes(
    turn: Turn, state: State, catalog: Catalog, wanted: Sequence[tuple[Replica, Offer]]
) -> State:
    """Start the wanted resizes, and queue any that cannot start yet.

    As in a rollout, at most `rollout.surge` replicas are replaced at once, and the cost cap applies.
    """
    budget, spent = catalog.budget_left(turn.fleet, state.replicas), 0
    for replica, offer in wanted:
        resize, before = (
            Resize(replica.id, size_of(offer), offer.key, "queued", turn.now),
            len(state.replicas),
        )
        under_way = sum(each.superseded in ("rollout", "resize") for each in state.replicas)
        busy = under_way >= turn.fleet.rollout.surge or not room_to_replace(turn, state)
        affordable = budget is None or spent + micros(offer.price) <= budget
        if not busy and affordable and launchable(turn, state, [offer], "a resize"):
            state = launch_in_place_of(turn, state, offer, replica)
        if len(state.replicas) > before:
            turn.trail.note("resize", Code.RESIZE_STARTED, f"resizing {replica.id} to {resize.size}")
            resize, spent = replace(resize, status="in_progress"), spent + micros(offer.price)
            state = supersede(turn, state, [replica], "resize", room=1)
        elif not affordable:
            resize = replace(resize, why="the cost cap has no room for both tasks at once")
        state = replace(state, cluster=replace(state.cluster, resizes=(*state.cluster.resizes, resize)))
    return state
