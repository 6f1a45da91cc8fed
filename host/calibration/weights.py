"""The integer weights of a convolution, given the scale of each channel of its input."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from host.calibration.statistics import Array
from host.ir import graph as g
from host.ir import network as net
from host.lowering.grids import QuantisedWeights
from host.target.limits import MAX_WEIGHT

_SAME_SCALE = 1e-6
_GAIN_TOLERANCE = 1e-3
_MAX_RUNS = 8
_ROUNDED_PLANES = 8
_ROWS_AT_ONCE = 1 << 20


class Weights(NamedTuple):
    """`values[o]` * `unit[o]` * `gains` stands for the float weights times their input's scale."""

    values: Array
    unit: Array
    gains: Array | None = None


def per_weight(node: g.Conv, per_channel: Array) -> Array:
    """Gives each weight the entry of the input channel that it reads."""
    by_group = per_channel.reshape(node.groups, 1, 1, -1)
    return by_group.repeat(len(node.weights) // node.groups, axis=0)


def planes(grid: QuantisedWeights) -> int:
    """The passes that the array makes over these weights."""
    odd = bool((grid.values % 2 == 1).all())
    return int(np.abs(grid.values).max()).bit_length() + (not odd)


def kept(node: g.Conv, grid: QuantisedWeights, scale: Array) -> Weights | None:
    """The model's own quantised weights, if the input's scales allow that."""
    sizes = per_weight(node, np.abs(scale))
    values = grid.values * per_weight(node, np.where(scale < 0, -1, 1).astype(grid.values.dtype))
    if np.allclose(sizes, sizes[..., :1], rtol=_SAME_SCALE, atol=0):
        return Weights(values, grid.scale * sizes[:, 0, 0, 0])
    if node.groups > 1 or not scale.all():
        return None
    found = _gains(np.abs(scale), most_digits=max(1.0, _ROUNDED_PLANES / planes(grid)))
    return None if found is None else Weights(values, grid.scale * found[1], found[0])


def rounded(node: g.Conv, scale: Array) -> Weights:
    """Eight bits. They are odd, which saves a pass, unless the layer is depthwise."""
    step = 1 if node.groups > 1 and node.weights.shape[3] == 1 else 2
    scales = per_weight(node, scale)
    values, unit = np.empty(node.weights.shape, np.int16), np.empty(len(node.weights))
    together = max(1, _ROWS_AT_ONCE // node.weights[0].size)
    for first in range(0, len(unit), together):
        some = slice(first, first + together)
        weights = node.weights[some] * scales[some]
        unit[some] = np.abs(weights).max(axis=(1, 2, 3)) / MAX_WEIGHT
        ideal = weights / np.where(unit[some] > 0, unit[some], 1)[:, None, None, None]
        values[some] = _balanced((ideal - 1) / step) * step + 1
    return Weights(values.clip(-MAX_WEIGHT, MAX_WEIGHT), unit)


def _balanced(ideal: Array) -> Array:
    """Rounds so that the errors over each channel's taps add up to a half at most.

    Neighbouring pixels are alike, so it is mostly that sum which reaches the output.
    """
    taps = ideal.reshape(len(ideal), -1, ideal.shape[3])
    nearest = np.rint(taps)
    if taps.shape[1] > 1:
        errors = taps - nearest
        owed = np.rint(errors.sum(axis=1, keepdims=True))
        ranks = np.argsort(-errors * np.sign(owed), axis=1).argsort(axis=1)
        nearest += np.sign(owed) * (ranks < np.abs(owed))
    return nearest.reshape(ideal.shape)


def _gains(sizes: Array, most_digits: float) -> tuple[Array, float] | None:
    """The whole factors with the fewest signed digits that are in the ratios of `sizes`."""
    starts = np.flatnonzero(np.abs(np.diff(sizes, prepend=0)) > _SAME_SCALE * sizes)
    if len(starts) > _MAX_RUNS:
        return None
    lengths, ratios = np.diff(starts, append=len(sizes)), sizes[starts] / sizes.min()
    ideal = np.arange(1, 1025)[:, None] * ratios
    gains = np.rint(ideal).astype(np.int64)
    fitting = (np.abs(gains / ideal - 1) <= _GAIN_TOLERANCE) & (gains <= net.MAX_GAIN)
    options = gains[fitting.all(axis=1)]
    # The bits in which 3n and n differ are as many as the non-zero signed digits of n.
    digits = ((3 * options ^ options)[..., None] >> np.arange(16) & 1).sum(axis=2)
    costs = digits @ lengths / len(sizes)
    if len(options) == 0 or costs.min() > most_digits:
        return None
    best = options[costs.argmin()].repeat(lengths)
    return best, float(np.mean(sizes / best))
