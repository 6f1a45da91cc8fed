"""What a model file may ask of us. Each limit is checked before the memory or time is spent."""

from __future__ import annotations

import math
import time

from host.errors import XnoriteError
from host.ir.graph import RANK, TENSOR_VALUES, Shape

FILE_BYTES = 512 << 20
GZIP_RATIO = 200
GZIP_FREE_BYTES = 8 << 20
"""A packed file may grow to this size, whatever its ratio."""
OPERATORS = 20_000
CONNECTIONS = 100_000
AXIS_VALUES = 1 << 24
LAYER_OPERATIONS = 1 << 42
FOLDED_VALUES = 1 << 25
FOLDED_VALUES_PER_BYTE = 24
"""One byte of a file can hold eight weights, which are copied while they are arranged."""
SECONDS = 10
SECONDS_PER_MEGABYTE = 1
"""Of processor time. A backstop for work that the other limits miss."""


class TooLarge(XnoriteError):
    """Ends the import at once."""


def check_shape(shape: Shape) -> None:
    if len(shape) > RANK:
        raise TooLarge(f"a tensor has {len(shape)} axes; the limit is {RANK}")
    if min(shape, default=0) < 0:
        raise ValueError(f"a tensor has the shape {shape}")
    if max(shape, default=0) > AXIS_VALUES or math.prod(filter(None, shape)) > TENSOR_VALUES:
        raise TooLarge(
            f"a tensor of shape {shape} is too large; the limit is {TENSOR_VALUES:,} values, "
            f"and {AXIS_VALUES:,} along one axis"
        )


def check_count(count: int, limit: int, what: str) -> None:
    if count > limit:
        raise TooLarge(f"{count:,} {what} are too many; the limit is {limit:,}")


class Deadline:
    def __init__(self, file_bytes: int) -> None:
        self._seconds = SECONDS + SECONDS_PER_MEGABYTE * (file_bytes >> 20)
        self._end = time.thread_time() + self._seconds

    def check(self) -> None:
        if time.thread_time() > self._end:
            raise TooLarge(
                f"reading it takes over {self._seconds} seconds, the limit for a file of this size"
            )


class Budget:
    """The values that may be computed while constants and rearrangements are folded."""

    def __init__(self, file_bytes: int) -> None:
        self._limit = FOLDED_VALUES + FOLDED_VALUES_PER_BYTE * file_bytes
        self._spent = 0

    def spend(self, shape: Shape) -> None:
        check_shape(shape)
        self._spent += math.prod(shape)
        if self._spent > self._limit:
            raise TooLarge(
                f"its constants and rearrangements grow past {self._limit:,} values, "
                "the limit for a file of this size"
            )
