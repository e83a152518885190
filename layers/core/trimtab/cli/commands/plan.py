"""`trimtab plan`."""

from dataclasses import asdict

import click

from trimtab.cli.fleet_argument import fleet_file
from trimtab.cli.output import BadInput, json_option, print_json, warn
from trimtab.cli.places_option import places_option
from trimtab.cli.views.plan import show_for_demand, show_for_load
from trimtab.files.demand_file import load_demand
from trimtab.files.fleet_file import FleetFileError
from trimtab.model.config.offer import accelerator_capacity
from trimtab.model.config.rejection import RejectedError
from trimtab.model.observation import LARGEST_READING, usable
from trimtab.planning.for_demand import missing_resources, plan_for_demand
from trimtab.planning.for_load import missing_figures, plan_for_load
from trimtab.planning.places import Places, PlacesError

_NO_UNIT = (
    "learns what a replica can carry while the fleet runs, so --load has no unit; "
    "plan with a target or slots in its place, or use `trimtab backtest`"
)


@click.command("plan")
@click.argument("file", metavar="FLEET")
@click.option("--load", type=float, metavar="N", help="The load to carry, in the first signal's unit.")
@click.option("--demands", metavar="FILE", help="Pending work and its resources, as JSON or YAML.")
@places_option
@json_option
def command(file: str, load: float | None, demands: str | None, places: Places, as_json: bool) -> None:
    """Show the cheapest mix of pools for a load or for pending work, from an empty fleet. Needs no AWS account.

    \b
    Examples:
      trimtab plan chat.yaml --load 96
      trimtab plan chat.yaml --load 96 --places reserved=4
      trimtab plan train.yaml --demands jobs.json
    """
    try:
        if demands is not None and load is None:
            _answer_demands(file, demands, places, as_json)
        elif load is not None and demands is None:
            _answer_load(file, load, places, as_json)
        else:
            raise BadInput("give exactly one of --load and --demands")
    except (FleetFileError, PlacesError) as error:
        raise BadInput(str(error)) from error


def _answer_demands(file: str, demands: str, places: Places, as_json: bool) -> None:
    with fleet_file(file) as fleet:
        # Accelerators only size a pool for a load.
        lacking = (*missing_resources(fleet), *missing_figures(fleet.model_copy(update={"capacities": {}})))
        if missing := [(("pools", name), text) for name, text in lacking]:
            raise RejectedError(missing)
    plan = plan_for_demand(fleet, load_demand(demands), places)
    if as_json:
        print_json(asdict(plan))
    else:
        show_for_demand(fleet, plan)


def _answer_load(file: str, load: float, places: Places, as_json: bool) -> None:
    with fleet_file(file) as fleet:
        if fleet.learns_capacity:
            raise RejectedError([(("signals", 0, "objective"), _NO_UNIT)])
        if missing := [(("pools", name), text) for name, text in missing_figures(fleet)]:
            raise RejectedError(missing)
    if not usable(load):
        raise BadInput(f"--load must be at least 0 and below {LARGEST_READING:g}, not {load:g}")
    plan = plan_for_load(fleet, abs(load), places)  # -0 is 0
    if as_json:
        print_json(asdict(plan))
    else:
        show_for_load(fleet, plan)
    for name, pool in fleet.pools.items():
        looked_up = fleet.capacities and pool.capacity is None
        if looked_up and not accelerator_capacity(pool.accelerator or "", fleet.capacities):
            warn(f"pool {name}: {pool.accelerator} is not in capacities, so it gets the smallest figure")
