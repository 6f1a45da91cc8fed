"""Turns a chain of steps that ends in a quantiser into exact thresholds on an integer tensor."""

from __future__ import annotations

import numpy as np

from host.ir import network as net
from host.ir.host_ops import Lookup
from host.lowering.values import Array, Builder, HostFallback, Value

INPUT_QUANTISER = HostFallback(
    "a quantiser of values that the host already holds; it costs no MACs"
)
TOO_FINE = HostFallback(
    f"its quantiser has more than {net.NARROW_SPAN + 1} levels", "quantise to 8 bits or fewer"
)


def codes(b: Builder, value: Value) -> str:
    """A tensor that equals `value`, whose steps are monotonic and give whole numbers."""
    x = value.tensor
    low, high = b.ranges[x]
    if b.narrow(value):
        domain = np.arange(low.min(), high.max() + 1)[:, None].clip(low, high)
        table = value.at(domain)
        if np.array_equal(table, domain):
            return x
        if b.on_host(value):
            return _lookup(b, x, table, int(low.min()))

    ends = value.at(b.ranges[x])
    base, steps = _span(ends)
    falling = ends[0] > ends[1]
    levels = base + 1 + np.arange(max(steps, 1))[:, None]

    # Bisect for the first x that reaches each level. A falling channel is searched as -x.
    sign = np.where(falling, -1, 1)
    first, last = np.sort(b.ranges[x] * sign, axis=0)
    short, enough = np.broadcast_arrays(first - 1, last + 1, levels)[:2]
    while (open_ := enough - short > 1).any():
        middle = (short + enough) // 2
        reached = value.at(middle * sign) >= levels
        enough = np.where(open_ & reached, middle, enough)
        short = np.where(open_ & ~reached, middle, short)
    table = np.sort((enough * sign).T.astype(np.int64), axis=1)
    return b.accelerate(net.Threshold, [x], table, falling, base, name=b.owner(x))


def _span(levels: Array) -> tuple[int, int]:
    least, greatest = float(levels.min()), float(levels.max())
    if not (greatest - least <= net.NARROW_SPAN and abs(least) < 1 << 24):
        raise TOO_FINE
    return int(least), int(greatest - least)


def _lookup(b: Builder, x: str, table: Array, first: int) -> str:
    _span(table)
    table = table.T.astype(np.int32, order="C")
    ranges = np.stack([table.min(axis=1), table.max(axis=1)]).astype(np.int64)
    rows = table[:1] if (table == table[:1]).all() else table
    name = b.owner(x, host=True)
    return b.host(Lookup, [x], rows, first, reason=INPUT_QUANTISER, name=name, ranges=ranges)
