"""What a chain of elementwise steps computes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.ir import evaluate
from host.ir import graph as g
from host.ir.host_ops import DISCRETE

Array = NDArray[Any]
Steps = tuple[g.Elementwise, ...]


def arithmetic(operator: str, constant: Array | float) -> g.Arithmetic:
    """A step of folding's own. `constant` is a number, one for each channel, or a map."""
    constant = np.asarray(constant, np.float64)
    constant = constant.reshape((1,) * (3 - constant.ndim) + constant.shape)
    return g.Arithmetic("", (), "", operator, constant)


def as_affine(step: g.Elementwise) -> tuple[Array, Array] | None:
    """(a, b) in float64, if the step is a * x + b with the same a and b at every pixel."""
    if not step.per_channel:
        return None
    if isinstance(step, g.BatchNorm):
        with np.errstate(all="ignore"):
            factor = _flat(step.gamma) / np.sqrt(_flat(step.variance) + step.epsilon)
        return factor, _flat(step.beta) - _flat(step.mean) * factor
    if isinstance(step, g.Arithmetic) and step.operator in ("add", "mul", "div"):
        constant = _flat(step.constant)
        if step.operator == "add":
            return np.ones(1), constant
        return constant if step.operator == "mul" else 1 / constant, np.zeros(1)
    return None


def as_clamp(step: g.Elementwise) -> tuple[Array, Array] | None:
    """(low, high), if the step holds each channel between two bounds."""
    infinity = np.full(1, np.inf)
    if isinstance(step, g.Clip):
        return _flat(np.float32(step.low)), _flat(np.float32(step.high))
    if isinstance(step, g.Arithmetic) and step.operator in ("max", "min") and step.per_channel:
        bound = _flat(step.constant)
        return (bound, infinity) if step.operator == "max" else (-infinity, bound)
    return None


def as_leak(step: g.Elementwise) -> Array | None:
    """The slope below zero, if the step leaves the values above zero alone."""
    if isinstance(step, g.LeakyRelu) and step.per_channel:
        return _flat(step.slope)
    return -np.ones(1) if isinstance(step, g.Function) and step.function == "abs" else None


def split_at_quantiser(steps: Steps) -> tuple[Steps, Steps]:
    """(head, tail), where the head gives the codes of the last quantiser, or is empty.

    A later clamp that falls on whole codes, such as a ReLU, moves into the head.
    """
    end = max((i + 1 for i, step in enumerate(steps) if isinstance(step, DISCRETE)), default=0)
    if end == 0:
        return (), steps
    head, tail = list(steps[:end]), []
    scale, offset = np.ones(1), np.zeros(1)
    for i in range(end, len(steps)):
        affine, clamp = as_affine(steps[i]), as_clamp(steps[i])
        if affine is not None:
            scale, offset = scale * affine[0], offset * affine[0] + affine[1]
            tail.append(steps[i])
            continue
        if clamp is not None and (scale != 0).all():
            low, high = np.sort(np.broadcast_arrays(*((c - offset) / scale for c in clamp)), axis=0)
            if all(np.allclose(code, np.rint(code), rtol=2e-7, atol=0) for code in (low, high)):
                head += [arithmetic("max", np.rint(low)), arithmetic("min", np.rint(high))]
                continue
        return tuple(head), (*tail, *steps[i:])
    return tuple(head), tuple(tail)


def leading_affine(steps: Steps) -> tuple[Array, Array]:
    """(a, b) of the affine steps that start the chain."""
    scale, offset = np.ones(1), np.zeros(1)
    for affine in map(as_affine, steps):
        if affine is None:
            break
        scale, offset = scale * affine[0], offset * affine[0] + affine[1]
    return scale, offset


def reach(steps: Sequence[g.Elementwise]) -> tuple[float, float]:
    """The least and greatest result, for any input."""
    anything = np.array([-np.inf, np.inf], np.float32).reshape(2, 1, 1, 1)
    ends = anything
    for step in steps:
        ends = evaluate.apply(step, ends)
        if not step.monotonic or np.isnan(ends).any():
            ends = anything
    return float(ends.min()), float(ends.max())


def _flat(constant: Any) -> Array:
    return np.asarray(constant, np.float64).ravel()
