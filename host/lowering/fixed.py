"""Sums and ReLUs as `Scale` operations: exact where they can be, else in 32-bit fixed point.

Each channel of a fixed-point tensor has its own unit, the smallest power of two at which its
static bounds fit. Powers of two keep numbers such as 0, 0.5 and 6 exact.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from host.ir import network as net
from host.lowering import grids
from host.lowering.values import Array, Builder, HostFallback, Term, Value
from hw import isa

_MULTIPLIER = (1 << isa.MULTIPLIER_BITS - 1) - 1
_LARGEST = (1 << 31) - (1 << 24)
"""Leaves room in int32 for the rounding of multipliers."""
_MAX_SHIFT = 31


def extremes(b: Builder, value: Value) -> Array:
    """float64 [2][C]: each channel's least and greatest value, before the steps."""
    return value.offset + sum(np.sort(b.ranges[x] * scale, axis=0) for x, scale in value.terms)


def add(b: Builder, first: Value, second: Value, name: str) -> Value:
    """The sum of two values with no steps. If inexact it is put off, so that a ReLU can join it."""
    first, second = collapse(b, first), collapse(b, second)
    offset = first.offset + second.offset
    if first.tensor == second.tensor:
        return Value.of(first.tensor, first.scale + second.scale, offset)
    # The newer tensor comes first, since it can come straight from the array.
    order = list(b.tensors)
    terms = sorted(first.terms + second.terms, key=lambda term: -order.index(term.tensor))
    total = Value(tuple(terms), offset, layer=name)
    grid = grids.of_scales(np.stack([scale for _, scale in terms], axis=1))
    if grid is None or np.abs(grid.values).max() > _MULTIPLIER:
        return total
    if (_magnitude(b, replace(total, offset=0 * offset)) > _LARGEST * grid.scale).any():
        return total
    tensor = scale_by(b, [x for x, _ in terms], grid.values.T, name=name)
    return b.exact(Value.of(tensor, grid.scale, offset))


def scale_by(
    b: Builder,
    inputs: list[str],
    multipliers: Array | list[int],
    bias: Array | int = 0,
    shifts: tuple[int, ...] | None = None,
    relu: bool = False,
    name: str | None = None,
    known: Array | None = None,
) -> str:
    """A `Scale`. Multipliers and the bias are whole numbers: one, or one for each channel."""
    zeros = np.zeros(b.tensors[inputs[0]].shape[2], np.int64)
    table = zeros + np.asarray(multipliers).astype(np.int64).reshape(len(inputs), -1)
    fields = (table, shifts or (0,) * len(inputs), zeros + np.asarray(bias).astype(np.int64), relu)
    return b.accelerate(net.Scale, inputs, *fields, name=name, known=known)


def collapse(b: Builder, value: Value) -> Value:
    """The same value with one term."""
    if len(value.terms) == 1:
        return value
    total = rescale(b, replace(value, offset=0 * value.offset))
    return replace(value, terms=total.terms, float32_exact=False, layer=None)


def refined(b: Builder, value: Value) -> Value:
    """The same value, with every channel spread over most of int32."""
    largest = np.abs(b.ranges[value.tensor]).max(axis=0)
    if ((largest == 0) | (largest > _LARGEST >> 2)).all():
        return value
    return rescale(b, Value.of(value.tensor, value.scale, layer=b.layer)).affine(1, value.offset)


def rescale(b: Builder, value: Value, relu: bool = False, uniform: bool = False) -> Value:
    """Computes a value with no steps in fixed point. With `uniform`, the channels share a unit."""
    # A channel that is always 0 must not decide the precision of the others.
    terms = [Term(x, scale * b.ranges[x].any(axis=0)) for x, scale in value.terms]
    largest_scale = np.max([np.abs(scale) for _, scale in terms], axis=0)
    least = np.maximum(_magnitude(b, value) / _LARGEST, largest_scale / _MULTIPLIER)
    if not np.isfinite(least).all():
        raise HostFallback("its values are not finite", "check the layer's parameters")
    if uniform:
        least = np.full_like(least, least.max())
    least = np.where(least > 0, least, least.max() or 1)
    unit = np.exp2(np.ceil(np.log2(least)))

    ratios = [scale / unit for _, scale in terms]
    shifts = tuple(_shift(ratio) for ratio in ratios)
    multipliers = np.rint([ratio * 2.0**shift for ratio, shift in zip(ratios, shifts)])
    inputs, bias = [x for x, _ in terms], np.rint(value.offset / unit)
    tensor = scale_by(b, inputs, multipliers, bias, shifts, relu, value.layer or b.owner(inputs[0]))
    return Value.of(tensor, unit)


def relu(b: Builder, value: Value) -> Value:
    """Of a value with no steps. It is exact if the bend falls on a whole number."""
    if len(value.terms) == 1 and (value.scale != 0).all():
        size = np.abs(value.scale)
        shift = value.offset / size
        whole = np.abs(shift - np.rint(shift)) < 1e-9
        if whole.all() and (_magnitude(b, value) <= _LARGEST * size).all():
            x, signs = value.tensor, np.sign(value.scale)
            tensor = scale_by(b, [x], signs, np.rint(shift), relu=True, name=b.owner(x))
            return Value.of(tensor, size, float32_exact=value.float32_exact)
    return rescale(b, value, relu=True)


def clamp(b: Builder, value: Value, low: Array, high: Array) -> Value:
    for sign, bound in ((1, low), (-1, high)):  # min(x, high) is -max(-x, -high).
        value, bound = value.affine(sign), sign * bound
        least = extremes(b, value)[0]
        if (least < bound).any():
            knee = np.where(np.isinf(bound), least, bound)
            value = relu(b, value.affine(1, -knee)).affine(1, knee)
        value = value.affine(sign)
    return value


def leak(b: Builder, value: Value, slope: Array) -> Value:
    value = collapse(b, value)
    above = relu(b, value)
    return add(b, above.affine(1 - slope), value.affine(slope), b.owner(above.tensor))


def _magnitude(b: Builder, value: Value) -> Array:
    """A bound on every part of the sum, and on the whole."""
    return np.abs(value.offset) + sum(np.abs(b.ranges[x] * s).max(axis=0) for x, s in value.terms)


def _shift(ratio: Array) -> int:
    largest = np.abs(ratio).max()
    return int(np.clip(np.floor(np.log2(_MULTIPLIER / largest)), 0, _MAX_SHIFT)) if largest else 0
