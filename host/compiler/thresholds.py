"""Rewrites a threshold operation in the terms of the hardware's comparators."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.ir import network as net
from host.target.layout import TensorLayout
from hw import isa

_FAR = 1 << 40


@dataclass(frozen=True, eq=False)
class ThresholdTable:
    """A stored code counts the entries of `table[c]` that x reaches, or -x where `falling[c]`."""

    table: NDArray[Any]
    falling: NDArray[Any]

    @classmethod
    def of(cls, op: net.Threshold | None, output: TensorLayout) -> ThresholdTable:
        """With no operation, the staircase that stores a value as its own code."""
        channels, steps = output.shape[2], 4**output.digits - 1
        if op is None:
            row = output.offset + np.arange(1, steps + 1, dtype=np.int64)
            return cls(np.tile(row, (channels, 1)), np.zeros(channels, np.bool_))
        table = np.clip(op.table, -_FAR, _FAR)
        table = np.where(op.falling[:, None], -table[:, ::-1], table)
        always, never = (np.full((channels, 1), end, np.int64) for end in (-_FAR, _FAR))
        entries = np.arange(1, steps + 1, dtype=np.int64) + output.offset - op.base
        padded = np.concatenate([always, table, never], axis=1)
        return cls(padded[:, np.clip(entries, 0, table.shape[1] + 1)], op.falling)

    def flipped(self) -> NDArray[Any]:
        """The table for x itself, where a falling channel's code is then counted from the top."""
        return np.where(self.falling[:, None], 1 - self.table[:, ::-1], self.table)


def distances(
    table: NDArray[Any], negate: NDArray[Any], bounds: tuple[int, int], scale: int
) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]] | None:
    """(centre, below, above) of `isa.Channel`, for sums times `scale`; None if they do not fit."""
    low = np.where(negate, np.int64(-bounds[1]), np.int64(bounds[0]))
    beyond = low + (bounds[1] - bounds[0] + 1)
    first, centre, last = np.clip(table.T, low, beyond)
    below = np.where(first == low, -1, (centre - first) * scale)
    above = np.where(last == beyond, -1, (last - centre) * scale)
    too_wide = (bounds[1] - bounds[0] + 1) * scale >= 1 << isa.SUM_BITS - 1
    if too_wide or max(below.max(), above.max()) >= isa.NEVER:
        return None
    return centre * scale, below & isa.NEVER, above & isa.NEVER
