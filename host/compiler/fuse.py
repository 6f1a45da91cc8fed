"""Turns the operations of one launch into jobs, working back from the tensors that it must give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from host.compiler.conv_specs import ConvSpecs
from host.compiler.jobs import Arithmetic, ArrayJob, ConvSpec, Job, ThresholdPool, VectorJob
from host.compiler.thresholds import ThresholdTable, distances
from host.errors import XnoriteError
from host.ir import network as net
from host.target import limits
from host.target.layout import Form, TensorLayout
from hw import isa

_Op = TypeVar("_Op", bound=net.Op)
_MAX_POOL_PIXELS = 16
_MAX_POOLED_STRIDE = 4
_MAX_REPEATED_INPUTS = 8192
"""Overlapping windows repeat sums. Past this many inputs each, storing the sums is cheaper."""


def fuse(
    ops: Sequence[net.Op], tensors: dict[str, net.Tensor], wanted: Collection[str]
) -> tuple[list[Job], list[TensorLayout]]:
    """The jobs in order, and the layout in which each wanted tensor ends up."""
    formats = _Formats(tensors)
    while True:
        fuser = _Fuser(ops, tensors, wanted, formats)
        jobs = fuser.jobs()
        if not formats.widen_for(jobs):
            return jobs, fuser.exports


class _Formats:
    """Codes must reach their readers' padding, and the sources of one job must be equally long."""

    def __init__(self, tensors: dict[str, net.Tensor]) -> None:
        self._tensors = tensors
        self._ranges: dict[str, tuple[int, ...]] = {}

    def codes(self, name: str) -> TensorLayout:
        tensor = self._tensors[name]
        assert tensor.bounds is not None
        low, high = self._ranges.get(name, tensor.bounds)
        digits = max(1, ((high - low).bit_length() + 1) // 2)
        if high - low > net.NARROW_SPAN:
            raise XnoriteError(f"{name} and its paddings span {low}..{high}, more than 8 bits")
        return TensorLayout(name, tensor.shape, Form.CODES, digits, low)

    def wide(self, name: str) -> TensorLayout:
        return TensorLayout(name, self._tensors[name].shape, Form.WIDE)

    def widen_for(self, jobs: list[Job]) -> bool:
        before = dict(self._ranges)
        for job in jobs:
            if isinstance(job, ArrayJob):
                digits, pad = max(s.digits for s in job.sources), job.conv.pad_value
                for source in job.sources:
                    if pad is not None and not 0 <= pad - source.offset < 4**source.digits:
                        self._include(source.tensor, pad)
                    elif source.digits < digits:
                        self._include(source.tensor, source.offset + 4 ** (digits - 1))
        return before != self._ranges

    def _include(self, name: str, value: int) -> None:
        values = (*(self._ranges.get(name) or self._tensors[name].bounds or ()), value)
        self._ranges[name] = min(values), max(values)


class _Fuser:
    def __init__(
        self,
        ops: Sequence[net.Op],
        tensors: dict[str, net.Tensor],
        wanted: Collection[str],
        formats: _Formats,
    ) -> None:
        self._ops = {op.output: op for op in ops}
        self._tensors, self._formats = tensors, formats
        self._specs = ConvSpecs(self._ops, tensors)
        self._uses = Counter([*wanted, *(name for op in ops for name in op.inputs)])
        self.exports = [self._natural(name) for name in wanted]

    def jobs(self) -> list[Job]:
        needed, jobs = set(self.exports), []
        for name in reversed(self._ops):
            # The wide copy goes first, since it may be made from the codes.
            layouts = [self._formats.wide(name)]
            if self._tensors[name].narrow:
                layouts.append(self._formats.codes(name))
            for layout in layouts:
                for job in reversed(self._make(layout) if layout in needed else []):
                    jobs.append(job)
                    needed.update(job.reads)
        return jobs[::-1]

    def _natural(self, name: str) -> TensorLayout:
        summed = isinstance(self._ops[name], (net.Conv, net.Scale))
        narrow = self._tensors[name].narrow and not summed
        return self._formats.codes(name) if narrow else self._formats.wide(name)

    def _inside(self, name: str, output: TensorLayout) -> bool:
        """Whether the job for `output` may compute `name` itself, and never store it."""
        return name in self._ops and (name == output.tensor or self._uses[name] == 1)

    def _maker(self, name: str, kind: type[_Op], output: TensorLayout) -> _Op | None:
        op = self._ops.get(name)
        return op if isinstance(op, kind) and self._inside(name, output) else None

    def _make(self, output: TensorLayout) -> list[Job]:
        op = self._ops[output.tensor]
        if isinstance(op, (net.DepthToSpace, net.Upsample)) and self._tensors[op.output].narrow:
            thresholds = ThresholdTable.of(None, output) if output.form is Form.CODES else None
            spread, phases = self._specs.phases(op)
            return [
                replace(self._array_job(op.name, output, conv, thresholds), phase=at, spread=spread)
                for at, conv in phases.items()
            ]
        if output.form is Form.WIDE:
            return [self._job(output.tensor, output, None)]
        if pooled := self._pooled_job(output):
            return [pooled]
        threshold = op if isinstance(op, net.Threshold) else None
        source = op.inputs[0] if threshold else op.output
        return [self._job(source, output, ThresholdTable.of(threshold, output))]

    def _product(self, name: str, output: TensorLayout) -> tuple[str, ConvSpec] | None:
        """(layer, conv) that gives the values of `name` on the array, if that is the way."""
        op, inside = self._ops.get(name), self._inside(name, output)
        if op is not None and inside and (conv := self._specs.making(op)):
            return op.name, conv
        own = name == output.tensor and not isinstance(op, net.Threshold)
        if self._tensors[name].narrow and not own and not isinstance(op, (net.Conv, net.Scale)):
            return self._ops[output.tensor].name, self._specs.copying(name)
        return None

    def _job(self, name: str, output: TensorLayout, thresholds: ThresholdTable | None) -> Job:
        """Computes the values of `name`, and stores them as they are or through `thresholds`."""
        if found := self._product(name, output):
            return self._array_job(found[0], output, found[1], thresholds)
        plain = _searching(Arithmetic.plain(output.shape[2]), thresholds)
        op = self._ops.get(name)
        # Only a plain copy can be negated exactly, which a falling staircase needs.
        falls = thresholds is not None and bool(thresholds.falling.any())
        if op is None or falls or not self._inside(name, output):
            layer = self._ops[output.tensor].name
            return VectorJob(layer, output, (self._formats.wide(name),), plain)
        if isinstance(op, net.Scale):
            return self._scale_job(op, output, thresholds)
        return VectorJob(op.name, output, tuple(map(self._formats.wide, op.inputs)), plain, op)

    def _scale_job(
        self, op: net.Scale, output: TensorLayout, thresholds: ThresholdTable | None
    ) -> Job:
        products = [self._product(name, output) for name in op.inputs]
        order = sorted(range(len(products)), key=lambda i: products[i] is None)
        terms = [order[0], order[-1]]
        arithmetic = Arithmetic(
            op.multipliers[terms], tuple(op.shifts[i] for i in terms), op.bias, op.relu
        )
        arithmetic = _searching(arithmetic, thresholds)
        operands = tuple(self._formats.wide(op.inputs[i]) for i in order)
        if first := products[order[0]]:
            layer, conv = first
            return ArrayJob(layer, output, operands[1:], conv, self._sources(conv), arithmetic)
        return VectorJob(op.name, output, operands, arithmetic)

    def _array_job(
        self, layer: str, output: TensorLayout, conv: ConvSpec, thresholds: ThresholdTable | None
    ) -> ArrayJob:
        finish = None
        if thresholds is not None:
            levels = ThresholdPool(
                thresholds.table, thresholds.falling, np.zeros_like(thresholds.falling)
            )
            fast = output.digits == 1 and _fits(levels, conv)
            finish = levels if fast else _searching(Arithmetic.plain(output.shape[2]), thresholds)
        return ArrayJob(layer, output, (), conv, self._sources(conv), finish)

    def _pooled_job(self, output: TensorLayout) -> Job | None:
        """Two-bit codes with a max pool before or after their thresholds, in the finish stage."""
        name, threshold, pool, pool_first = output.tensor, None, None, False
        if after := self._maker(name, net.Pool, output):
            pool, name = after, after.inputs[0]
        if threshold := self._maker(name, net.Threshold, output):
            name = threshold.inputs[0]
            if pool is None and (pool := self._maker(name, net.Pool, output)):
                pool_first, name = True, pool.inputs[0]
        if pool is None or pool.mode != "max" or output.digits > 1 or not _is_small(pool):
            return None

        attempts = []
        if not any(pool.padding) and (found := self._product(name, output)):
            attempts += [(*found, threshold)] if _pools_cheaply(found[1], pool) else []
        if self._tensors[pool.inputs[0]].narrow:
            copy = self._specs.copying(pool.inputs[0], pool.padding)
            attempts.append((pool.name, copy, threshold if pool_first else None))
        for layer, conv, steps in attempts:
            thresholds = ThresholdTable.of(steps, output)
            none = np.zeros_like(thresholds.falling)
            signs = (none, thresholds.falling) if pool_first else (thresholds.falling, none)
            table = thresholds.flipped() if pool_first else thresholds.table
            levels = ThresholdPool(table, *signs, pool.window, pool.stride)
            if _fits(levels, conv):
                return ArrayJob(layer, output, (), conv, self._sources(conv), levels)
        return None

    def _sources(self, conv: ConvSpec) -> tuple[TensorLayout, ...]:
        first, *others = sources = tuple(map(self._formats.codes, conv.view.leaves))
        from_host = not others and first.tensor not in self._ops
        few_channels = first.shape[2] <= isa.PICTURE_PIXEL_BYTES and first.digits > 1
        kernel_is_wide = conv.weights.shape[2] * conv.view.block[1] > 1
        small = first.shape[1] + sum(conv.leaf_padding[2:]) <= limits.MAX_SIDE
        if from_host and few_channels and kernel_is_wide and small and conv.dilation[1] == 1:
            pad = first.offset if conv.pad_value is None else conv.pad_value
            margins = conv.leaf_padding
            return (replace(first, form=Form.PICTURE, margins=margins, margin_value=pad),)
        return sources


def _searching(arithmetic: Arithmetic, thresholds: ThresholdTable | None) -> Arithmetic:
    if thresholds is None:
        return arithmetic
    multipliers = np.where(thresholds.falling, -arithmetic.multipliers, arithmetic.multipliers)
    return replace(arithmetic, multipliers=multipliers, thresholds=thresholds.table)


def _fits(levels: ThresholdPool, conv: ConvSpec) -> bool:
    # Zero weights, which double the sums, also fill the lanes that groups and views leave out.
    dense = conv.groups == 1 and conv.view.is_whole
    scale = 1 if dense and (conv.weights & 1).all() else 2
    return distances(levels.table, levels.negate, conv.bounds, scale) is not None


def _is_small(pool: net.Pool) -> bool:
    return (
        pool.window[0] * pool.window[1] <= _MAX_POOL_PIXELS and max(pool.stride) <= _MAX_POOL_PIXELS
    )


def _pools_cheaply(conv: ConvSpec, pool: net.Pool) -> bool:
    repeats = pool.window[0] * pool.window[1] / (pool.stride[0] * pool.stride[1]) - 1
    cheap = repeats * conv.weights[0].size <= _MAX_REPEATED_INPUTS
    return cheap and max(conv.leaf_stride) <= _MAX_POOLED_STRIDE
