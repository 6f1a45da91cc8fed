"""Does the work that a `Value` has put off, when the next layer needs integers or floats."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import Layer, ToFloat, ToInteger
from host.lowering import fixed, steps, thresholds, ties
from host.lowering.steps import Steps
from host.lowering.values import Builder, HostFallback, Value

_CONVERSION = HostFallback("it turns integers into floats for the host; it costs no MACs")
_AFTER_HOST = HostFallback("it follows a layer on the host")
_ENTRY = HostFallback("it turns floats into fixed point for the accelerator; it costs no MACs")

_HEADROOM = 32
"""How far a float tensor may exceed its peak on the probe pictures, on entering fixed point."""
_OWN_INPUT_RANGE = 256.0
"""The least range when the input is not pixels, and so may be unlike the probe."""
_ENTRY_BITS = 29
"""A few of these tensors can be added up before the unit has to double."""

_Lowering = Callable[[Builder, Value], Value]


def _once(lowering: _Lowering) -> _Lowering:
    """Shares the result among a value's readers, and keeps it for `host.tools.verify` to check."""

    @functools.wraps(lowering)
    def cached(b: Builder, value: Value) -> Value:
        key = (lowering.__name__, value)
        if key not in b.lowered:
            result = lowering(b, value)
            if result is not value:
                result = replace(result, source_tensor=value.source_tensor)
                b.checkpoints.append(result)
            b.lowered[key] = result
        return b.lowered[key]

    return cached


def is_quantised(b: Builder, value: Value) -> bool:
    return not b.is_float(quantised(b, value))


@_once
def quantised(b: Builder, value: Value) -> Value:
    """Computes the steps up to the last quantiser, if there is one."""
    head, tail = steps.split_at_quantiser(value.steps)
    if not head:
        return value
    head, tail = _centred(head, tail)
    start = replace(value, steps=head, source_tensor="")
    if b.is_float(value):
        codes = _host_codes(b, start, thresholds.INPUT_QUANTISER, b.owner(value.tensor, host=True))
    else:
        try:
            codes = ties.corrected(b, start, thresholds.codes(b, _monotonic(b, start)))
        except HostFallback as reason:
            name = next((step.name for step in reversed(head) if step.name), b.layer)
            codes = _host_codes(b, _to_float(b, start, reason, name), reason, name, head)
    if codes is None or not all(step.per_channel for step in tail):
        return value if b.is_float(value) else _to_float(b, value, thresholds.TOO_FINE)
    return Value.of(codes, np.ones_like(value.offset), steps=tail, float32_exact=True)


@_once
def linear(b: Builder, value: Value) -> Value:
    """The same value as one integer tensor, with no steps."""
    value = quantised(b, value)
    if not b.is_float(value):
        try:
            return fixed.collapse(b, _piecewise(b, value))
        except HostFallback as reason:
            value = _to_float(b, value, reason, value.steps[-1].name if value.steps else None)
    return _to_fixed(b, value)


@_once
def floats(b: Builder, value: Value) -> Value:
    """The same value as a float tensor on the host, with no steps."""
    if not b.on_host(value):
        value = quantised(b, value)
    if b.is_float(value) and not value.steps:
        return value
    return _to_float(b, value, _AFTER_HOST if b.is_float(value) else _CONVERSION)


def shared(b: Builder, value: Value) -> Value:
    """Does now what each of a value's several readers would otherwise do for itself."""
    value = quantised(b, value)
    if b.is_float(value):
        return floats(b, value)
    if len(value.terms) == 1:
        return value
    piecewise = not any(isinstance(step, g.Function) for step in value.steps)
    return linear(b, value) if piecewise else fixed.collapse(b, value)


def through_host(b: Builder, value: Value, reason: HostFallback) -> Value:
    """The same value in fixed point with new bounds, which the host enforces."""
    return _to_fixed(b, _to_float(b, value, reason))


