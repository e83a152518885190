"""Arithmetic on numbers as they were written."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache


@lru_cache(maxsize=256)
def exact(value: float) -> Fraction:
    """The value to 12 digits, which drops binary noise: ten readings of 9.9 are 99, not 99.00000000000001."""
    return Fraction(Decimal(f"{value:.12g}"))
