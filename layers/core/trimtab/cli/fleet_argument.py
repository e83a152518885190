"""Fleets as arguments: a file, or a name."""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from trimtab.cli.output import BadInput
from trimtab.files.document import UnreadableError, read_document
from trimtab.files.fleet_file import FleetFileError, locate, parse_fleet, read_text
from trimtab.model.config.fleet import NAME_PATTERN, Fleet
from trimtab.model.config.rejection import RejectedError


@contextmanager
def fleet_file(path: str) -> Iterator[Fleet]:
    """The fleet in a file. A rejection within the block is reported against that file's lines."""
    try:
        text = read_text(path)
        try:
            yield parse_fleet(text, path)
        except RejectedError as error:
            raise locate(text, path, error.problems) from error
    except FleetFileError as error:
        count = len(error.problems)
        raise BadInput(f"{count} problems\n{error}" if count > 1 else str(error)) from error


def read_fleet(path: str) -> Fleet:
    with fleet_file(path) as fleet:
        return fleet


def fleet_name(argument: str) -> str:
    """A name as it is, or the name in a file, even one that is halfway through an edit."""
    if re.fullmatch(NAME_PATTERN, argument):
        return argument
    if not Path(argument).exists():
        raise BadInput(f"{argument!r} is neither a fleet's name nor a file; `trimtab status` lists the names")
    with suppress(FleetFileError, UnreadableError):
        name = read_document(read_text(argument))[0].children.get("name")
        if name and type(name.value) in (str, int) and re.fullmatch(NAME_PATTERN, str(name.value)):
            return str(name.value)
    return read_fleet(argument).name


def group_name(fleet: Fleet) -> str | None:
    """For a fleet whose replicas AWS launches, what to call their group in a sentence."""
    if fleet.compute and fleet.compute.asg:
        return f"Auto Scaling group {fleet.compute.asg.name}"
    if fleet.compute and fleet.compute.ecs_service:
        return f"ECS service {fleet.compute.ecs_service.service.rpartition('/')[2]}"
    return None
