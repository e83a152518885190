"""Naming a place in a fleet file, and rejecting a fleet because of what is there."""

from collections.abc import Iterable

# The path of keys and list indexes that leads to a value in a file.
Place = tuple[str | int, ...]


def field_name(place: Place) -> str:
    return "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in place).removeprefix(".")


class RejectedError(ValueError):
    """Well-formed settings that conflict with each other, with the AWS account or with the fleet that is running."""

    def __init__(self, problems: Iterable[tuple[Place, str]]) -> None:
        self.problems = tuple(problems)
        super().__init__("\n".join(f"{field_name(place)}: {text}" for place, text in self.problems))
