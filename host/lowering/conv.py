"""Convolutions and dense layers with quantised weights.

Most become one `Conv`. Where one will not do, the layer is linear in its input and in its padding
value, so it becomes a weighted sum of several:

- one for each byte of an input wider than 8 bits;
- one for each class of input channels that differ in scale, or in the code that padding has;
- two for a padding code that lies between two integers.
"""

from __future__ import annotations

import functools
from dataclasses import replace

import numpy as np

from host.ir import bounds
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import AddChannel
from host.lowering import fixed, grids, lower, steps
from host.lowering.grids import QuantisedWeights
from host.lowering.values import Array, Builder, HostFallback, Value
from host.target.limits import INT32
from hw import isa

_MAX_CLASSES = 4
"""Beyond this, the four bytes of a common fixed-point form are cheaper."""
_BYTE = 8
_FIXED_POINT_SPAN = 1 << 22
_MAX_LOOSENESS = 1 << 13
_LOOSE = HostFallback(
    "after several layers with no quantiser, the host restores the precision of fixed point",
    "quantise the activations",
)


def fold(b: Builder, node: g.Conv, value: Value) -> Value:
    grid = b.analysis.grids[node]
    if grid is None:
        raise HostFallback("its weights are float", "quantise the weights to 8 bits or fewer")
    if node.inputs[0] in b.analysis.raw and not lower.is_quantised(b, value):
        pixels = "" if b.analysis.pixels else "give the input as pixels (uint8), or "
        raise HostFallback("its input is float", f"{pixels}put a quantiser in front of it")
    value = lower.linear(b, value)
    if node.groups > 1 and not b.narrow(value) and node.output not in b.analysis.wanted:
        raise HostFallback(
            "it is a grouped layer on float values, and the host takes its result",
            "put a quantiser in front of it",
        )
    if _too_loose(b, node, value):
        value = lower.through_host(b, value, _LOOSE)
    result = _convolve(b, node, grid, value)
    if node.bias is None:
        return result
    return replace(result, steps=(steps.arithmetic("add", node.bias),))


def _too_loose(b: Builder, node: g.Conv, value: Value) -> bool:
    """Whether the layer's result would keep too few bits in fixed point.

    With no quantiser to reset them, static bounds outgrow real values by about the square root of
    the fan-in at every layer.
    """
    if b.on_host(value) or np.ptp(b.ranges[value.tensor]) < _FIXED_POINT_SPAN:
        return False
    bound = np.abs(fixed.extremes(b, value)).max() * np.sqrt(node.weights[0].size)
    return bool(0 < b.analysis.peak(node.inputs[0]) < bound / _MAX_LOOSENESS)


def negated(b: Builder, x: str, signs: Array) -> str:
    """`x` times -1 or +1 for each channel, which is free if a `Conv` makes it."""
    op = b.producers[x]
    if not isinstance(op, net.Conv):
        return fixed.scale_by(b, [x], signs)
    weights = (op.weights * signs[:, None, None, None]).astype(op.weights.dtype)
    return _conv(b, b.conv_nodes[x], op.inputs[0], weights, op.pad_value)


def _convolve(b: Builder, node: g.Conv, grid: QuantisedWeights, value: Value) -> Value:
    """The layer without its bias, on a value with no steps."""
    parts = _marked(b, node, grid, value) or _classes(b, node, grid, value)
    parts = parts or _bytes(b, node, grid, value)
    total = functools.reduce(functools.partial(fixed.add, b, name=node.name), parts)
    return b.exact(total) if len(total.terms) == 1 else total


def _conv(b: Builder, node: g.Conv, x: str, weights: Array, pad: int) -> str:
    geometry = (node.stride, node.dilation, node.padding, int(pad), node.groups)
    sums = b.accelerate(net.Conv, [x], weights, 0, *geometry, name=node.name)
    b.conv_nodes[sums] = node
    return sums


