"""Makes a quantiser after an add of two quantised tensors round just as float32 does.

With scales such as 0.1, 0.1 and 0.2, half of all sums are ties, and float32 breaks them by the
rounding of each addend. No threshold on the sum can do that. But there are few pairs of codes, so
all are tried, and those that differ get a correction. Most models need none.
"""

from __future__ import annotations

import numpy as np

from host.ir import evaluate, reference
from host.ir import network as net
from host.ir.host_ops import run_steps
from host.lowering import fixed
from host.lowering.values import Array, Builder, Value

_MAX_PAIRS = 1 << 12


def corrected(b: Builder, value: Value, codes: str) -> str:
    """`codes` are the thresholds' version of `value`."""
    addition = next((each for each in b.additions if each.terms is value.terms), None)
    if addition is None:
        return codes
    first, second = (addend.tensor for addend in addition.addends)
    (low, high), (least, greatest) = (b.tensors[x].bounds or (0, 0) for x in (first, second))
    rows, columns = high - low + 1, greatest - least + 1
    if rows * columns > _MAX_PAIRS or first == second:
        return codes

    # A map with a pixel for each pair of codes, in the order of `key` below.
    pairs = np.mgrid[low : high + 1, least : greatest + 1][:, None, :, :, None]
    leaves = {x: held.clip(*b.ranges[x]) for x, held in zip((first, second), pairs)}
    addends = [addend.at(leaves[addend.tensor]) for addend in addition.addends]
    right = run_steps(value.steps, evaluate.OPERATORS[addition.operator](*addends))
    right = right.reshape(rows * columns, -1).astype(np.int64)
    error = right - _computed(b, codes, leaves).reshape(right.shape)
    changes = np.diff(error, axis=0, prepend=0)
    moves = [np.maximum(sign * changes, 0) for sign in (1, -1)]
    if not error.any() or max(move.sum(axis=0).max() for move in moves) > net.NARROW_SPAN:
        return codes

    name = b.producers[codes].name
    key = fixed.scale_by(b, [first, second], [columns, 1], -low * columns - least, name=name)
    ups, downs = (_count(b, key, move, name) for move in moves)
    correction = fixed.scale_by(b, [ups, downs], [1, -1], name=name, known=_ranges(error))
    return fixed.scale_by(b, [codes, correction], [1, 1], name=name, known=_ranges(right))


def _computed(b: Builder, tensor: str, known: dict[str, Array]) -> Array:
    if tensor in known:
        return known[tensor]
    op = b.producers[tensor]
    return reference.apply(op, b.tensors, *(_computed(b, x, known) for x in op.inputs))


def _count(b: Builder, key: str, moves: Array, name: str) -> str:
    """The sum of `moves` up to and including row `key`."""
    totals = moves.cumsum(axis=0).T
    levels = np.arange(max(totals.max(), 1))
    table = np.array([np.searchsorted(total, levels, "right") for total in totals], np.int64)
    return b.accelerate(net.Threshold, [key], table, np.zeros(len(table), bool), name=name)


def _ranges(values: Array) -> Array:
    return np.stack([values.min(axis=0), values.max(axis=0)])
