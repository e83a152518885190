"""`trimtab plan`."""

from collections.abc import Iterator
from dataclasses import asdict

import click
from rich.table import Table
from rich.text import Text

from trimtab.cli.fleet_argument import fleet_file
from trimtab.cli.output import BadInput, console, json_option, print_json, say, warn
from trimtab.files.demand_file import load_demand
from trimtab.files.fleet_file import FleetFileError
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.offer import accelerator_capacity
from trimtab.model.config.rejection import RejectedError
from trimtab.model.observation import LARGEST_READING, usable
from trimtab.planning.for_demand import DemandPlan, missing_resources, plan_for_demand
from trimtab.planning.for_load import EvenRouting, Plan, missing_figures, plan_for_load
from trimtab.policy.capacity.catalog import capacity_of

_NO_UNIT = (
    "learns what a replica can carry while the fleet runs, so --load has no unit; "
    "plan with a target or slots in its place, or use `trimtab backtest`"
)


@click.command("plan")
@click.argument("file", metavar="FLEET")
@click.option("--load", type=float, metavar="N", help="The load to carry, in the first signal's unit.")
@click.option("--demands", metavar="FILE", help="Pending work and its resources, as JSON or YAML.")
@json_option
def command(file: str, load: float | None, demands: str | None, as_json: bool) -> None:
    """Show the cheapest mix of pools for a load or for pending work, from an empty fleet. Needs no AWS account.

    \b
    Examples:
      trimtab plan chat.yaml --load 96
      trimtab plan train.yaml --demands jobs.json
    """
    if demands is not None and load is None:
        _answer_demands(file, demands, as_json)
        return
    if load is None or demands is not None:
        raise BadInput("give exactly one of --load and --demands")
    with fleet_file(file) as fleet:
        if fleet.learns_capacity:
            raise RejectedError([(("signals", 0, "objective"), _NO_UNIT)])
        if missing := [(("pools", name), text) for name, text in missing_figures(fleet)]:
            raise RejectedError(missing)
    _answer_load(fleet, load, as_json)
    for name, pool in fleet.pools.items():
        looked_up = fleet.capacities and pool.capacity is None
        if looked_up and not accelerator_capacity(pool.accelerator or "", fleet.capacities):
            warn(f"pool {name}: {pool.accelerator} is not in capacities, so it gets the smallest figure")


def _answer_demands(file: str, demands: str, as_json: bool) -> None:
    with fleet_file(file) as fleet:
        # Accelerators only size a pool for a load.
        lacking = (*missing_resources(fleet), *missing_figures(fleet.model_copy(update={"capacities": {}})))
        if missing := [(("pools", name), text) for name, text in lacking]:
            raise RejectedError(missing)
    try:
        plan = plan_for_demand(fleet, load_demand(demands))
    except FleetFileError as error:
        raise BadInput(str(error)) from error
    if as_json:
        print_json(asdict(plan))
        return
    console().print(_nodes_table(plan))
    say()
    for each in plan.infeasible:
        say(f"Infeasible {each.kind}: {each}.", style="bold red")
    if not plan.infeasible:
        say("All of the demand is placed.")
    if plan.unmet:
        say(f"The limits leave no room for {', '.join(plan.unmet)}.")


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
    table.add_row("Total", "", str(sum(plan.pools.values())), _money(plan.hourly_cost), style="bold")
    return table


def _answer_load(fleet: Fleet, load: float, as_json: bool) -> None:
    if not usable(load):
        raise BadInput(f"--load must be at least 0 and below {LARGEST_READING:g}, not {load:g}")
    plan = plan_for_load(fleet, abs(load))  # -0 is 0
    if as_json:
        print_json(asdict(plan))
        return
    console().print(_table(fleet, plan))
    say()
    for each in plan.infeasible:
        short = f"{_number(each.shortfall)} short of a load of {_number(plan.load)}"
        say(f"Infeasible: {short}, held by {each.limit}.", style="bold red")
    for line in _remarks(fleet, plan):
        say(line)


def _table(fleet: Fleet, plan: Plan) -> Table:
    table = Table(box=None, pad_edge=False)
    table.add_column("Pool", overflow="fold")
    table.add_column("Market")
    for heading in ("Replicas", "Capacity", "$/hour"):
        table.add_column(heading, justify="right", overflow="fold")
    for offer in fleet.offers:
        count = plan.pools[offer.pool]
        each = plan.even_routing.weakest if plan.even_routing else capacity_of(fleet, offer)
        cost = _money(count * offer.price if offer.price else None)
        table.add_row(
            offer.pool, "spot" if offer.spot else "on-demand", str(count), _number(count * each), cost
        )
    count = sum(plan.pools.values())
    table.add_row("Total", "", str(count), _number(plan.capacity), _money(plan.hourly_cost), style="bold")
    return table


def _remarks(fleet: Fleet, plan: Plan) -> Iterator[str]:
    if not plan.infeasible:
        yield f"This covers a load of {_number(plan.load)}."
    if plan.unmet:
        yield f"The limits leave no room for {', '.join(plan.unmet)}."
    if plan.hourly_cost is None:
        yield "The file has no price. For a cost, give one, as in `pools: {main: {price: 1.00}}`."
    if len(fleet.offers) > 1 and (single := plan.best_single_pool):
        yield f"Best single pool: {single.replicas} of {single.pool}, at ${_money(single.hourly_cost)} an hour."
    elif len(fleet.offers) > 1:
        yield "No single pool can carry it within the limits."
    if plan.even_routing:
        yield from _about_weights(plan, plan.even_routing)
    if loss := plan.zone_loss:
        yield (
            f"Losing {loss.subnet} leaves {loss.replicas} running and a capacity of {_number(loss.capacity)}, "
            f"{'enough for' if loss.covers_load else 'short of'} the load. Each subnet is taken for a zone."
        )
    elif plan.capacity:
        yield "The file has no subnets for these replicas, so the loss of a zone is not shown."
    if fleet.signals[0].objective:
        yield "The load is in slots. A running fleet adds the headroom that its objective needs."


def _about_weights(plan: Plan, even: EvenRouting) -> Iterator[str]:
    yield f"The router shares load evenly, so every replica is sized as the weakest, at {_number(even.weakest)}."
    saving = (plan.hourly_cost or 0) - (even.weighted_hourly_cost or 0)
    if plan.infeasible and even.weighted_capacity > plan.capacity:
        gain = f"carry {_number(even.weighted_capacity)}, at ${_money(even.weighted_hourly_cost)} an hour"
    else:
        gain = f"save ${_money(saving)} an hour" if saving > 0 else "save nothing at this load"
    yield f"Weights (traffic.listener_rule) would {gain}."


def _number(value: float) -> str:
    return f"{value:,.12g}"


def _money(dollars: float | None) -> str:
    """Cents, or up to four places where a price has them."""
    return "-" if dollars is None else f"{dollars:,.4f}".removesuffix("0").removesuffix("0")
