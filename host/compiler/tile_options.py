"""Lists the tilings that fit the buffers."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import product

from host.compiler import steps
from host.compiler.emit_state import EmitState
from host.compiler.jobs import Arithmetic, ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.tile import Residence, Tiling, TilingProblem
from host.compiler.window import line_steps
from host.target.layout import ceil_div
from hw import isa

_MAX_TILE_PIXELS = 1 << 15
_MAX_BLOCKS = 1 << isa.Conv.widths()["last_block"]
_MAX_OUTPUT_STRIDE = (1 << isa.Conv.widths()["output_stride_x"]) - 1
_STRIP_CHOICES = 4
_SLAB_DIVISORS = (1, 2, 3, 4, 6)
"""Thinner slabs fill the buffer better and load further ahead, but take more commands."""


def tilings(
    state: EmitState, job: ArrayJob, kernel: Kernel
) -> Iterator[tuple[TilingProblem, Tiling]]:
    config, source = state.config, job.sources[0]
    given = state.places[source].on_chip
    rings = (config.weight_words // 2, config.weight_words // 6)
    limits = sorted({steps.pair_limit(kernel, source.digits, words, config) for words in rings})
    distances = [1] if given else [1, *line_steps(job, kernel)]
    works = [TilingProblem(job, kernel, state.samples, config, step) for step in distances]
    # An input that fits must stay, in no more room, since the output may lie right behind it.
    if (room := works[0].whole_qwords()) <= config.feature_words:
        works = [work for work in works if not work.phased and work.whole_qwords() <= room]
    for work in works:
        for placement, limit in product(_placements(work, given), limits):
            placed = placement._replace(chunk_pairs=limit, line_step=work.line_step)
            for tiling in _schedules(work, placed):
                yield work, tiling


def _placements(work: TilingProblem, given: bool) -> Iterator[Tiling]:
    """Tile sizes, each with a way to hold its input."""
    config, height, width = work.config, work.height, work.job.size[1]
    # A command cannot hop between outputs that lie very far apart.
    down, across = (
        1 if axis.output_stride > _MAX_OUTPUT_STRIDE else _MAX_TILE_PIXELS
        for axis in (work.y, work.x)
    )
    bands = [(1, lines) for lines in _sizes(min(height, down))]
    bands += [(images, height) for images in _sizes(work.samples)[1:] if height <= down]
    line, plane = work.whole_strides()
    stays = given or (work.whole_qwords() <= config.feature_words and not work.phased)
    tried = 0
    for columns in reversed(_sizes(min(width, across))):
        fitting = False
        for images, lines in bands:
            pixels = images * lines * columns * work.pool
            if pixels > _MAX_TILE_PIXELS:
                break
            tile = images, lines, columns
            if stays:
                residence = Residence.GIVEN if given else Residence.WHOLE
                yield Tiling(residence, *tile, line, plane, work.planes, False)
                fitting |= pixels <= config.partial_pixels
                continue
            for tiling in _partial_placements(work, *tile):
                ring = tiling.residence is Residence.RING
                fitting |= ring and lines > 1 and pixels <= config.partial_pixels
                yield tiling
        tried += fitting
        if tried == _STRIP_CHOICES:
            return


def _partial_placements(
    work: TilingProblem, images: int, lines: int, columns: int
) -> Iterator[Tiling]:
    room, planes, all_rows = work.config.feature_words, work.planes, len(work.whole.rows)
    whole_width = columns == work.job.size[1]
    span = work.x.size if whole_width else work.x.most(columns, len(work.whole.columns))
    line = work.pitch.line(span)
    tile = images, lines, columns, line
    ring = room // planes - 1 | 1
    if work.lines_read(images, lines, all_rows) * line <= ring:
        yield Tiling(Residence.RING, *tile, ring, planes, False)
    if images * lines * columns * work.pool > work.config.partial_pixels:
        return
    # A slab takes half the buffer at most, so that the next can load, unless none would fit.
    for rows, share in ((all_rows, 2), (1, 2), (1, 1)):
        plane = work.lines_read(images, lines, rows) * line | 1
        if most := min(room // share // plane, planes):
            for size in sorted({_slab_size(planes, most // n) for n in _SLAB_DIVISORS}):
                yield Tiling(Residence.SLABS, *tile, plane, size, rows < all_rows)
            return


def _slab_size(planes: int, most: int) -> int:
    most = max(most, 1)
    most -= most % 2 * (1 < most < planes)
    # A short last slab would be over before the next tile's first has loaded.
    even = _even(planes, most)
    return min(most, even + even % 2)


def _schedules(work: TilingProblem, tiling: Tiling) -> Iterator[Tiling]:
    """The ways to bring the weights to these tiles."""
    most = min(work.blocks, _MAX_BLOCKS)
    if isinstance(work.job.finish, Arithmetic):
        most = min(most, isa.COEFFICIENT_SLOTS, isa.THRESHOLD_ENTRIES // 4**work.job.output.digits)
    chunks, words = work.chunks(tiling)
    batch = most if chunks == 1 else work.config.partial_pixels // (tiling.outputs * work.pool)
    if not batch:
        return
    if work.slabs(tiling) == 1 < chunks:
        batch = 1  # With all the input at hand, blocks gain nothing from going together.
    yield tiling._replace(pass_blocks=most, batch_blocks=_even(most, batch))
    fitting = min(most, work.config.weight_words // words)
    for blocks in sorted({fitting, fitting // 2, fitting // 4} - {0}):
        even = _even(work.blocks, blocks)
        yield tiling._replace(pass_blocks=even, batch_blocks=_even(even, batch), weights_stay=True)


def _even(total: int, most: int) -> int:
    """The size that cuts `total` as evenly as can be, into the fewest parts of at most `most`."""
    return ceil_div(total, ceil_div(total, most))


def _sizes(limit: int) -> list[int]:
    """Small sizes, then ones that divide `limit` evenly into ever fewer parts."""
    sizes, parts = set(range(1, min(limit, 8) + 1)), 1
    while limit // parts >= 8:
        size = ceil_div(limit, parts)
        sizes |= {size, min(ceil_div(size, 4) * 4, limit)}
        parts += max(1, parts // 3)
    return sorted(sizes)
