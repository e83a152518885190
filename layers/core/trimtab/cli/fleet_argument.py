"""Fleets as arguments: a file, or a name."""

import os
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from trimtab.cli.output import BadInput
from trimtab.files.document import UnreadableError, read_document
from trimtab.files.fleet_file import FleetFileError, read_text
from trimtab.files.fleet_files import FleetFile, FleetFilesError, for_each
from trimtab.model.config.fleet import NAME_PATTERN, Fleet

SUFFIXES = (".yaml", ".yml", ".json")


@contextmanager
def fleet_file(path: str) -> Iterator[Fleet]:
    """The fleet in a file. A rejection within the block is reported against that file's lines."""
    with file_errors():
        file = FleetFile.of(read_text(path), path)
        with file.located():
            yield file.fleet


@contextmanager
def file_errors() -> Iterator[None]:
    try:
        yield
    except FleetFileError as error:
        raise BadInput(str(FleetFilesError([error]))) from error
    except FleetFilesError as error:
        raise BadInput(str(error)) from error


def read_fleet_files(arguments: Sequence[str]) -> list[FleetFile]:
    """Each argument is a file, a folder of files, or `-` for standard input. One that is named twice is read once."""

    def read(path: str) -> FleetFile:
        source, opened = ("<stdin>", sys.stdin.buffer) if path == "-" else (path, None)
        return FleetFile.of(read_text(source, opened), source)

    paths = {os.path.realpath(path): path for argument in arguments for path in _files_in(argument)}
    with file_errors():
        return for_each(paths.values(), read)


def _files_in(argument: str) -> list[str]:
    if argument == "-" or not os.path.isdir(argument):  # noqa: PTH112, since Path would take "" for this folder
        return [argument]
    named = (path for path in sorted(Path(argument).glob("[!.]*")) if path.suffix.lower() in SUFFIXES)
    if not (found := [str(path) for path in named if not path.is_dir()]):
        raise BadInput(
            f"{argument} holds no file that ends in {', '.join(SUFFIXES)}; subfolders are not read"
        )
    return found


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
