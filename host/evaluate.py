"""The meaning of `host.graph`, in NumPy. It also runs the layers that stay on the host.

In float32, every node rounds as the source frameworks do, after each operation. Arrays carry the
samples on their first axis.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import singledispatch
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided
from numpy.typing import DTypeLike, NDArray

from host import graph as g
from host.network import Pair, Sides

Array = NDArray[Any]

_PATCH_VALUES = 1 << 21
"""The most values that a convolution unrolls at a time, unless one output line needs more."""


def apply(node: g.Node, *inputs: Array, dtype: DTypeLike = np.float32) -> Array:
    """One node, computed in `dtype`. An `Elementwise` takes any array that ends in (H, W, C)."""
    with np.errstate(all="ignore"):
        return _compute(node, *(np.asarray(x, dtype) for x in inputs))


def run(
    graph: g.Graph, x: Array, *, dtype: DTypeLike = np.float32, keep: bool = False
) -> dict[str, Array]:
    """The output by its name, or with `keep` every tensor."""
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    values = {graph.input: x}
    for node in graph.nodes:
        values[node.output] = apply(node, *(values[name] for name in node.inputs), dtype=dtype)
        if not keep:
            for name in {name for name in node.inputs if last_reader[name] is node}:
                del values[name]
    return values


def _half_up(x: Array) -> Array:
    # Adding a half first would round 0.49999997 up.
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) >= 0.5)


def _half_down(x: Array) -> Array:
    whole = np.trunc(x)
    return whole + np.sign(x) * (np.abs(x - whole) > 0.5)


ROUNDINGS = {
    "half_even": np.rint,
    "half_up": _half_up,
    "half_down": _half_down,
    "up": lambda x: np.sign(x) * np.ceil(np.abs(x)),
    "down": np.trunc,
    "ceil": np.ceil,
    "floor": np.floor,
}
OPERATORS = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "max": np.maximum,
    "min": np.minimum,
}
FUNCTIONS = {
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "exp": np.exp,
    "abs": np.abs,
    "sqrt": np.sqrt,
    "log": np.log,
    "reciprocal": np.reciprocal,
}


@singledispatch
def _compute(node: g.Node, *inputs: Array) -> Array:
    raise TypeError(f"{type(node).__name__} has no meaning")


@_compute.register(g.Layout)
def _layout(node: g.Layout, x: Array) -> Array:
    y = x.reshape(len(x), *node.split).transpose(0, *(axis + 1 for axis in node.axes))
    y = y.reshape(len(x), *node.shape)
    return y if node.dtype == "float32" else y.astype(node.dtype)


@_compute.register(g.Arithmetic)
def _arithmetic(node: g.Arithmetic, x: Array) -> Array:
    return OPERATORS[node.operator](x, node.constant.astype(x.dtype))


@_compute.register(g.BatchNorm)
def _batch_norm(node: g.BatchNorm, x: Array) -> Array:
    gamma, beta, mean, variance = (
        value.astype(x.dtype) for value in (node.gamma, node.beta, node.mean, node.variance)
    )
    # One multiply and one add, as ONNX Runtime computes it.
    scale = 1 / np.sqrt(variance + x.dtype.type(node.epsilon)) * gamma
    return x * scale + (beta - mean * scale)


@_compute.register(g.Clip)
def _clip(node: g.Clip, x: Array) -> Array:
    return np.clip(x, x.dtype.type(node.low), x.dtype.type(node.high))


@_compute.register(g.Round)
def _round(node: g.Round, x: Array) -> Array:
    return ROUNDINGS[node.mode](x)


@_compute.register(g.Sign)
def _sign(node: g.Sign, x: Array) -> Array:
    return np.where(x == 0, x.dtype.type(node.at_zero), np.sign(x))


@_compute.register(g.MultiThreshold)
def _multi_threshold(node: g.MultiThreshold, x: Array) -> Array:
    rows = node.thresholds[0, 0].astype(x.dtype)
    if len(rows) == 1:
        return np.searchsorted(rows[0], x, side="right").astype(x.dtype)
    x = np.broadcast_to(x, (*x.shape[:-1], len(rows)))
    counts = [np.searchsorted(row, x[..., c], side="right") for c, row in enumerate(rows)]
    return np.stack(counts, axis=-1).astype(x.dtype)


@_compute.register(g.LeakyRelu)
def _leaky_relu(node: g.LeakyRelu, x: Array) -> Array:
    return np.where(x < 0, x * node.slope.astype(x.dtype), x)


@_compute.register(g.Function)
def _function(node: g.Function, x: Array) -> Array:
    return FUNCTIONS[node.function](x)


@_compute.register(g.Combine)
def _combine(node: g.Combine, a: Array, b: Array) -> Array:
    return OPERATORS[node.operator](a, b)


def _padded(x: Array, padding: Sides, value: float) -> Array:
    if not any(padding):
        return x
    return np.pad(x, ((0, 0), padding[:2], padding[2:], (0, 0)), constant_values=value)


def _windows(x: Array, kernel: Pair, stride: Pair, dilation: Pair = (1, 1)) -> Array:
    """A view (N, out H, out W, kernel H, kernel W, C)."""
    size = [(x.shape[1 + i] - (kernel[i] - 1) * dilation[i] - 1) // stride[i] + 1 for i in (0, 1)]
    sample, line, pixel, channel = x.strides
    steps = (line * stride[0], pixel * stride[1], line * dilation[0], pixel * dilation[1])
    shape = (len(x), *size, *kernel, x.shape[3])
    return as_strided(x, shape, (sample, *steps, channel), writeable=False)


def _slabs(windows: Array) -> Iterator[tuple[slice, slice]]:
    """Covers the samples and output lines in pieces of about `_PATCH_VALUES`."""
    samples, height = windows.shape[:2]
    lines = max(1, _PATCH_VALUES // max(1, windows[:1, :1].size))
    count = max(1, lines // height)
    for sample in range(0, samples, count):
        for line in range(0, height, lines):
            yield slice(sample, sample + count), slice(line, line + lines)


@_compute.register(g.Conv)
def _conv(node: g.Conv, x: Array) -> Array:
    weights = node.weights.astype(x.dtype, copy=False)
    outputs, height, width, per_group = weights.shape
    x = _padded(x, node.padding, node.pad_value)
    windows = _windows(x, (height, width), node.stride, node.dilation)
    y = np.empty((*windows.shape[:3], outputs), x.dtype)
    matrices = weights.reshape(node.groups, outputs // node.groups, -1).transpose(0, 2, 1)
    for slab in _slabs(windows):
        part = windows[slab]
        grouped = np.moveaxis(part.reshape(*part.shape[:5], node.groups, per_group), 5, 0)
        sums = grouped.reshape(node.groups, -1, height * width * per_group) @ matrices
        y[slab] = sums.transpose(1, 0, 2).reshape(*part.shape[:3], outputs)
    return y if node.bias is None else y + node.bias.astype(x.dtype)


@_compute.register(g.Pool)
def _pool(node: g.Pool, x: Array) -> Array:
    def windows(x: Array, outside: float) -> Array:
        return _windows(_padded(x, node.padding, outside), node.window, node.stride)

    if node.mode == "max":
        return windows(x, -np.inf).max(axis=(3, 4))
    sums = windows(x, 0).sum(axis=(3, 4))
    if node.mode == "sum":
        return sums
    return sums / windows(np.ones_like(x[:1, :, :, :1]), node.count_padding).sum(axis=(3, 4))


@_compute.register(g.Concat)
def _concat(node: g.Concat, *inputs: Array) -> Array:
    return np.concatenate(inputs, axis=node.axis + 1)


@_compute.register(g.Select)
def _select(node: g.Select, x: Array) -> Array:
    return x[..., node.channels]


@_compute.register(g.SpaceToDepth)
def _space_to_depth(node: g.SpaceToDepth, x: Array) -> Array:
    blocks = _windows(x, node.block, node.block)
    return blocks.reshape(*blocks.shape[:3], node.block[0] * node.block[1] * x.shape[3])


@_compute.register(g.DepthToSpace)
def _depth_to_space(node: g.DepthToSpace, x: Array) -> Array:
    samples, height, width, depth = x.shape
    down, across = node.block
    channels = depth // (down * across)
    blocks = x.reshape(samples, height, width, down, across, channels)
    return blocks.swapaxes(2, 3).reshape(samples, height * down, width * across, channels)


@_compute.register(g.Upsample)
def _upsample(node: g.Upsample, x: Array) -> Array:
    return x.repeat(node.factor[0], axis=1).repeat(node.factor[1], axis=2)


@_compute.register(g.Pad)
def _pad(node: g.Pad, x: Array) -> Array:
    return _padded(x, node.padding, node.value)


@_compute.register(g.Gather)
def _gather(node: g.Gather, x: Array) -> Array:
    return x.reshape(len(x), x.shape[1] * x.shape[2] * x.shape[3])[:, node.indices]


@_compute.register(g.Softmax)
def _softmax(node: g.Softmax, x: Array) -> Array:
    shifted = x - x.max(axis=-1, keepdims=True)
    powers = np.exp(shifted)
    total = powers.sum(axis=-1, keepdims=True)
    return shifted - np.log(total) if node.log else powers / total


@_compute.register(g.TopK)
def _top_k(node: g.TopK, x: Array) -> Array:
    return np.argsort(-x, axis=-1, kind="stable")[..., : node.k].astype(x.dtype)
