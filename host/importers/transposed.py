"""A transposed convolution, as an ordinary one and a depth-to-space.

With a stride s, output s * q + r takes from input q - d the tap s * d + r + padding. So each of the
phases r is a small convolution, and they lie side by side in the channels.
"""

from __future__ import annotations

import math

import numpy as np

from host.importers import elementwise, layers, shaping
from host.importers.builder import Builder
from host.importers.layers import Window
from host.importers.problems import Unsupported, require
from host.importers.variable import Array, Value, constant
from host.numerics.geometry import Pair


def conv(
    b: Builder, x: Value, weights: Array, bias: Value | None, window: Window, size: Pair
) -> Value:
    """Of NHWC, with OHWI weights, to a map of `size`. Only the top and left padding matter."""
    if window.dilation != (1, 1):
        raise Unsupported("a dilated transposed convolution is not supported")
    require(x.ndim == 4 and min(size) > 0, f"it cannot take {x.shape} to a map of {size}")
    (rows, above, below), (columns, left, right) = (
        _taps(b, window, axis, x.shape[1 + axis], size[axis]) for axis in (0, 1)
    )
    outputs, _, _, inputs = weights.shape
    b.budget.spend((rows.size, columns.size, outputs, inputs))
    with_zero_tap = np.pad(weights, ((0, 0), (0, 1), (0, 1), (0, 0)))
    phases = with_zero_tap[:, rows][:, :, :, columns].transpose(1, 3, 0, 2, 4, 5)
    kernel = phases.reshape(-1, *phases.shape[3:])
    small = Window(kernel.shape[1:3], padding=(above, below, left, right))
    y = layers.conv(b, x, kernel, None, small, macs=math.prod(x.shape[1:3]) * weights.size)
    (_, height, width, _), (down, across) = y.shape, window.stride
    blocks, shape = (1, height, width, down, across, -1), (1, height * down, width * across, -1)
    z = shaping.regroup(b, y, blocks, (0, 1, 3, 2, 4, 5), shape)
    if bias is not None:
        z = elementwise.binary(b, "add", z, constant(bias, "bias"))
    return shaping.take(b, shaping.take(b, z, range(size[0]), 1), range(size[1]), 2)


def _taps(
    b: Builder, window: Window, axis: int, inputs: int, outputs: int
) -> tuple[Array, int, int]:
    """Each phase's taps, -1 where it has none, and the padding before and after the input."""
    length, stride, padding = window.size[axis], window.stride[axis], window.padding[2 * axis]
    furthest, nearest = (
        max((length - 1 - padding) // stride, 0),
        -((padding + stride - 1) // stride),
    )
    b.budget.spend((stride, furthest - nearest + 1))
    taps = np.arange(stride)[:, None] + padding + stride * np.arange(furthest, nearest - 1, -1)
    after = max(-(-outputs // stride) - inputs - nearest, 0)
    return np.where((taps >= 0) & (taps < length), taps, -1), furthest, after
