"""Which input pixels a tile of outputs reads, and how they lie in the feature buffer."""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from host.compiler import steps
from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.target.layout import PICTURE_ALIGN, Form, ceil_div, cut


class Axis(NamedTuple):
    """One direction of the window walk, in input pixels."""

    size: int
    padding: int
    stride: int
    pool: int
    output_stride: int
    """Between outputs, after pooling."""
    align: int

    def position(self, output: int) -> int:
        return output * self.output_stride - self.padding

    def reads(self, outputs: range, taps: range) -> range:
        """The pixels of the map that these outputs read through these taps."""
        first = self.position(outputs[0]) + taps[0]
        stop = self.position(outputs[-1]) + (self.pool - 1) * self.stride + taps.stop
        first, stop = (min(max(end, 0), self.size) for end in (first, stop))
        return range(first // self.align * self.align, ceil_div(stop, self.align) * self.align)

    def most(self, outputs: int, taps: int) -> int:
        """The longest that `reads` can be."""
        span = (outputs - 1) * self.output_stride + (self.pool - 1) * self.stride + taps
        return min(span + 2 * (self.align - 1), self.size)


@functools.lru_cache(maxsize=4096)
def total_read(axis: Axis, total: int, outputs: int, taps: range) -> int:
    """The lengths of all `Axis.reads`, when `total` outputs are cut into parts of `outputs`."""
    return sum(len(axis.reads(part, taps)) for part in cut(range(total), outputs))


def axes(job: ArrayJob) -> tuple[Axis, Axis]:
    """(y, x)"""
    source, (window, pool_stride) = job.sources[0], job.pool
    picture = source.form is Form.PICTURE
    top, _, left, _ = (0, 0, 0, 0) if picture else job.conv.leaf_padding
    down, across = job.conv.leaf_stride
    align = PICTURE_ALIGN if picture else 1
    return (
        Axis(source.height, top, down, window[0], down * pool_stride[0], 1),
        Axis(source.width, left, across, window[1], across * pool_stride[1], align),
    )


class Phase(NamedTuple):
    """Lines of the output, with the only lines of the input that they read."""

    outputs: range
    lines: range
    y: Axis
    """The walk, as if there were no other lines."""


def line_steps(job: ArrayJob, kernel: Kernel) -> list[int]:
    """The distances, above 1, between the lines that a tile needs.

    One that divides the output stride skips lines that no window reads. The dilation cuts the
    map into phases, in each of which the kernel's rows are neighbours, so that its halo is small.
    """
    y = axes(job)[0]
    within_window = math.gcd(y.stride * (y.pool > 1), *kernel.y.tolist())
    return sorted({math.gcd(within_window, y.output_stride), within_window} - {0, 1})


def phases(job: ArrayJob, line_step: int) -> list[Phase]:
    y, height = axes(job)[0], job.size[0]
    count, found = line_step // math.gcd(line_step, y.output_stride), []
    for first in range(min(count, height)):
        top, offset = divmod(y.position(first), line_step)
        lines = range(offset, y.size, line_step)
        stride, output_stride = y.stride // line_step, y.output_stride * count // line_step
        walk = y._replace(size=len(lines), padding=-top, stride=stride, output_stride=output_stride)
        found.append(Phase(range(first, height, count), lines, walk))
    return found


@dataclass(frozen=True, eq=False)
class Slab:
    """Cells whose inputs are in the feature buffer together."""

    cells: NDArray[Any]
    planes: range
    rows: range
    columns: range

    @classmethod
    def of(cls, kernel: Kernel, cells: NDArray[Any]) -> Slab:
        plane, y = kernel.plane[cells], kernel.y[cells]
        planes, rows = (range(int(a.min()), int(a.max()) + 1) for a in (plane, y))
        return cls(cells, planes, rows, range(kernel.left, int(kernel.x.max()) + 1))

    @classmethod
    def whole(cls, kernel: Kernel) -> Slab:
        return cls.of(kernel, np.arange(len(kernel.plane), dtype=np.int64))

    def offsets(self, kernel: Kernel, unit: int, line: int, planes: NDArray[Any]) -> NDArray[Any]:
        """Each cell's place, where the slab's planes start at `planes`."""
        plane = planes[kernel.plane[self.cells] - self.planes.start]
        return plane + kernel.y[self.cells] * line + kernel.x[self.cells] * unit


def slabs(kernel: Kernel, planes: int, by_rows: bool) -> list[Slab]:
    """Slabs of so many planes; `by_rows` cuts them further, into single rows of the kernel."""
    keys = kernel.plane // planes * (int(kernel.y.max()) + 1) + kernel.y * by_rows
    return [Slab.of(kernel, np.flatnonzero(keys == key)) for key in np.unique(keys)]


class Pitch:
    """Lines are as short as they can be, or a qword longer if that pairs the cells better.

    Planes are always an odd number of qwords apart.
    """

    def __init__(self, kernel: Kernel, unit: int) -> None:
        self._kernel, self._unit = kernel, unit
        self._known: dict[tuple[int, bool, int], list[int]] = {}

    def line(self, columns: int) -> int:
        qwords, planes = columns * self._unit, len(self._kernel.planes)
        return min(qwords, qwords + 1, key=lambda line: self.pairs(planes, False, line))

    def pairs(self, planes: int, by_rows: bool, line: int) -> list[int]:
        """The steps of each of `slabs`, for one digit and one plane of weights."""
        key = planes, by_rows, line % 2
        if key not in self._known:
            starts = np.arange(planes, dtype=np.int64)
            self._known[key] = [
                steps.pair_count(slab.offsets(self._kernel, self._unit, line, starts))
                for slab in slabs(self._kernel, planes, by_rows)
            ]
        return self._known[key]
