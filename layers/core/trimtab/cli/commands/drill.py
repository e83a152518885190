"""`trimtab drill`."""

import click
from rich.console import Console
from rich.progress import Progress

from trimtab.cli.fleet_argument import read_fleet
from trimtab.cli.output import Failure, json_option, print_json, say
from trimtab.sim.drill.guarantees import Guarantee
from trimtab.sim.drill.script import HIGHEST_FLOOR, drill, scaled_down, shortened


@click.command("drill")
@click.argument("file", metavar="FLEET")
@click.option(
    "--histories",
    type=click.IntRange(1),
    default=50,
    show_default=True,
    help="How many fault histories to play.",
)
@click.option("--seed", type=int, default=0, show_default=True, help="The seed of the first history.")
@json_option
def command(file: str, histories: int, seed: int, as_json: bool) -> None:
    """Run a fleet file through crashes, stale listings and other faults, in a simulation. Needs no AWS account.

    \b
    Example:
      trimtab drill chat.yaml --histories 200
    """
    written, errors = read_fleet(file), Console(stderr=True)
    fleet = scaled_down(written)
    if fleet.model_dump() != written.model_dump():
        errors.print(f"A drill's load is small, so minimums and the buffer are lowered to {HIGHEST_FLOOR}.")
    if fleet.demand:
        errors.print("A drill runs no jobs, so it cannot show that a busy node is left running.")
    with Progress(console=errors, transient=True, disable=not errors.is_terminal) as progress:
        task = progress.add_task("Drilling", total=histories)
        findings, played = drill(fleet, range(seed, seed + histories), lambda: progress.advance(task))
    first = {each.error.guarantee: each for each in reversed(findings)}
    broken = {guarantee: shortened(fleet, finding) for guarantee, finding in first.items()}
    if as_json:
        shown = [
            {"seed": f.seed, "problem": str(f.error), "events": list(map(str, f.events))}
            for f in broken.values()
        ]
        held = {guarantee.value: guarantee not in broken for guarantee in Guarantee}
        print_json(
            {
                "histories": histories,
                "failed": len(findings),
                "events": played,
                "held": held,
                "findings": shown,
            }
        )
    else:
        say(f"{fleet.name}: {histories} simulated histories, {played.total():,} events", "bold")
        for guarantee in Guarantee:
            finding = broken.get(guarantee)
            say(
                f"  BROKEN  {finding.error}" if finding else f"  held    {guarantee}",
                "red" if finding else "green",
            )
            if finding:
                say(
                    f"          --seed {finding.seed}, by: {', '.join(map(str, finding.events)) or 'no fault at all'}"
                )
    if findings:
        raise Failure(f"{len(findings)} of {histories} histories broke a guarantee")
