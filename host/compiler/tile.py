"""Chooses how a convolution is cut into commands, by an estimate of each way's cycles.

The loops, from the outermost: passes over blocks of outputs, strips of columns, bands of lines or
of images, and then slabs and chunks of the kernel.
"""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum
from itertools import product
from typing import NamedTuple

from host.compiler import steps, timing
from host.compiler.jobs import Arithmetic, ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.layout import Box, Form, ceil_div, cut
from host.compiler.window import Pitch, Slab, axes
from host.errors import XnoriteError
from hw import isa
from hw.config import Config

_MAX_TILE_PIXELS = 1 << 15
_MAX_BLOCKS = 1 << isa.Conv.widths()["last_block"]
_MAX_HOP = (1 << isa.Conv.widths()["hop_x"]) - 1
_STRIP_CHOICES = 4


class Residence(Enum):
    GIVEN = "The job before has left the input on the chip."
    WHOLE = "The input is loaded once, a band at a time, and stays."
    RING = "Each plane runs round the buffer, so a strip's lines are loaded once in a pass."
    SLABS = "Each tile loads one slab after the other."


class Tiling(NamedTuple):
    residence: Residence
    images: int
    lines: int
    columns: int
    line: int
    plane: int
    """`line` and `plane` are the strides in the feature buffer."""
    slab_planes: int
    slab_by_rows: bool
    chunk_pairs: int = 0
    pass_blocks: int = 0
    weights_stay: bool = False
    """Whether a pass loads its weights once, or for every tile."""

    def tiles(self, samples: int, size: tuple[int, int]) -> list[Box]:
        return [
            Box(images, lines, columns)
            for columns in cut(range(size[1]), self.columns)
            for images in cut(range(samples), self.images)
            for lines in cut(range(size[0]), self.lines)
        ]


def whole_strides(job: ArrayJob, kernel: Kernel, samples: int) -> tuple[int, int]:
    """(line, plane) if all of the job's input is on the chip."""
    source = job.sources[0]
    line = Pitch(kernel, source.unit).line(source.width)
    return line, samples * source.height * line | 1


def choose(job: ArrayJob, kernel: Kernel, samples: int, given: bool, config: Config) -> Tiling:
    planner = _Planner(job, kernel, samples, config)
    tilings = [full for part in planner.placements(given) for full in planner.schedules(part)]
    if not tilings:
        raise XnoriteError(f"the window of layer {job.layer!r} does not fit in the feature buffer")
    return min(tilings, key=planner.cycles)