def on_host(b: Builder, node: g.Node, inputs: list[Value], reason: HostFallback) -> Value:
    """Runs a node on the host, in float."""
    graph = b.analysis.graph
    shape, tensors = graph.shapes[node.output], [floats(b, value).tensor for value in inputs]
    tensor = b.host(Layer, tensors, node, reason=reason, macs=graph.macs(node), shape=shape)
    return Value.of(tensor, np.ones(shape[-1:]), float32_exact=True)


def _centred(head: Steps, tail: Steps) -> tuple[Steps, Steps]:
    """Recodes two levels that straddle zero as -1 and +1, so that padding can be 0."""
    scale, offset = steps.leading_affine(tail)
    if steps.reach(head) != (0, 1) or not np.all((scale == -2 * offset) & (scale != 0)):
        return head, tail
    spread = (steps.arithmetic("mul", 2), steps.arithmetic("add", -1))
    return head + spread, (steps.arithmetic("add", 1), steps.arithmetic("mul", 0.5), *tail)


def _monotonic(b: Builder, value: Value) -> Value:
    """Computes the steps that thresholds cannot express."""
    if len(value.terms) == 1 and b.on_host(value) and b.narrow(value):
        return value
    end = max((i + 1 for i, step in enumerate(value.steps) if not step.monotonic), default=0)
    if end:
        start = quantised(b, replace(value, steps=value.steps[:end]))
        if b.is_float(start):
            raise thresholds.TOO_FINE
        value = replace(_piecewise(b, start), steps=value.steps[end:])
    return fixed.collapse(b, value)


def _piecewise(b: Builder, value: Value) -> Value:
    """Computes steps that are straight lines, or bend at one or two places."""
    chain, value = value.steps, replace(value, steps=())
    for step in chain:
        if (affine := steps.as_affine(step)) is not None:
            value = value.affine(*affine)
        elif (clamp := steps.as_clamp(step)) is not None:
            value = fixed.clamp(b, value, *clamp)
        elif (slope := steps.as_leak(step)) is not None:
            value = fixed.leak(b, value, slope)
        else:
            function = getattr(step, "function", "this function")
            raise HostFallback(
                f"the accelerator has no {function} in fixed point",
                "put a quantiser straight after it" if step.monotonic else "",
            )
    return value


def _to_float(b: Builder, value: Value, reason: HostFallback, name: str | None = None) -> Value:
    value = fixed.collapse(b, value)
    fields = (value.scale, value.offset, value.steps, value.float32_exact)
    name = name or b.owner(value.tensor, host=True)
    tensor = b.host(ToFloat, [value.tensor], *fields, reason=reason, name=name)
    return Value.of(
        tensor, np.ones_like(value.offset), float32_exact=True, source_tensor=value.source_tensor
    )


def _host_codes(
    b: Builder, value: Value, reason: HostFallback, name: str, done: Steps = ()
) -> str | None:
    """The codes of a quantiser on the host, if they are bounded. `done` has been applied."""
    low, high = steps.reach(done + value.steps)
    if not max(abs(low), abs(high)) <= 1 << 24:
        return None
    return _to_integer(b, value, 1.0, (int(low), int(high)), reason, name)


def _to_fixed(b: Builder, value: Value) -> Value:
    limit = _HEADROOM * b.analysis.peak(value.source_tensor)
    if limit == 0 or not b.analysis.pixels:
        limit = max(limit, _OWN_INPUT_RANGE)
    unit = 2.0 ** (math.ceil(math.log2(max(limit, 1e-20))) - _ENTRY_BITS)
    bounds = (-(1 << _ENTRY_BITS), 1 << _ENTRY_BITS)
    tensor = _to_integer(b, value, unit, bounds, _ENTRY, b.owner(value.tensor, host=True))
    return Value.of(tensor, np.full_like(value.offset, unit))


def _to_integer(
    b: Builder, value: Value, unit: float, bounds: net.Pair, reason: HostFallback, name: str
) -> str:
    ranges = np.array(bounds, np.int64)[:, None].repeat(len(value.offset), axis=1)
    fields = (value.steps, unit, bounds)
    return b.host(ToInteger, [value.tensor], *fields, reason=reason, name=name, ranges=ranges)
