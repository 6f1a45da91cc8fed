"""Max, sum and mean pools."""

from __future__ import annotations

import math
from dataclasses import replace

import numpy as np

from host.ir import graph as g
from host.ir import network as net
from host.lowering import conv, fixed, lower, steps
from host.lowering.values import Builder, Term, Value
from host.target.limits import INT32

_SMALL_WINDOW = 4


def fold(b: Builder, node: g.Pool, value: Value) -> Value:
    if node.mode == "max":
        return _maximum(b, node, value)
    value = lower.linear(b, value)
    sizes = _sizes_inside(node, b.shape(value))
    full = node.window[0] * node.window[1]
    ragged = sizes != {full}
    if node.mode == "mean" and ragged and not node.count_padding:
        return _ragged_mean(b, node, value, sizes)

    if ragged and value.offset.any():
        value = fixed.rescale(b, value)
    if _largest(b, value) * full > INT32[1]:
        total = _long_sum(b, node, value)
    else:
        total = Value.of(_pool(b, node, value.tensor, "sum"), value.scale)
    total = total.affine(1, value.offset * full)
    # Dividing last keeps a mean that is a tie exactly on it.
    divide = (steps.arithmetic("div", full),) if node.mode == "mean" else ()
    return replace(b.exact(total), steps=divide)


def _pool(b: Builder, node: g.Pool, x: str, mode: str) -> str:
    return b.accelerate(net.Pool, [x], mode, node.window, node.stride, node.padding)


def _largest(b: Builder, value: Value) -> int:
    return int(np.abs(b.ranges[value.tensor]).max())


def _sizes_inside(node: g.Pool, shape: tuple[int, ...]) -> set[int]:
    """How many values the windows have inside the map."""

    def along(axis: int) -> set[int]:
        size, window = shape[axis], node.window[axis]
        before, after = node.padding[2 * axis : 2 * axis + 2]
        starts = range(-before, size + after - window + 1, node.stride[axis])
        return {min(start + window, size) - max(start, 0) for start in starts}

    return {down * across for down in along(0) for across in along(1)}


def _maximum(b: Builder, node: g.Pool, value: Value) -> Value:
    """The steps can wait until after the pool, once every channel rises with its tensor."""
    value = lower.quantised(b, value)
    if b.is_float(value) or not all(step.monotonic for step in value.steps):
        value = lower.linear(b, value)
    value = fixed.collapse(b, value)
    low, high = value.at(b.ranges[value.tensor])
    if (low > high).any():
        signs = np.where(low > high, -1, 1)
        flipped = Term(conv.negated(b, value.tensor, signs), value.scale * signs)
        value = replace(value, terms=(flipped,))
    return value.moved_to(_pool(b, node, value.tensor, "max"))


def _long_sum(b: Builder, node: g.Pool, value: Value) -> Value:
    """The sums of values so large that they would leave int32, without the offset."""
    value = fixed.refined(b, value)
    x, gain = value.tensor, 1.0
    if any(node.padding):
        shift = (math.prod(node.window) - 1).bit_length()
        x = _pool(b, node, fixed.scale_by(b, [x], [1], shifts=(shift,)), "sum")
        return Value.of(x, value.scale * 2.0**shift)
    # Every term of a mean rounds down, so a large window goes by lines and then by columns.
    (height, width), (down, across) = node.window, node.stride
    passes = [(node.window, node.stride)]
    if min(height, width) > _SMALL_WINDOW:
        passes = [((1, width), (1, across)), ((height, 1), (down, 1))]
    for window, stride in passes:
        x = _pool(b, replace(node, window=window, stride=stride), x, "mean")
        gain *= (1 << net.MEAN_SHIFT) / ((1 << net.MEAN_SHIFT) // math.prod(window))
    return Value.of(x, value.scale * gain)


def _ragged_mean(b: Builder, node: g.Pool, value: Value, sizes: set[int]) -> Value:
    """A mean whose divisor changes at the border.

    The accelerator's mean falls a little short. On small integers that can be rounded away: they
    are made multiples of every divisor, and given guard bits that hold the error.
    """
    multiple, most = math.lcm(*sizes), max(sizes)
    guard = (4 * most).bit_length()
    if (_largest(b, value) + 1) * multiple * most >= 1 << net.MEAN_SHIFT - 3:
        value = fixed.refined(b, value)
        return value.moved_to(_pool(b, node, value.tensor, "mean"))
    x = fixed.scale_by(b, [value.tensor], [multiple << guard], 1 << guard - 1)
    x = fixed.scale_by(b, [_pool(b, node, x, "mean")], [1], shifts=(guard,))
    total = b.exact(Value.of(x, value.scale, value.offset * multiple))
    return replace(total, steps=(steps.arithmetic("div", multiple),))