def _sizes(limit: int) -> list[int]:
    """Small sizes, then ones that divide `limit` evenly into ever fewer parts."""
    sizes, parts = set(range(1, min(limit, 8) + 1)), 1
    while limit // parts >= 8:
        size = ceil_div(limit, parts)
        sizes |= {size, min(ceil_div(size, 4) * 4, limit)}
        parts += max(1, parts // 3)
    return sorted(sizes)


class _Planner:
    def __init__(self, job: ArrayJob, kernel: Kernel, samples: int, config: Config) -> None:
        self._job, self._kernel, self._samples, self._config = job, kernel, samples, config
        self._source, self._whole = job.sources[0], Slab.whole(kernel)
        self._y, self._x = axes(job)
        self._pitch = Pitch(kernel, self._source.unit)
        self._planes, self._blocks = len(kernel.planes), len(kernel.blocks)
        self._pool = self._y.pool * self._x.pool
        rings = (config.weight_words // 2, config.weight_words // 6)
        self._limits = {steps.pair_limit(kernel, self._source.digits, n, config) for n in rings}

    def placements(self, given: bool) -> Iterator[Tiling]:
        """Tile sizes, each with a way to hold its input."""
        room, (height, width) = self._config.feature_words, self._job.size
        # A command cannot hop between outputs that lie very far apart.
        down, across = (
            1 if axis.hop > _MAX_HOP else _MAX_TILE_PIXELS for axis in (self._y, self._x)
        )
        bands = [(1, lines) for lines in _sizes(min(height, down))]
        bands += [(images, height) for images in _sizes(self._samples)[1:] if height <= down]
        line, plane = whole_strides(self._job, self._kernel, self._samples)
        stays = given or plane * self._planes <= room
        tried = 0
        for columns in reversed(_sizes(min(width, across))):
            fitting = False
            for images, lines in bands:
                pixels = images * lines * columns * self._pool
                if pixels > _MAX_TILE_PIXELS:
                    break
                tile = images, lines, columns
                if stays:
                    residence = Residence.GIVEN if given else Residence.WHOLE
                    yield Tiling(residence, *tile, line, plane, self._planes, False)
                    fitting |= pixels <= self._config.partial_pixels
                    continue
                for tiling in self._partial_placements(*tile):
                    ring = tiling.residence is Residence.RING
                    fitting |= ring and lines > 1 and pixels <= self._config.partial_pixels
                    yield tiling
            tried += fitting
            if tried == _STRIP_CHOICES:
                return

    def _partial_placements(self, images: int, lines: int, columns: int) -> Iterator[Tiling]:
        room, planes = self._config.feature_words, self._planes
        whole_width = columns == self._job.size[1]
        span = self._x.size if whole_width else self._x.most(columns, len(self._whole.columns))
        line = self._pitch.line(span)
        tile = images, lines, columns, line
        ring = room // planes - 1 | 1
        if self._lines_read(images, lines, len(self._whole.rows)) * line <= ring:
            yield Tiling(Residence.RING, *tile, ring, planes, False)
        if images * lines * columns * self._pool > self._config.partial_pixels:
            return
        # A slab takes half the buffer, so that the next can load, unless none would fit.
        for rows, share in ((len(self._whole.rows), 2), (1, 2), (1, 1)):
            plane = self._lines_read(images, lines, rows) * line | 1
            if most := min(room // share // plane, planes):
                most -= most % 2 * (1 < most < planes)
                # A short last slab would be over before the next tile's first has loaded.
                even = ceil_div(planes, ceil_div(planes, most))
                most = min(most, even + even % 2)
                yield Tiling(Residence.SLABS, *tile, plane, most, rows < len(self._whole.rows))
                return

    def _lines_read(self, images: int, lines: int, rows: int) -> int:
        return (images - 1) * self._y.size + self._y.most(lines, rows)

    def _pairs(self, tiling: Tiling) -> list[int]:
        return self._pitch.pairs(tiling.slab_planes, tiling.slab_by_rows, tiling.line)

    def _slabs(self, tiling: Tiling) -> int:
        return len(self._pairs(tiling))

    def _chunks(self, tiling: Tiling) -> tuple[int, int]:
        """(chunks, words of the ring) for one block."""
        pairs = self._pairs(tiling)
        chunks = sum(ceil_div(count, tiling.chunk_pairs) for count in pairs)
        return chunks, chunks + sum(pairs) * len(self._kernel.exponents)

    def schedules(self, tiling: Tiling) -> Iterator[Tiling]:
        """The ways to bring the weights to these tiles."""
        config = self._config
        pixels = tiling.images * tiling.lines * tiling.columns * self._pool
        most = min(self._blocks, _MAX_BLOCKS)
        if self._slabs(tiling) > 1:
            most = min(most, config.partial_pixels // pixels)
        if isinstance(self._job.finish, Arithmetic):
            stairs = isa.STAIR_ENTRIES // 4**self._job.output.digits
            most = min(most, isa.COEFFICIENT_SLOTS, stairs)
        for limit in sorted(self._limits):
            tiling = tiling._replace(chunk_pairs=limit)
            chunks, words = self._chunks(tiling)
            if chunks > 1 and pixels > config.partial_pixels:
                continue
            yield tiling._replace(pass_blocks=most)
            fitting = min(most, config.weight_words // words)
            for blocks in sorted({fitting, fitting // 2, fitting // 4} - {0}):
                even = ceil_div(self._blocks, ceil_div(self._blocks, blocks))
                yield tiling._replace(pass_blocks=even, weights_stay=True)

    def cycles(self, tiling: Tiling) -> float:
        """The slower of the array and DDR, with the time in which the one waits for the other."""
        config, job, blocks = self._config, self._job, self._blocks
        chunks, words = self._chunks(tiling)
        passes = ceil_div(blocks, tiling.pass_blocks)
        gap = timing.group_gap(job.output.form is Form.WIDE or job.uses_vector_unit, config)
        group = max((words - chunks) * self._source.digits, chunks * (config.rows + 1), gap)
        commands = chunks * (tiling.pass_blocks if self._slabs(tiling) == 1 < chunks else 1)

        def block_cycles(pixels: int) -> float:
            overhead = chunks * timing.BLOCK + commands * timing.CONV / tiling.pass_blocks
            return ceil_div(pixels * self._pool, config.rows) * group + overhead

        tiles = compute = 0
        totals = self._samples, *job.size
        cuts = [
            ((total // n, n), (total % n > 0, total % n)) for total, n in zip(totals, tiling[1:])
        ]
        for (a, images), (b, lines), (c, columns) in product(*cuts):
            tiles += a * b * c
            compute += a * b * c * blocks * block_cycles(images * lines * columns)
        first = block_cycles(tiling.images * tiling.lines * tiling.columns)

        word = timing.burst(config.weight_beats)
        opening, features, overlaps = self._feature_cycles(tiling, tiles, passes)
        weights = blocks * words * word * (1 if tiling.weights_stay else tiles)
        stores = self._store_cycles(tiling)
        traffic = features + weights + stores + tiles * passes * (commands + 2) * timing.burst(3)
        if words * self._source.digits > config.tap_words:
            traffic += tiles * blocks * timing.burst(words * self._source.digits)

        # A pass's first tile runs at the pace of its weights, where they have not been prefetched.
        pass_words, pass_first = tiling.pass_blocks * words, tiling.pass_blocks * first
        waits = opening + words / chunks * word
        waits += max(0, (pass_words - words / chunks) * word - pass_first + first / chunks)
        if tiling.weights_stay:
            late = (2 * pass_words - config.weight_words) * word
            waits += (passes - 1) * max(0, late - 2 * (pass_first - first / chunks))
        waits += 0 if overlaps else features
        ending = first / chunks if weights > features + stores else pass_first
        return max(compute + waits, traffic + ending) + 0.02 * (traffic + compute)

    def _feature_cycles(self, tiling: Tiling, tiles: int, passes: int) -> tuple[float, float, bool]:
        """DDR's cycles for the first tile's input and for all; and whether loads run ahead."""
        if tiling.residence is Residence.GIVEN:
            return 0, 0, True
        stays = tiling.residence is Residence.WHOLE
        strips = 1 if stays else ceil_div(self._job.size[1], tiling.columns)
        span = self._x.most(tiling.columns, len(self._whole.columns))
        qwords = self._source.ddr_qwords(self._x.size if strips == 1 else span)
        rows = 1 if tiling.slab_by_rows else len(self._whole.rows)
        held = self._lines_read(tiling.images, tiling.lines, rows)
        fresh = min(held, tiling.lines * self._y.hop) if tiling.images == 1 else held
        joined = strips == 1 and tiling.line == qwords
        run = max(fresh, 1) if joined else 1
        each_line = timing.burst(ceil_div(qwords * run, 2) + (strips > 1) / 2) / run
        if self._source.form is Form.PICTURE:
            each_line = tiling.line / 2
        opening = held * each_line * tiling.slab_planes
        if tiling.residence is Residence.SLABS:
            overlaps = 2 * tiling.slab_planes * tiling.plane <= self._config.feature_words
            return opening, opening * self._slabs(tiling) * tiles * passes, overlaps
        total = self._samples * self._y.size * each_line * self._planes * strips
        overlaps = stays or (held + fresh) * tiling.line <= tiling.plane
        return opening, total * (1 if stays else passes), overlaps

    def _store_cycles(self, tiling: Tiling) -> float:
        output, (height, width) = self._job.output, self._job.size
        run = tiling.columns * (tiling.lines if tiling.columns == width else 1)
        runs = self._samples * height * width * self._blocks / run
        operands = len(self._job.operands) * isa.WIDE_BEATS * run
        return runs * timing.burst((run * output.unit + 1) / 2 + operands)
