"""`trimtab validate`."""

import click
import yaml

from trimtab.cli.fleet_argument import read_fleet
from trimtab.cli.output import json_option, print_json, printable, warn
from trimtab.files.advice import advice
from trimtab.files.as_written import as_written


@click.command("validate")
@click.argument("file")
@json_option
def command(file: str, as_json: bool) -> None:
    """Check a fleet file, and show it with its defaults filled in. Needs no AWS account.

    \b
    Example:
      trimtab validate chat.yaml
    """
    fleet = read_fleet(file)
    if as_json:
        print_json(fleet.model_dump(mode="json", by_alias=True))
    else:
        click.echo(printable(f"# {file} is valid. With its defaults:"))
        text = yaml.safe_dump(as_written(fleet), sort_keys=False, default_flow_style=None, width=110)
        click.echo(text, nl=False)
    for warning in advice(fleet):
        warn(warning)