def _per_weight(node: g.Conv, per_channel: Array) -> Array:
    """Gives each weight the entry of the input channel that it reads."""
    by_group = per_channel.reshape(node.groups, 1, 1, -1)
    return by_group.repeat(len(node.weights) // node.groups, axis=0)


def _constant(node: g.Conv, grid: QuantisedWeights, per_channel: Array) -> Array:
    """The layer's result where its input is `per_channel` everywhere."""
    summed = grid.values.sum(axis=(1, 2), keepdims=True, dtype=np.int64)
    return grid.scale * (summed * _per_weight(node, per_channel)).sum(axis=(1, 2, 3))


def _pad_codes(node: g.Conv, value: Value) -> Array:
    """For each channel, the number that the tensor would hold for the padding value."""
    if not any(node.padding):
        return np.zeros_like(value.offset)
    with np.errstate(all="ignore"):
        codes = (node.pad_value - value.offset) / value.scale
        halves = np.rint(2 * codes) / 2  # Constants rounded to float32 blur 127 and 127.5.
        return np.where(np.abs(codes - halves) <= 2e-7 * np.abs(codes), halves, codes)


def _with_scales(node: g.Conv, grid: QuantisedWeights, scale: Array) -> QuantisedWeights | None:
    """The weights times the scales of their input channels."""
    per_weight = _per_weight(node, scale)
    if (per_weight == per_weight[..., :1]).all():
        return QuantisedWeights(grid.values, grid.scale * per_weight[:, 0, 0, 0])
    weights = grid.values * per_weight
    scaled = grids.of_weights(weights)
    if scaled is None:
        return None
    # A channel with a tiny scale may hold huge integers, so no weight is too small to matter.
    fitted = scaled.values * scaled.scale[:, None, None, None]
    exact = np.allclose(fitted, weights, rtol=grids.WEIGHT_TOLERANCE, atol=0)
    return QuantisedWeights(scaled.values, scaled.scale * grid.scale) if exact else None


def _marked(b: Builder, node: g.Conv, grid: QuantisedWeights, value: Value) -> list[Value]:
    """One `Conv` for a picture whose padding is no single integer, as with a mean of 127.5.

    The host fills the picture's spare byte with one more than the padding code. The weights on
    that channel then act on the taps inside the map alone, and make up the difference.
    """
    x, codes = value.tensor, _pad_codes(node, value)
    (height, width, channels), (low, high) = b.shape(value), b.tensors[x].bounds or (0, 0)
    picture = b.on_host(value) and b.narrow(value) and channels < isa.PICTURE_PIXEL_BYTES
    pad = np.floor(np.median(codes))
    if not picture or node.groups > 1 or not low <= pad < high or (codes == pad).all():
        return []
    weights = grid.values * value.scale
    weights = np.concatenate([weights, weights @ (pad - codes)[:, None]], axis=3)
    marked = grids.of_weights(weights)
    if marked is None:
        return []
    x = b.host(
        AddChannel,
        [x],
        int(pad) + 1,
        reason=HostFallback("it lays the input out for the accelerator"),
        name=b.owner(x, host=True),
        shape=(height, width, channels + 1),
        ranges=np.append(b.ranges[x], np.full((2, 1), int(pad) + 1), axis=1),
    )
    scale = marked.scale * grid.scale
    offset = _constant(node, grid, np.full(channels, node.pad_value))
    offset -= scale * (pad * marked.values.sum(axis=(1, 2, 3), dtype=np.int64))
    return [Value.of(_conv(b, node, x, marked.values, pad), scale, offset)]


def _pads(low: int, high: int) -> range:
    """Padding codes with which a tensor stays narrow, whichever of them its readers use."""
    if max(high, 0) - min(low, 0) <= net.NARROW_SPAN:
        low, high = min(low, 0), max(high, 0)
    first = low - (net.NARROW_SPAN - (high - low)) // 2
    return range(first, first + net.NARROW_SPAN + 1)


def _classes(b: Builder, node: g.Conv, grid: QuantisedWeights, value: Value) -> list[Value]:
    """The parts for a narrow input, or none if it is too irregular."""
    x, codes = value.tensor, _pad_codes(node, value)
    low, high = b.tensors[x].bounds or (0, 0)
    if not b.narrow(value) or not (np.abs(codes - low) <= 2 * net.NARROW_SPAN).all():
        return []
    scaled = _with_scales(node, grid, value.scale)
    scales = np.ones_like(codes) if scaled else value.scale
    classes = np.unique(np.stack([scales, codes], axis=1), axis=0)
    if len(classes) > _MAX_CLASSES:
        return []

    whole, unit = scaled or grid
    pads, parts = _pads(low, high), []
    for scale, code in classes.tolist():
        weights = whole * _per_weight(node, (scales == scale) & (codes == code))
        if not any(node.padding) or (code.is_integer() and int(code) in pads):
            shares = {int(code): 1.0}
        else:
            pad = int(np.clip(np.floor(code), pads[0], pads[-2]))
            shares = {pad: pad + 1 - code, pad + 1: code - pad}
        for pad, share in shares.items():
            parts.append(Value.of(_conv(b, node, x, weights, pad), unit * scale * share))
    return [parts[0].affine(1, _constant(node, grid, value.offset)), *parts[1:]]


def _bytes(b: Builder, node: g.Conv, grid: QuantisedWeights, value: Value) -> list[Value]:
    """The parts for any input. One whose channels differ goes into fixed point first."""
    scaled = _with_scales(node, grid, value.scale)
    if scaled is None or _pad_codes(node, value).any():
        value = fixed.rescale(b, value.affine(1, -node.pad_value), uniform=True)
        value = value.affine(1, node.pad_value)
        scaled = QuantisedWeights(grid.values, grid.scale * value.scale[0])

    x = value.tensor
    low, high = b.tensors[x].bounds or (0, 0)
    if any(node.padding):
        low, high = min(low, 0), max(high, 0)
    top = next(k for k in range(0, 32, _BYTE) if (high >> k) - (low >> k) <= net.NARROW_SPAN)
    byte = np.array([[0], [net.NARROW_SPAN]], np.int64).repeat(len(value.scale), axis=1)
    above, parts = None, []
    for shift in range(top, -1, -_BYTE):
        digit = rest = fixed.scale_by(b, [x], [1], shifts=(shift,)) if shift else x
        if above is not None:
            digit = fixed.scale_by(b, [rest, above], [1, -(1 << _BYTE)], known=byte)
        sums = _conv(b, node, digit, scaled.values, 0)
        if len(parts) == 1:
            # Joined, they are the layer's sums of `rest`, whose bounds are tighter than theirs.
            known = bounds.ranges(b.producers[sums], [b.ranges[rest]])
            upper = parts[0].tensor
            if max(np.abs(known).max(), np.abs(b.ranges[upper] << _BYTE).max()) <= INT32[1]:
                sums, parts = fixed.scale_by(b, [sums, upper], [1, 1 << _BYTE], known=known), []
        parts.append(Value.of(sums, scaled.scale * 2.0**shift))
        above = rest
    return [parts[0].affine(1, _constant(node, grid, value.offset)), *parts[1:]]


def pad(b: Builder, node: g.Pad, value: Value) -> Value:
    """Padding alone, as a 1x1 convolution that copies each channel."""
    value = lower.linear(b, value)
    channels = len(value.scale)
    ones = np.ones((channels, 1, 1, 1), np.int16)
    copy = g.Conv(node.name, node.inputs, node.output, ones, groups=channels)
    copy = replace(copy, padding=node.padding, pad_value=node.value)
    return replace(
        _convolve(b, copy, QuantisedWeights(ones, np.ones(channels)), value),
        float32_exact=value.float32_exact,
    )
