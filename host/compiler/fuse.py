"""Turns the operations of one launch into jobs, working back from the tensors that it must give."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from host import network as net
from host.compiler import limits, staircase
from host.compiler.jobs import Arithmetic, ArrayJob, Job, Levels, Product, VectorJob
from host.compiler.layout import Form, Layout
from host.compiler.products import Products
from host.compiler.staircase import Staircase
from host.errors import XnoriteError
from hw import isa

_Op = TypeVar("_Op", bound=net.Op)
_MAX_POOL_PIXELS = 16
_MAX_POOLED_STRIDE = 4
_MAX_REPEATED_INPUTS = 8192
"""Overlapping windows repeat sums. Past this many inputs each, storing the sums is cheaper."""


def fuse(
    ops: Sequence[net.Op], tensors: dict[str, net.Tensor], wanted: Collection[str]
) -> tuple[list[Job], list[Layout]]:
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

    def codes(self, name: str) -> Layout:
        tensor = self._tensors[name]
        assert tensor.bounds is not None
        low, high = self._ranges.get(name, tensor.bounds)
        digits = max(1, ((high - low).bit_length() + 1) // 2)
        if high - low > net.NARROW_SPAN:
            raise XnoriteError(f"{name} and its paddings span {low}..{high}, more than 8 bits")
        return Layout(name, tensor.shape, Form.CODES, digits, low)

    def wide(self, name: str) -> Layout:
        return Layout(name, self._tensors[name].shape, Form.WIDE)

    def widen_for(self, jobs: list[Job]) -> bool:
        before = dict(self._ranges)
        for job in jobs:
            if isinstance(job, ArrayJob):
                digits, pad = max(s.digits for s in job.sources), job.product.pad_value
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
        self._products = Products(self._ops, tensors)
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

    def _natural(self, name: str) -> Layout:
        summed = isinstance(self._ops[name], (net.Conv, net.Scale))
        narrow = self._tensors[name].narrow and not summed
        return self._formats.codes(name) if narrow else self._formats.wide(name)

    def _inside(self, name: str, output: Layout) -> bool:
        """Whether the job for `output` may compute `name` itself, and never store it."""
        return name in self._ops and (name == output.tensor or self._uses[name] == 1)

    def _maker(self, name: str, kind: type[_Op], output: Layout) -> _Op | None:
        op = self._ops.get(name)
        return op if isinstance(op, kind) and self._inside(name, output) else None

    def _make(self, output: Layout) -> list[Job]:
        op = self._ops[output.tensor]
        if isinstance(op, (net.DepthToSpace, net.Upsample)) and self._tensors[op.output].narrow:
            stairs = Staircase.of(None, output) if output.form is Form.CODES else None
            spread, phases = self._products.phases(op)
            return [
                replace(self._array_job(op.name, output, product, stairs), phase=at, spread=spread)
                for at, product in phases.items()
            ]
        if output.form is Form.WIDE:
            return [self._job(output.tensor, output, None)]
        if pooled := self._pooled_job(output):
            return [pooled]
        threshold = op if isinstance(op, net.Threshold) else None
        source = op.inputs[0] if threshold else op.output
        return [self._job(source, output, Staircase.of(threshold, output))]

    def _product(self, name: str, output: Layout) -> tuple[str, Product] | None:
        """(layer, product) that gives the values of `name` on the array, if that is the way."""
        op, inside = self._ops.get(name), self._inside(name, output)
        if op is not None and inside and (product := self._products.making(op)):
            return op.name, product
        own = name == output.tensor and not isinstance(op, net.Threshold)
        if self._tensors[name].narrow and not own and not isinstance(op, (net.Conv, net.Scale)):
            return self._ops[output.tensor].name, self._products.copying(name)
        return None

    def _job(self, name: str, output: Layout, stairs: Staircase | None) -> Job:
        """Computes the values of `name`, and stores them as they are or through `stairs`."""
        if found := self._product(name, output):
            return self._array_job(found[0], output, found[1], stairs)
        plain = _searching(Arithmetic.plain(output.shape[2]), stairs)
        op = self._ops.get(name)
        # Only a plain copy can be negated exactly, which a falling staircase needs.
        falls = stairs is not None and bool(stairs.falling.any())
        if op is None or falls or not self._inside(name, output):
            layer = self._ops[output.tensor].name
            return VectorJob(layer, output, (self._formats.wide(name),), plain)
        if isinstance(op, net.Scale):
            return self._scale_job(op, output, stairs)
        return VectorJob(op.name, output, tuple(map(self._formats.wide, op.inputs)), plain, op)

    def _scale_job(self, op: net.Scale, output: Layout, stairs: Staircase | None) -> Job:
        products = [self._product(name, output) for name in op.inputs]
        order = sorted(range(len(products)), key=lambda i: products[i] is None)
        terms = [order[0], order[-1]]
        arithmetic = Arithmetic(
            op.multipliers[terms], tuple(op.shifts[i] for i in terms), op.bias, op.relu
        )
        arithmetic = _searching(arithmetic, stairs)
        operands = tuple(self._formats.wide(op.inputs[i]) for i in order)
        if first := products[order[0]]:
            layer, product = first
            return ArrayJob(
                layer, output, operands[1:], product, self._sources(product), arithmetic
            )
        return VectorJob(op.name, output, operands, arithmetic)

    def _array_job(
        self, layer: str, output: Layout, product: Product, stairs: Staircase | None
    ) -> ArrayJob:
        finish = None
        if stairs is not None:
            levels = Levels(stairs.table, stairs.falling, np.zeros_like(stairs.falling))
            fast = output.digits == 1 and _fits(levels, product)
            finish = levels if fast else _searching(Arithmetic.plain(output.shape[2]), stairs)
        return ArrayJob(layer, output, (), product, self._sources(product), finish)

    def _pooled_job(self, output: Layout) -> Job | None:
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
            copy = self._products.copying(pool.inputs[0], pool.padding)
            attempts.append((pool.name, copy, threshold if pool_first else None))
        for layer, product, steps in attempts:
            stairs = Staircase.of(steps, output)
            none = np.zeros_like(stairs.falling)
            signs = (none, stairs.falling) if pool_first else (stairs.falling, none)
            table = stairs.flipped() if pool_first else stairs.table
            levels = Levels(table, *signs, pool.window, pool.stride)
            if _fits(levels, product):
                return ArrayJob(layer, output, (), product, self._sources(product), levels)
        return None

    def _sources(self, product: Product) -> tuple[Layout, ...]:
        first, *others = sources = tuple(map(self._formats.codes, product.view.leaves))
        from_host = not others and first.tensor not in self._ops
        few_channels = first.shape[2] <= isa.PICTURE_PIXEL_BYTES and first.digits > 1
        kernel_is_wide = product.weights.shape[2] * product.view.block[1] > 1
        small = first.shape[1] + sum(product.leaf_padding[2:]) <= limits.MAX_SIDE
        if from_host and few_channels and kernel_is_wide and small and product.dilation[1] == 1:
            pad = first.offset if product.pad_value is None else product.pad_value
            margins = product.leaf_padding
            return (replace(first, form=Form.PICTURE, margins=margins, margin_value=pad),)
        return sources


def _searching(arithmetic: Arithmetic, stairs: Staircase | None) -> Arithmetic:
    if stairs is None:
        return arithmetic
    multipliers = np.where(stairs.falling, -arithmetic.multipliers, arithmetic.multipliers)
    return replace(arithmetic, multipliers=multipliers, stairs=stairs.table)


def _fits(levels: Levels, product: Product) -> bool:
    # Zero weights, which double the sums, also fill the lanes that groups and views leave out.
    dense = product.groups == 1 and product.view.is_whole
    scale = 1 if dense and (product.weights & 1).all() else 2
    return staircase.distances(levels.table, levels.negate, product.bounds, scale) is not None


def _is_small(pool: net.Pool) -> bool:
    return (
        pool.window[0] * pool.window[1] <= _MAX_POOL_PIXELS and max(pool.stride) <= _MAX_POOL_PIXELS
    )


def _pools_cheaply(product: Product, pool: net.Pool) -> bool:
    repeats = pool.window[0] * pool.window[1] / (pool.stride[0] * pool.stride[1]) - 1
    cheap = repeats * product.weights[0].size <= _MAX_REPEATED_INPUTS
    return cheap and max(product.leaf_stride) <= _MAX_POOLED_STRIDE
