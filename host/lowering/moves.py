"""Layers that only move values: the integers move, and their scales follow."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import Layer
from host.lowering import fixed, lower
from host.lowering.values import Array, Builder, HostFallback, Value

_IRREGULAR = HostFallback(
    "the accelerator moves values only by channel or in blocks of pixels",
    "use concat, split, space-to-depth, depth-to-space or upsampling on channels",
)


def concat(b: Builder, node: g.Concat, *values: Value) -> Value:
    if node.axis != 2:
        return irregular(b, node, *values)
    parts = [lower.linear(b, value) for value in values]
    ranges = np.concatenate([b.ranges[part.tensor] for part in parts], axis=1)
    if all(map(b.narrow, parts)) and np.ptp(ranges) > net.NARROW_SPAN:
        parts = [_from_zero(b, part) for part in parts]
    return Value.of(
        b.accelerate(net.Concat, [part.tensor for part in parts]),
        np.concatenate([part.scale for part in parts]),
        np.concatenate([part.offset for part in parts]),
        float32_exact=all(part.float32_exact for part in parts),
    )


def select(b: Builder, node: g.Select, value: Value) -> Value:
    value = lower.linear(b, value)
    return _follow(value, b.accelerate(net.Select, [value.tensor], node.channels), node.channels)


def space_to_depth(b: Builder, node: g.SpaceToDepth, value: Value) -> Value:
    value = lower.linear(b, value)
    channels = np.tile(np.arange(len(value.scale)), node.block[0] * node.block[1])
    return _follow(value, b.accelerate(net.SpaceToDepth, [value.tensor], node.block), channels)


def depth_to_space(b: Builder, node: g.DepthToSpace, value: Value) -> Value:
    value = lower.linear(b, value)
    channels = np.arange(len(value.scale) // (node.block[0] * node.block[1]))
    if not _repeats(value, len(channels)):
        value = fixed.rescale(b, value, uniform=True)
    return _follow(value, b.accelerate(net.DepthToSpace, [value.tensor], node.block), channels)


def upsample(b: Builder, node: g.Upsample, value: Value) -> Value:
    value = lower.linear(b, value)
    return value.moved_to(b.accelerate(net.Upsample, [value.tensor], node.factor))


def irregular(b: Builder, node: g.Node, *values: Value) -> Value:
    """On the host. Codes stay codes, so that the next layer can run on the accelerator."""
    if not all(lower.is_quantised(b, value) for value in values):
        raise _IRREGULAR
    first, *others = parts = [lower.linear(b, value) for value in values]
    alike = all(
        np.array_equal(part.scale, first.scale) and np.array_equal(part.offset, first.offset)
        for part in others
    )
    if not (alike and all(b.narrow(part) and _repeats(part, 1) for part in parts)):
        raise _IRREGULAR
    shape, tensors = b.analysis.graph.shapes[node.output], [part.tensor for part in parts]
    ends = np.concatenate([b.ranges[x] for x in tensors], axis=1)
    ranges = np.array([[ends.min()], [ends.max()]]).repeat(shape[2], axis=1)
    tensor = b.host(Layer, tensors, node, True, reason=_IRREGULAR, shape=shape, ranges=ranges)
    return _follow(first, tensor, np.zeros(shape[2], np.intp))


def _follow(value: Value, tensor: str, channels: Array) -> Value:
    return Value.of(
        tensor, value.scale[channels], value.offset[channels], float32_exact=value.float32_exact
    )


def _repeats(value: Value, period: int) -> bool:
    rows = np.stack([value.scale, value.offset]).reshape(2, -1, period)
    return bool((rows == rows[:, :1]).all())


def _from_zero(b: Builder, value: Value) -> Value:
    low = int(b.ranges[value.tensor].min())
    if low == 0:
        return value
    moved = value.moved_to(fixed.scale_by(b, [value.tensor], [1], -low))
    return replace(moved, offset=value.offset + low * value.scale)
