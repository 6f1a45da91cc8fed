"""Brings a convolution's input into the feature buffer, loading only the lines that are missing."""

from __future__ import annotations

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.layout import Box, Form, Loop
from host.compiler.machine import Machine
from host.compiler.script import Access
from host.compiler.tile import Residence, Tiling
from host.compiler.window import Slab, axes
from hw import isa


class Fed(NamedTuple):
    origin: int
    """The address that pixel (0, 0) of image 0 would have in the slab's first plane."""
    reading: Access


class Feeder:
    def __init__(self, machine: Machine, job: ArrayJob, kernel: Kernel, tiling: Tiling) -> None:
        self._machine, self._job, self._kernel, self._tiling = machine, job, kernel, tiling
        self._y, self._x = axes(job)
        self._held, self._columns = range(0), range(0)
        self._base = 0
        """The address of line 0 of the columns that are held."""
        if tiling.residence is Residence.GIVEN:
            self._base = machine.places[job.sources[0]].address
        elif tiling.residence is Residence.WHOLE:
            self._base = machine.claim(len(kernel.planes) * tiling.plane)
        self._slots: dict[tuple[Slab, Box], int] = {}
        """Where the slabs on the chip lie, the one used longest ago first."""

    def planes(self, slab: Slab) -> NDArray[Any]:
        """Where each plane of a slab starts."""
        if self._tiling.residence is Residence.GIVEN:
            order = [self._kernel.planes[plane][1] for plane in slab.planes]
        else:
            order = range(len(slab.planes))
        return np.array(order, np.int64) * self._tiling.plane

    def feed(self, slab: Slab, tile: Box) -> Fed:
        tiling, residence = self._tiling, self._tiling.residence
        rows = self._y.reads(tile.lines, slab.rows)
        first, last = (tile.images[end] * self._y.size for end in (0, -1))
        lines = range(first + rows.start, last + rows.stop)
        columns = range(self._x.size)
        if residence in (Residence.RING, Residence.SLABS) and tiling.columns < self._job.size[1]:
            columns = self._x.reads(tile.columns, slab.columns)

        if residence is Residence.WHOLE:
            self._load(slab, range(self._held.stop, lines.stop), columns)
            self._held = range(max(self._held.stop, lines.stop))
        elif residence is Residence.SLABS:
            self._fill_slot(slab, tile, lines, columns)
        elif residence is Residence.RING:
            self._turn_ring(slab, lines, columns)

        starts = self._base + lines.start * tiling.line + self.planes(slab)
        reading = self._machine.features(starts, len(lines) * tiling.line, False)
        return Fed(self._base - columns.start * self._job.sources[0].unit, reading)

    def _fill_slot(self, slab: Slab, tile: Box, lines: range, columns: range) -> None:
        slots, size = self._slots, self._tiling.slab_qwords
        held = (slab, tile) in slots
        if held:
            address = slots.pop((slab, tile))
        elif len(slots) < self._machine.config.feature_words // size:
            address = self._machine.claim(size)
        else:
            address = slots.pop(next(iter(slots)))
        slots[slab, tile] = address
        self._base = address - lines.start * self._tiling.line
        if not held:
            self._load(slab, lines, columns)

    def _turn_ring(self, slab: Slab, lines: range, columns: range) -> None:
        held, line = self._held, self._tiling.line
        if columns != self._columns or lines.start not in held:
            held = range(lines.start, lines.start)
            self._base = self._machine.cursor - lines.start * line
        missing = range(held.stop, lines.stop)
        self._load(slab, missing, columns)
        self._machine.claim(len(missing) * line)
        stop = max(held.stop, lines.stop)
        self._held = range(max(held.start, stop - self._tiling.plane // line), stop)
        self._columns = columns

    def _load(self, slab: Slab, lines: range, columns: range) -> None:
        if not lines or not columns:
            return
        machine, tiling = self._machine, self._tiling
        starts = self._base + lines.start * tiling.line + self.planes(slab)

        def run_of(index: int) -> tuple[int, int]:
            source, block = self._kernel.planes[slab.planes[index]]
            return source, block - index

        # One command takes the consecutive blocks of one source.
        for (source, shift), members in groupby(range(len(slab.planes)), run_of):
            indices = list(members)
            layout = self._job.sources[source]
            placed, blocks = (
                machine.places[layout],
                range(indices[0] + shift, indices[-1] + shift + 1),
            )
            machine.script.load(
                isa.Target.PICTURE if layout.form is Form.PICTURE else isa.Target.FEATURES,
                placed.at(blocks.start, 0, lines.start, columns.start),
                layout.ddr_qwords(len(columns)),
                [
                    Loop(len(lines), placed.line, tiling.line),
                    Loop(len(blocks), placed.plane, tiling.plane),
                ],
                [
                    machine.lines(layout, blocks, lines, False),
                    machine.features(starts[indices], len(lines) * tiling.line, True),
                ],
                int(starts[indices[0]]),
            )
