"""`--places`, for the commands that model reservations without asking EC2."""

import re

import click

from trimtab.model.config.fleet import MOST_REPLICAS


def _by_pool(_context: click.Context, _option: click.Parameter, given: tuple[str, ...]) -> dict[str, int]:
    places = {}
    for text in given:
        match = re.fullmatch(r"\s*([^=\s]+)\s*=\s*([0-9]{1,9})\s*", text)
        if not match or int(match[2]) > MOST_REPLICAS:
            raise click.BadParameter(
                f"{text!r} is not a pool and a count from 0 to {MOST_REPLICAS}; write it like reserved=4"
            )
        if match[1] in places:
            raise click.BadParameter(f"{match[1]} is given twice; give the sum of its reservations once")
        places[match[1]] = int(match[2])
    return places


places_option = click.option(
    "--places",
    metavar="POOL=N",
    multiple=True,
    callback=_by_pool,
    help="The instances that a pool's reservations have room for.  [default: the pool's max]",
)
