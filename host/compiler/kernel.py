"""Cuts a job's weights into cells: the weights that meet one qword of the window."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.compiler.jobs import ArrayJob, ThresholdPool
from host.target.layout import Form, ceil_div
from hw import isa


@dataclass(frozen=True, eq=False)
class Kernel:
    """Blocks of outputs that read the same cells. Cells are sorted by plane, y and x."""

    blocks: range
    planes: list[tuple[int, int]]
    """(source, block of its channels) for each plane of the input; the last may come twice."""
    plane: NDArray[Any]
    y: NDArray[Any]
    x: NDArray[Any]
    left: int
    """The first column that is read, which in a picture lies before the first cell's."""
    lanes: NDArray[Any]
    weights: NDArray[Any]
    """int16 [output][cell][lane]: twice the model's if `doubled`, else all odd."""
    exponents: tuple[int, ...]
    """The weights are a sum of ±1 times 2 to each of these."""
    doubled: bool
    constant: NDArray[Any]
    """What the sources' offsets add to each output's sum."""

    def on_every(self, line_step: int) -> Kernel:
        """The same weights, for an input of which only every so many lines are held."""
        return replace(self, y=self.y // line_step)

    def signs(self, outputs: slice, cells: NDArray[Any]) -> Iterator[NDArray[Any]]:
        """For each exponent, where that plane of the weights is -1."""
        odd, count = self.weights[outputs][:, cells], len(self.exponents) - self.doubled
        if self.doubled:
            yield odd < 0
            odd = odd - np.where(odd < 0, np.int16(-1), np.int16(1))
        bits = (odd + ((1 << count) - 1)) >> 1
        for exponent in range(count):
            yield bits & 1 << exponent == 0


def kernels(job: ArrayJob, num_pe: int) -> list[Kernel]:
    conv = job.conv
    outputs = len(conv.weights)
    per_group = outputs // conv.groups

    def groups_of(block: int) -> range:
        last = min((block + 1) * num_pe, outputs) - 1
        return range(block * num_pe // per_group, last // per_group + 1)

    found = []
    for groups, alike in groupby(range(ceil_div(outputs, num_pe)), groups_of):
        blocks = list(alike)
        found.append(_kernel(job, range(blocks[0], blocks[-1] + 1), groups, num_pe))
    return found


def _kernel(job: ArrayJob, blocks: range, groups: range, num_pe: int) -> Kernel:
    conv, view = job.conv, job.conv.view
    outputs = np.arange(blocks.start * num_pe, min(blocks.stop * num_pe, len(conv.weights)))
    _, height, width, depth = conv.weights.shape

    # Where each input of the groups lies: [ky][kx][input].
    inputs = np.arange(groups.start * depth, groups.stop * depth, dtype=np.int64)
    ky, kx, at = np.meshgrid(np.arange(height), np.arange(width), inputs, indexing="ij")
    y = ky * conv.dilation[0] * view.block[0] + view.dy[at]
    x = kx * conv.dilation[1] * view.block[1] + view.dx[at]
    block, lane = np.divmod(view.channel[at], num_pe)
    left = int(x.min())
    if job.sources[0].form is Form.PICTURE:
        behind = (x.max() - x) % (num_pe // isa.PICTURE_PIXEL_BYTES)
        x, lane = x + behind, lane + behind * isa.PICTURE_PIXEL_BYTES
    shape = (len(job.sources), int(block.max()) + 1, int(y.max()) + 1, int(x.max()) + 1)
    keys, cell = np.unique(
        np.ravel_multi_index((view.leaf[at], block, y, x), shape), return_inverse=True
    )
    cell = cell.reshape(at.shape)
    source, block, y, x = np.unravel_index(keys, shape)
    planes, plane = np.unique(source * shape[1] + block, return_inverse=True)

    weights = np.zeros((len(blocks) * num_pe, len(keys), num_pe), np.int16)
    group = outputs // (len(conv.weights) // conv.groups) - groups.start
    for index in range(len(groups)):
        rows, own = np.flatnonzero(group == index), np.s_[..., index * depth : (index + 1) * depth]
        part = conv.weights[outputs[rows]].reshape(len(rows), -1)
        weights[rows[0] : rows[-1] + 1, cell[own].ravel(), lane[own].ravel()] = part
    if isinstance(job.finish, ThresholdPool):
        weights[np.flatnonzero(job.finish.negate[outputs])] *= -1

    lanes = np.zeros(len(keys), np.int64)
    np.maximum.at(lanes, cell.ravel(), lane.ravel() + 1)
    live = np.arange(num_pe) < lanes[:, None]
    if job.sources[0].form is Form.PICTURE:
        live &= np.arange(num_pe) % isa.PICTURE_PIXEL_BYTES < job.sources[0].shape[2]
    doubled = not (weights[: len(outputs)] & 1 | ~live).all()
    weights <<= doubled
    offsets = np.array([layout.offset for layout in job.sources], np.int64)[source]
    constant = weights.sum(axis=2, dtype=np.int64) @ offsets
    if not doubled:
        weights[len(outputs) :] = 1
        weights[:, ~live] = 1
    largest = max(int(weights.max()), -int(weights.min()), 2 * doubled) - doubled
    exponents = (*[0] * doubled, *range(largest.bit_length()))
    sources = [divmod(int(key), shape[1]) for key in planes]
    if len(sources) % 2 and _is_lopsided(y, x * job.sources[0].unit, plane == plane[-1]):
        # A second copy of the last plane lies at the other parity, and takes half of its cells.
        plane[len(plane) - np.count_nonzero(plane == plane[-1]) // 2 :] += 1
        sources.append(sources[-1])
    return Kernel(blocks, sources, plane, y, x, left, lanes, weights, exponents, doubled, constant)


def _is_lopsided(y: NDArray[Any], offset: NDArray[Any], cells: NDArray[Any]) -> bool:
    """Whether these cells all lie in one bank at any pitch, as they do at an even dilation."""
    y, offset = y[cells], offset[cells]
    return len(y) > 3 and not ((y - y[0]) & 1 | (offset - offset[0]) & 1).any()
