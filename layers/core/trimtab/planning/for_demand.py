"""The nodes that an empty fleet would launch for a given resource demand."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from trimtab.model.config.demand import Demand, Unmet
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.config.offline import as_active
from trimtab.model.observation import Observation
from trimtab.model.spec import Spec
from trimtab.model.state import Rollout, State
from trimtab.planning.costs import Standing, running_cost, standing_of, unpriced
from trimtab.planning.places import Places, empty_reservations, places_of
from trimtab.policy.capacity.catalog import MICRO, micros
from trimtab.policy.context import Turn
from trimtab.policy.reasons import Trail
from trimtab.policy.resources.nodes import kinds_of
from trimtab.policy.resources.packer.buying import Stock
from trimtab.policy.resources.packer.pack import pack
from trimtab.policy.resources.packer.shapes import Amounts, Limits, Node
from trimtab.policy.resources.resizing import larger_sizes


@dataclass(frozen=True, slots=True)
class Nodes:
    """The planned nodes of one pool and size."""

    pool: str
    count: int
    resources: Amounts  # of each node
    hourly_cost: float  # of all these nodes together; 0 if their pool is among the plan's `unpriced`


@dataclass(frozen=True, slots=True)
class DemandPlan:
    pools: Mapping[str, int]
    hourly_cost: float | None  # of the nodes; None if the file gives no price for them
    infeasible: tuple[Unmet, ...]
    unmet: tuple[str, ...]  # the `min` settings that a limit kept from being met
    nodes: tuple[Nodes, ...]
    standing: Standing = field(default_factory=Standing)
    total_hourly_cost: float | None = None  # of the nodes and `standing`; None if a part has no price
    unpriced: tuple[str, ...] = ()  # the pools that have no price


def missing_resources(fleet: Fleet) -> Iterator[tuple[str, str]]:
    """Yield each pool that states no resources, with a message that says what to add.

    `apply` looks the resources up in EC2, but `plan` does not call AWS.
    """
    for offer in fleet.offers:
        if not offer.resources:
            yield (
                offer.pool,
                "has no resources, and plan does not ask EC2; add them, as in `resources: {CPU: 8}`",
            )


def plan_for_demand(fleet: Fleet, demand: Demand, places: Places | None = None) -> DemandPlan:
    """Plan each pool's `min`, then the nodes that the demand needs, then any more that `replicas.min` needs.

    `replicas.min` comes last because a running fleet drains its idle nodes once other nodes meet that minimum.
    `places` says how many places each reserved pool has. One that it leaves out has as many as its `max`.
    """
    places = places_of(fleet, places)
    fleet = as_active(fleet)
    turn = Turn(Spec(fleet), fleet, 0, Observation(0), Trail())
    state = State(rollout=Rollout(fleet.offers), reservations=empty_reservations(fleet.offers, places))
    offers, cap = _offers(turn, state, demand), fleet.max_hourly_cost
    kinds = kinds_of(turn, state, offers)
    stock = Stock(kinds, Limits(fleet.replicas.max, None if cap is None else micros(cap)), {})
    by_price = sorted(range(len(fleet.offers)), key=lambda at: offers[at].added_price)
    counts: Counter[int] = Counter()

    def add(at: int, wanted: int) -> None:
        counts[at] += max(0, min(wanted, stock.without(counts.items()).allows(at)))

    for at in by_price:
        add(at, offers[at].min)
    rest = stock.without(counts.items())
    kept = [
        Node(f"{at}-{n}", kinds[at].resources, kinds[at].resources, kinds[at].labels)
        for at, count in counts.items()
        for n in range(count)
    ]
    open_kinds = [kind._replace(most=kind.most - rest.taken.get(kind.pool, 0)) for kind in kinds]
    packing = pack(demand, kept, open_kinds, rest.limits)
    counts.update({at: packing.launch.get(kind.key, 0) for at, kind in enumerate(kinds)})
    for at in by_price:
        add(at, fleet.replicas.min - counts.total())
    return _plan(fleet, places, [(offer, counts[at]) for at, offer in enumerate(offers)], packing.unmet)


def _offers(turn: Turn, state: State, demand: Demand) -> list[Offer]:
    """Every pool's offer, followed by the larger task sizes that the demand needs."""
    return list({o.key: o for o in (*turn.fleet.offers, *larger_sizes(turn, state, demand))}.values())


def _plan(
    fleet: Fleet, places: Places, counts: list[tuple[Offer, int]], infeasible: tuple[Unmet, ...]
) -> DemandPlan:
    pools = {each.pool: sum(n for offer, n in counts if offer.pool == each.pool) for each in fleet.offers}
    cost, standing = running_cost(counts), standing_of(fleet, places, pools)
    short = [f"pools.{offer.pool}.min" for offer in fleet.offers if pools[offer.pool] < offer.min]
    return DemandPlan(
        pools=pools,
        hourly_cost=cost,
        infeasible=infeasible,
        unmet=(*short, *(["replicas.min"] if sum(pools.values()) < fleet.replicas.min else [])),
        nodes=tuple(Nodes(o.pool, n, o.resources, n * micros(o.price) / MICRO) for o, n in counts if n),
        standing=standing,
        total_hourly_cost=standing.plus(cost),
        unpriced=unpriced(fleet),
    )
