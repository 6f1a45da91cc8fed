"""Convolutions that a tool has lowered to patches and a matrix product, made whole again."""

from __future__ import annotations

import math

import numpy as np

from host.importers import layers, shaping
from host.importers.builder import Builder
from host.importers.layers import Window
from host.importers.problems import require
from host.importers.variable import Array, Value, Variable
from host.ir import graph as g


def extract(b: Builder, x: Value, window: Window, pad_value: float) -> Value:
    """Of NHWC: each window's values, in the order row, column, channel.

    A depthwise convolution copies them, but `dense` nearly always makes it needless.
    """
    require(x.ndim == 4, f"its input {x.shape} is not a map")
    taps, channels = math.prod(window.size), x.shape[3]
    b.budget.spend((channels, taps, taps))
    copies = np.tile(np.eye(taps, dtype=np.float32), (channels, 1)).reshape(-1, *window.size, 1)
    y = layers.conv(b, x, copies, None, window, groups=channels, pad_value=pad_value, macs=0)
    pixels = y.shape[:3]
    view = shaping.regroup(b, y, (*pixels, channels, taps), (0, 1, 2, 4, 3), y.shape)
    b.patches[y.tensor] = layers.variable(view)
    return view


def dense(b: Builder, x: Value, weights: Array) -> Variable:
    """As `layers.dense`, but on patches it is a convolution of the map that they came from."""
    x = layers.variable(x)
    copying, view = b.makers[x.tensor], b.patches.get(x.tensor)
    if view is None or not x.arranged_like(view) or weights.shape[1:] != x.shape[3:]:
        return layers.dense(b, x, weights)
    assert isinstance(copying, g.Conv)
    (source,), size = copying.inputs, copying.weights.shape[1:3]
    kernel, groups = _grouped(weights.reshape(len(weights), *size, -1))
    return layers.conv(
        b,
        b.from_map(source, (1, *b.shapes[source]), 3),
        kernel,
        None,
        Window(size, copying.stride, copying.dilation, copying.padding),
        groups=groups,
        pad_value=copying.pad_value,
    )


def _grouped(kernel: Array) -> tuple[Array, int]:
    """Lowering fills a depthwise kernel out with zeros."""
    outputs, _, _, inputs = kernel.shape
    if outputs == inputs:
        diagonal = np.einsum("chwc->chw", kernel)[..., None]
        if np.count_nonzero(diagonal) == np.count_nonzero(kernel):
            return diagonal, inputs
    return kernel, 1
