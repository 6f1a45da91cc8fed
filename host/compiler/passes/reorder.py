"""Moves thresholds in front of a max pool of sums, since only codes pool at the array's speed."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

from host.ir import network as net
from host.target import limits


def thresholds_first(
    ops: Sequence[net.Op], tensors: Mapping[str, net.Tensor], wanted: Collection[str]
) -> tuple[list[net.Op], dict[str, net.Tensor]]:
    """Equal operations, and their tensors. One that keeps its name keeps its values."""
    uses = Counter([*wanted, *(name for op in ops for name in op.inputs)])
    makers, tensors = {}, dict(tensors)
    for op in ops:
        pool = makers.get(op.inputs[0])
        if (
            isinstance(op, net.Threshold)
            and isinstance(pool, net.Pool)
            and pool.mode == "max"
            and uses[pool.output] == 1
            and not op.falling.any()
            and isinstance(makers.get(pool.inputs[0]), net.Conv)
        ):
            codes = f"{op.output}\0unpooled"
            tensors[codes] = net.Tensor(tensors[pool.inputs[0]].shape, tensors[op.output].bounds)
            later_pool = replace(pool, inputs=(codes,), output=op.output)
            if limits.why_unsupported(later_pool, tensors) is None:
                del makers[pool.output]
                makers[codes] = replace(op, inputs=pool.inputs, output=codes)
                op = later_pool
        makers[op.output] = op
    return list(makers.values()), tensors
