"""Joins inputs of a few different scales in one `Conv`, by a whole factor for each scale."""

from __future__ import annotations

import numpy as np

from host.lowering.grids import WEIGHT_TOLERANCE
from host.lowering.values import Array
from host.numerics.signed_digits import signed_digits


def whole_multiples(
    scale: Array, largest_gain: int, tolerance: float = WEIGHT_TOLERANCE
) -> tuple[Array, float] | None:
    """(a gain for each channel, their unit), within a relative `tolerance` of `scale`.

    Of all that are so near, it gives those that take the array the fewest steps.
    """
    sizes, kind, counts = np.unique(scale, return_inverse=True, return_counts=True)
    if sizes[0] <= 0:
        return None
    exact = np.arange(1, largest_gain + 1)[:, None] * (sizes / sizes[-1])
    gains = np.maximum(np.rint(exact), 1)
    # The unit can lie midway between those that the scales ask for.
    units = sizes / gains
    near = np.ptp(units, axis=1) <= 2 * tolerance * units.min(axis=1)
    if not near.any():
        return None

    def steps(row: int) -> int:
        return sum(len(signed_digits(int(gain))) * n for gain, n in zip(gains[row], counts))

    best = min(np.flatnonzero(near).tolist(), key=steps)
    return gains[best, kind].astype(np.int64), float(units[best].min() + units[best].max()) / 2
