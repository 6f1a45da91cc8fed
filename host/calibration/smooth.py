"""Stands a few bends in for a smooth function, such as a sigmoid or a SiLU."""

from __future__ import annotations

import numpy as np

from host.calibration.statistics import Array
from host.ir import evaluate
from host.ir import graph as g
from host.lowering.values import HostFallback

_POINTS = 2049
_PIECES = (3, 5, 7, 9, 11, 13)
"""A pass makes two bends."""
_TOLERANCE = 1 / 512
"""Of the function's range: half a step of an 8-bit result."""
_LEAST_SLOPE = 1e-3
"""Of the steepest. A flat piece would leave later bends nothing to work on."""


def bends(step: g.Function, low: float, high: float) -> list[tuple[float, float, float, float]]:
    """The knee, level and two slopes of each bend, to be applied in turn.

    All but the last stretch the input, so that each piece gets the size of its slope. The last
    folds it over where the function turns.
    """
    margin = max(high - low, 1e-3) / 8
    x = np.linspace(low - margin, high + margin, _POINTS)
    y = evaluate.apply(step, x, dtype=np.float64)
    if not np.isfinite(y).all():
        raise HostFallback(f"its {step.function} has no value for some of its inputs")
    turn = _turn(step, y)
    for pieces in _PIECES:
        knots = _knots(x, y, pieces, turn)
        levels = _levels(x, y, knots)
        if np.abs(np.interp(x, knots, levels) - y).max() <= _TOLERANCE * np.ptp(y):
            break
    else:
        if np.abs(np.interp(x, knots, levels) - y).max() > 4 * _TOLERANCE * np.ptp(y):
            raise HostFallback(f"its {step.function} curves too much for a few straight pieces")

    sizes = np.abs(np.diff(levels) / np.diff(knots))
    sizes = np.maximum(sizes, _LEAST_SLOPE * sizes.max() or 1e-12)
    fold = int(np.abs(knots[1:-1] - x[turn]).argmin()) + 1 if turn else 0
    slope, height, result = 1.0, knots[0], []
    for index in range(1, len(sizes)):
        height += slope * (knots[index] - knots[index - 1])
        if index == fold:
            last = (height, sizes[index - 1] / slope, sizes[index] / slope)
        else:
            ratio = sizes[index] / sizes[index - 1]
            result.append((height, height, 1.0, ratio))
            slope *= ratio
    if not fold:
        rise = sizes[0] * np.sign(y[-1] - y[0])
        return [*result[:-1], _ending(result[-1], levels[-2], rise)]
    knee, before, after = last
    side = np.sign(y[0] - y[turn])
    return [*result, (knee, levels[fold], -side * before, side * after)]


def _ending(
    bend: tuple[float, float, float, float], level: float, factor: float
) -> tuple[float, float, float, float]:
    knee, _, below, above = bend
    return knee, level, below * factor, above * factor


def _turn(step: g.Function, y: Array) -> int:
    """The index at which the function changes direction, or 0."""
    changes = np.diff(y)
    moving = np.flatnonzero(np.abs(changes) > 1e-9 * np.abs(changes).max())
    turns = moving[1:][np.diff(np.sign(changes[moving])) != 0]
    if len(turns) > 1:
        raise HostFallback(f"its {step.function} rises and falls more than once")
    return int(turns[0]) if len(turns) else 0


def _knots(x: Array, y: Array, pieces: int, turn: int) -> Array:
    """A piece's error goes with its length squared times the curvature, so share that evenly."""
    density = np.sqrt(np.abs(np.diff(y, 2)))
    density += density.mean() / 100 + 1e-30
    total = np.concatenate([[0], np.cumsum(np.append(density, density[-1]))])
    if not turn:
        return np.interp(np.linspace(0, total[-1], pieces + 1), total, x)
    before = int(np.clip(round(pieces * total[turn] / total[-1]), 1, pieces - 1))
    left = np.linspace(0, total[turn], before, endpoint=False)
    right = np.linspace(total[turn], total[-1], pieces - before + 1)
    return np.interp(np.concatenate([left, right]), total, x)


def _levels(x: Array, y: Array, knots: Array) -> Array:
    """The values at the knots, by least squares."""
    hats = np.stack([np.interp(x, knots, row) for row in np.eye(len(knots))], axis=1)
    return np.linalg.lstsq(hats, y, rcond=None)[0]
