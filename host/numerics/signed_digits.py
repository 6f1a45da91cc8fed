"""Whole numbers as sums and differences of powers of two, which the array multiplies by."""

from __future__ import annotations


def signed_digits(number: int) -> list[tuple[int, bool]]:
    """(exponent, whether it is subtracted) of the fewest powers of two that make the number."""
    digits, exponent = [], 0
    while number:
        if number & 1:
            subtracted = number & 3 == 3 and number > 3
            digits.append((exponent, subtracted))
            number += 1 if subtracted else -1
        number, exponent = number >> 1, exponent + 1
    return digits
