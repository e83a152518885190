"""Kept for programs written against the first release. New code uses `dataclass` itself."""

from dataclasses import dataclass
from typing import TypeVar

T = TypeVar("T")


def frozen(cls: type[T]) -> type[T]:
    return dataclass(cls, frozen=True, slots=True)
