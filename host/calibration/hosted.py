"""The host's conversions, on the way to the accelerator and back."""

from __future__ import annotations

import numpy as np

from host.calibration.parts import Builder, Part
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import Lookup, ToFloat, ToInteger
from host.lowering.draft import same_ranges
from host.lowering.values import HostFallback

CONVERSION = HostFallback("it turns integers into floats for the host; it costs no MACs")
_ENTRY = HostFallback("it rounds values that the host holds, for the accelerator; it costs no MACs")


def to_float(b: Builder, part: Part, reason: HostFallback = CONVERSION) -> Part:
    """A part with no add, as a float tensor with no steps."""
    if b.is_float(part) and not part.steps:
        return part
    if part.linear and not b.is_float(part):
        part = part.folded()
    tensor = b.host(
        ToFloat,
        [part.tensor],
        name=_name(b, part),
        reason=reason,
        scale=part.scale,
        offset=part.offset,
        steps=part.steps,
        float32_exact=b.is_float(part),
    )
    ones = np.ones(part.channels)
    return Part(tensor, ones, 0 * ones, b.expected(part.place), part.place)


def to_integer(b: Builder, part: Part, limits: net.Pair) -> str:
    """The nearest whole numbers to a float part. Those beyond `limits` saturate."""
    chain = (*part.steps, g.Clip("", (), "", *map(float, limits)))
    return b.host(
        ToInteger,
        [part.tensor],
        name=_name(b, part),
        reason=_ENTRY,
        ranges=same_ranges(*limits, part.channels),
        steps=chain,
        unit=1.0,
        bounds=limits,
    )


def lookup(b: Builder, part: Part) -> str:
    """A part of narrow integers on the host, whose steps give whole numbers."""
    first, last = b.bounds(part.tensor)
    domain = np.arange(first, last + 1)[:, None].repeat(part.channels, axis=1)
    table = part.at(domain).T.astype(np.int32, order="C")
    ranges = same_ranges(table.min(), table.max(), part.channels)
    rows = table[:1] if (table == table[:1]).all() else table
    name = _name(b, part)
    return b.host(
        Lookup, [part.tensor], name=name, reason=_ENTRY, ranges=ranges, table=rows, first=first
    )


def _name(b: Builder, part: Part) -> str:
    return b.producers[part.tensor].name if b.on_host(part) else b.owner(part)
