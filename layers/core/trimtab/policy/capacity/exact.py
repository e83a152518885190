"""Exact arithmetic on floats, treating them as the decimal numbers that were written."""

from decimal import Decimal
from fractions import Fraction
from functools import lru_cache


@lru_cache(maxsize=256)
def exact(value: float) -> Fraction:
    """The value to 12 significant digits, as a fraction.

    This drops binary rounding error: ten readings of 9.9 add up to 99, not 99.00000000000001.
    """
    return Fraction(Decimal(f"{value:.12g}"))
