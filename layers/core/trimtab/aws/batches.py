"""AWS caps how many IDs one call may name."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeVar

from botocore.exceptions import ClientError

T = TypeVar("T")


def batches(items: Iterable[T], size: int) -> list[list[T]]:
    everything = list(items)
    return [everything[start : start + size] for start in range(0, len(everything), size)]


def named(ids: Sequence[str]) -> str:
    return ids[0] if len(ids) == 1 else f"{len(ids)} machines"


def in_halves(
    call: Callable[[Sequence[T]], object],
    items: Sequence[T],
    is_one_items_fault: Callable[[ClientError], bool],
    most: int = 100,
) -> list[tuple[T, ClientError]]:
    """Return the bad items. One fails its whole call, so a rejected batch is halved until they stand alone."""
    if len(items) <= most:
        try:
            if items:
                call(items)
        except ClientError as error:
            if not is_one_items_fault(error):
                raise
            if len(items) == 1:
                return [(items[0], error)]
        else:
            return []
    halves = items[: len(items) // 2], items[len(items) // 2 :]
    return [each for half in halves for each in in_halves(call, half, is_one_items_fault, most)]
