"""Brings a convolution's input into the feature buffer, loading only the lines that are missing."""

from __future__ import annotations

from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from host.compiler.builder import Access
from host.compiler.emit_state import EmitState
from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.tile import Residence, Tile, Tiling
from host.compiler.window import Phase, Slab, axes
from host.target.layout import Form, Loop
from hw import isa


class Fed(NamedTuple):
    origin: int
    """The address that pixel (0, 0) of image 0 would have in the slab's first plane."""
    reading: Access


class _Strip(NamedTuple):
    """Some columns of a phase. Its lines count that phase's alone, through all images."""

    phase: Phase
    columns: range


class Feeder:
    def __init__(self, state: EmitState, job: ArrayJob, kernel: Kernel, tiling: Tiling) -> None:
        self._state, self._job, self._kernel, self._tiling = state, job, kernel, tiling
        self._x = axes(job)[1]
        self._held = range(0)
        self._strip: _Strip | None = None
        self._base = 0
        """The address of line 0 of the strip that is held."""
        if tiling.residence is Residence.GIVEN:
            self._base = state.places[job.sources[0]].address
        elif tiling.residence is Residence.WHOLE:
            self._base = state.claim(len(kernel.planes) * tiling.plane)
        self._slots: dict[tuple[Slab, Tile], int] = {}
        """Where the slabs on the chip lie, the one used longest ago first."""

    def planes(self, slab: Slab) -> NDArray[Any]:
        """Where each plane of a slab starts."""
        if self._tiling.residence is Residence.GIVEN:
            order = [self._kernel.planes[plane][1] for plane in slab.planes]
        else:
            order = range(len(slab.planes))
        return np.array(order, np.int64) * self._tiling.plane

    def feed(self, slab: Slab, tile: Tile) -> Fed:
        tiling, residence = self._tiling, self._tiling.residence
        y, box = tile.phase.y, tile.box
        rows = y.reads(box.lines, slab.rows)
        first, last = (box.images[end] * y.size for end in (0, -1))
        lines = range(first + rows.start, last + rows.stop)
        columns = range(self._x.size)
        if residence in (Residence.RING, Residence.SLABS) and tiling.columns < self._job.size[1]:
            columns = self._x.reads(box.columns, slab.columns)
        strip = _Strip(tile.phase, columns)

        if residence is Residence.WHOLE:
            self._load(slab, range(self._held.stop, lines.stop), strip)
            self._held = range(max(self._held.stop, lines.stop))
        elif residence is Residence.SLABS:
            self._fill_slot(slab, tile, lines, strip)
        elif residence is Residence.RING:
            self._turn_ring(slab, lines, strip)

        starts = self._base + lines.start * tiling.line + self.planes(slab)
        reading = self._state.features(starts, len(lines) * tiling.line, False)
        return Fed(self._base - columns.start * self._job.sources[0].unit, reading)

    def _fill_slot(self, slab: Slab, tile: Tile, lines: range, strip: _Strip) -> None:
        slots, size = self._slots, self._tiling.slab_qwords
        held = (slab, tile) in slots
        if held:
            address = slots.pop((slab, tile))
        elif len(slots) < self._state.config.feature_words // size:
            address = self._state.claim(size)
        else:
            address = slots.pop(next(iter(slots)))
        slots[slab, tile] = address
        self._base = address - lines.start * self._tiling.line
        if not held:
            self._load(slab, lines, strip)

    def _turn_ring(self, slab: Slab, lines: range, strip: _Strip) -> None:
        held, line = self._held, self._tiling.line
        if strip != self._strip or lines.start not in held:
            held = range(lines.start, lines.start)
            self._base = self._state.cursor - lines.start * line
        missing = range(held.stop, lines.stop)
        self._load(slab, missing, strip)
        self._state.claim(len(missing) * line)
        stop = max(held.stop, lines.stop)
        self._held = range(max(held.start, stop - self._tiling.plane // line), stop)
        self._strip = strip

    def _load(self, slab: Slab, lines: range, strip: _Strip) -> None:
        own, height = strip.phase.lines, self._job.sources[0].height
        evenly_spaced = len(own) * own.step == height
        while lines and strip.columns:
            image, first = divmod(lines.start, len(own))
            count = len(lines) if evenly_spaced else min(len(lines), len(own) - first)
            start = image * height + own[first]
            stored = range(start, start + count * own.step, own.step)
            self._copy(slab, stored, strip.columns, self._base + lines.start * self._tiling.line)
            lines = lines[count:]

    def _copy(self, slab: Slab, lines: range, columns: range, address: int) -> None:
        state, tiling = self._state, self._tiling
        starts = address + self.planes(slab)

        def run_of(index: int) -> tuple[int, int]:
            source, block = self._kernel.planes[slab.planes[index]]
            return source, block - index

        # One command takes the consecutive blocks of one source.
        for (source, shift), members in groupby(range(len(slab.planes)), run_of):
            indices = list(members)
            layout = self._job.sources[source]
            placed, blocks = (
                state.places[layout],
                range(indices[0] + shift, indices[-1] + shift + 1),
            )
            state.builder.load(
                isa.Target.PICTURE if layout.form is Form.PICTURE else isa.Target.FEATURES,
                placed.at(blocks.start, 0, lines.start, columns.start),
                layout.ddr_qwords(len(columns)),
                [
                    Loop(len(lines), lines.step * placed.line, tiling.line),
                    Loop(len(blocks), placed.plane, tiling.plane),
                ],
                [
                    state.lines(layout, blocks, lines, False),
                    state.features(starts[indices], len(lines) * tiling.line, True),
                ],
                int(starts[indices[0]]),
            )
