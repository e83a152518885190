"""A plan as a table, with remarks."""

from collections.abc import Iterator

from rich.table import Table
from rich.text import Text

from trimtab.cli.output import console, say
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import Offer
from trimtab.model.config.warm_pool import STOPPED_SHARE
from trimtab.planning.costs import Standing
from trimtab.planning.for_demand import DemandPlan
from trimtab.planning.for_load import EvenRouting, Plan
from trimtab.policy.capacity.catalog import capacity_of


def show_for_demand(fleet: Fleet, plan: DemandPlan) -> None:
    console().print(_nodes_table(plan))
    say()
    for each in plan.infeasible:
        say(f"Infeasible {each.kind}: {each}.", style="bold red")
    if not plan.infeasible:
        say("All of the demand is placed.")
    for line in _shared_remarks(fleet, plan):
        say(line)


def show_for_load(fleet: Fleet, plan: Plan) -> None:
    console().print(_replicas_table(fleet, plan))
    say()
    for each in plan.infeasible:
        short = f"{_number(each.shortfall)} short of a load of {_number(plan.load)}"
        say(f"Infeasible: {short}, held by {each.limit}.", style="bold red")
    if not plan.infeasible:
        say(f"This covers a load of {_number(plan.load)}.")
    for line in (*_shared_remarks(fleet, plan), *_load_remarks(fleet, plan)):
        say(line)


def _nodes_table(plan: DemandPlan) -> Table:
    table = Table(box=None, pad_edge=False)
    for heading, side in (("Pool", False), ("Each has", False), ("Nodes", True), ("$/hour", True)):
        table.add_column(heading, justify="right" if side else "left", overflow="fold")
    for nodes in plan.nodes:
        has = ", ".join(
            f"{_number(amount)} {'MiB' if name == 'memory' else name}"
            for name, amount in nodes.resources.items()
        )
        table.add_row(nodes.pool, Text(has), str(nodes.count), _money(nodes.hourly_cost or None))
    for pool, what, cost in _standing_rows(plan.standing):
        table.add_row(pool, what, "", cost)
    table.add_row("Total", "", str(sum(plan.pools.values())), _money(plan.total_hourly_cost), style="bold")
    return table


def _replicas_table(fleet: Fleet, plan: Plan) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Pool", overflow="fold")
    table.add_column("Market")
    for heading in ("Replicas", "Capacity", "$/hour"):
        table.add_column(heading, justify="right", overflow="fold")
    for offer in fleet.offers:
        count = plan.pools[offer.pool]
        each = plan.even_routing.weakest if plan.even_routing else capacity_of(fleet, offer)
        cost = _money(count * offer.price if offer.price else None)
        table.add_row(offer.pool, _market(offer), str(count), _number(count * each), cost)
    for pool, what, cost in _standing_rows(plan.standing):
        table.add_row(pool, what, "", "", cost)
    count = sum(plan.pools.values())
    table.add_row(
        "Total", "", str(count), _number(plan.capacity), _money(plan.total_hourly_cost), style="bold"
    )
    return table


def _market(offer: Offer) -> str:
    return "reserved" if offer.reserved else "spot" if offer.spot else "on-demand"


def _standing_rows(standing: Standing) -> Iterator[tuple[str, str, str]]:
    for each in standing.reservations:
        if each.unused:
            yield each.pool, f"{each.unused} unused", _money(each.hourly_cost)
    if (warm := standing.warm_pool) and warm.min:
        yield warm.pool, f"{warm.min} stopped", _money(warm.hourly_cost)


def _shared_remarks(fleet: Fleet, plan: Plan | DemandPlan) -> Iterator[str]:
    if plan.unmet:
        yield f"The limits leave no room for {', '.join(plan.unmet)}."
    if plan.unpriced and len(fleet.offers) > 1:
        yield (
            f"The file has no price for {', '.join(plan.unpriced)}, and plan does not ask EC2. Such pools are tried "
            "last, so the mix may change once `apply` has looked their prices up. "
            f"To plan by cost, give each a price, as in `pools: {{{plan.unpriced[0]}: {{price: 1.00}}}}`."
        )
    elif plan.unpriced:
        pool = next(iter(fleet.pools), "main")
        yield f"The file has no price. For a cost, give one, as in `pools: {{{pool}: {{price: 1.00}}}}`."
    for each in plan.standing.reservations:
        cap = " They do not count against max_hourly_cost." if fleet.max_hourly_cost else ""
        used = f"{each.places - each.unused} of the {each.places} reserved places in {each.pool}"
        yield f"This fills {used}, which are paid for whether used or not.{cap}"
    if fleet.warm_pool and (warm := plan.standing.warm_pool):
        kept = f"The warm pool keeps {warm.min} to {warm.max} stopped instances."
        assumed = f", assuming {STOPPED_SHARE:.1%} of the price of {warm.pool} for each (warm_pool.price)"
        if warm.hourly_cost_when_full is None:
            yield f"{kept} Their disks have no price; give warm_pool.price."
        else:
            full = f"${_money(warm.hourly_cost_when_full)} an hour"
            yield f"{kept} When it is full, their disks cost {full}{'' if fleet.warm_pool.price else assumed}."


def _load_remarks(fleet: Fleet, plan: Plan) -> Iterator[str]:
    if len(fleet.offers) > 1 and (single := plan.best_single_pool):
        cost = (
            "which has no price"
            if single.hourly_cost is None
            else f"at ${_money(single.hourly_cost)} an hour"
        )
        besides = ", before unused places" if any(each.places for each in plan.standing.reservations) else ""
        yield f"Best single pool: {single.replicas} of {single.pool}, {cost}{besides}."
    elif len(fleet.offers) > 1:
        yield "No single pool can carry it within the limits."
    if plan.even_routing:
        yield from _about_weights(plan, plan.even_routing)
    if loss := plan.zone_loss:
        reserved = ", and reservations to be in their pool's first" if fleet.reserves else ""
        yield (
            f"Losing {loss.subnet} leaves {loss.replicas} running and a capacity of {_number(loss.capacity)}, "
            f"{'enough for' if loss.covers_load else 'short of'} the load. Each subnet is taken for a zone{reserved}."
        )
    elif plan.capacity:
        yield "The file has no subnets for these replicas, so the loss of a zone is not shown."
    if fleet.signals[0].objective:
        yield "The load is in slots. A running fleet adds the headroom that its objective needs."


def _about_weights(plan: Plan, even: EvenRouting) -> Iterator[str]:
    yield f"The router shares load evenly, so every replica is sized as the weakest, at {_number(even.weakest)}."
    now, weighted = plan.hourly_cost, even.weighted_hourly_cost
    if plan.standing.reservations:
        now, weighted = plan.total_hourly_cost, even.weighted_total_hourly_cost
    if plan.infeasible and even.weighted_capacity > plan.capacity:
        cost = "" if weighted is None else f", at ${_money(weighted)} an hour"
        gain = f"carry {_number(even.weighted_capacity)}{cost}"
    elif now is None or weighted is None:
        return
    else:
        gain = f"save ${_money(now - weighted)} an hour" if now > weighted else "save nothing at this load"
    yield f"Weights (traffic.listener_rule) would {gain}."


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _money(dollars: float | None) -> str:
    """Cents, or up to four places where a price has them."""
    return "-" if dollars is None else f"{dollars:,.4f}".removesuffix("0").removesuffix("0")
