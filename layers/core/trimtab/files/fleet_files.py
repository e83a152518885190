"""Several fleet files that are checked together, so that the problems of all are reported at once."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

from trimtab.files.fleet_file import FleetFileError, locate, parse_fleet
from trimtab.model.config.fleet import Fleet
from trimtab.model.config.rejection import RejectedError

Given = TypeVar("Given")
Made = TypeVar("Made")


class FleetFile(NamedTuple):
    source: str
    text: str
    fleet: Fleet

    @classmethod
    def of(cls, text: str, source: str) -> "FleetFile":
        return cls(source, text, parse_fleet(text, source))

    @contextmanager
    def located(self) -> Iterator[None]:
        """A rejection within the block is reported against this file's lines."""
        try:
            yield
        except RejectedError as error:
            raise locate(self.text, self.source, error.problems) from error


class FleetFilesError(ValueError):
    def __init__(self, errors: Sequence[FleetFileError]) -> None:
        count, lines = sum(len(error.problems) for error in errors), "\n".join(map(str, errors))
        super().__init__(f"{count} problems\n{lines}" if count > 1 else lines)


def for_each(items: Iterable[Given], step: Callable[[Given], Made]) -> list[Made]:
    """Run `step` on every item, even after one has failed. Raises FleetFilesError if any did."""
    made, errors = [], []
    for item in items:
        try:
            made.append(step(item))
        except FleetFileError as error:
            errors.append(error)
    if errors:
        raise FleetFilesError(errors)
    return made
