"""Estimates a tiling's cycles in closed form, which is quick enough to rank thousands."""

from __future__ import annotations

import math
from itertools import product
from typing import NamedTuple

from host.compiler.tile import Residence, Tiling, TilingProblem
from host.compiler.window import total_read
from host.target import timing
from host.target.layout import Form, ceil_div
from hw import isa


class Estimate(NamedTuple):
    cycles: float
    least: float
    """The best that can be hoped for, if the array and DDR hardly wait for each other."""
    commands: int


def estimate(work: TilingProblem, tiling: Tiling) -> Estimate:
    """The slower of the array and DDR, with the time in which the one waits for the other."""
    config, job, blocks, digits = work.config, work.job, work.blocks, work.source.digits
    chunks, words = work.chunks(tiling)
    passes = ceil_div(blocks, tiling.pass_blocks)
    gap = timing.group_gap(job.output.form is Form.WIDE or job.uses_vector_unit, config)
    group = max((words - chunks) * digits, chunks * (config.rows + 1), gap)
    commands = chunks * ceil_div(tiling.pass_blocks, tiling.batch_blocks)

    def block_cycles(pixels: int) -> float:
        overhead = chunks * timing.BLOCK + commands * timing.CONV / tiling.pass_blocks
        return ceil_div(pixels * work.pool, config.rows) * group + overhead

    tiles = compute = 0
    for (height, _), alike in work.phases.items():
        sizes = zip((work.samples, height, job.size[1]), tiling[1:])
        cuts = [((total // n, n), (total % n > 0, total % n)) for total, n in sizes]
        for (a, images), (b, lines), (c, columns) in product(*cuts):
            tiles += (count := alike * a * b * c)
            compute += count * blocks * block_cycles(images * lines * columns)
    first = block_cycles(tiling.outputs)

    word = timing.burst(config.weight_beats)
    opening, features, overlaps = _feature_cycles(work, tiling, tiles, passes)
    weights = blocks * words * word * (1 if tiling.weights_stay else tiles)
    stores = _store_cycles(work, tiling)
    listed = tiles * passes * (commands + 2)
    traffic = features + weights + stores + listed * timing.burst(isa.COMMAND_BEATS)
    if words * digits * tiling.slab_planes > config.tap_words * work.planes:  # Slabs share taps.
        traffic += tiles * blocks * timing.burst(words * digits)

    # A pass's first tile runs at the pace of its weights, where they have not been prefetched.
    pass_words, pass_first = tiling.pass_blocks * words, tiling.pass_blocks * first
    waits = opening + words / chunks * word
    waits += max(0, (pass_words - words / chunks) * word - pass_first + first / chunks)
    if tiling.weights_stay:
        late = (2 * pass_words - config.weight_words) * word
        waits += (passes - 1) * max(0, late - 2 * (pass_first - first / chunks))
    waits += 0 if overlaps else features
    ending = first / chunks if weights > features + stores else pass_first
    if (slabs := work.slabs(tiling)) > 1:
        # The very first batch needs every slab, as well as its weights.
        batch = tiling.batch_blocks
        waits = max(waits, slabs * opening + batch * (words * word - first) + first / chunks)
        ending = batch * first / chunks
    cycles = max(compute + waits, traffic + ending) + 0.02 * (traffic + compute)
    return Estimate(cycles, max(1.03 * compute, 0.98 * traffic), listed)


def _feature_cycles(
    work: TilingProblem, tiling: Tiling, tiles: int, passes: int
) -> tuple[float, float, bool]:
    """DDR's cycles for the first tile's first slab and for all; and whether loads run ahead."""
    if tiling.residence is Residence.GIVEN:
        return 0, 0, True
    stays, width = tiling.residence is Residence.WHOLE, work.job.size[1]
    strips = 1 if stays else ceil_div(width, tiling.columns)
    span = work.x.size
    if strips > 1:
        span = total_read(work.x, width, tiling.columns, work.whole.columns) / strips
    qwords = work.source.ddr_qwords(math.ceil(span))
    rows = work.whole.rows[:1] if tiling.slab_by_rows else work.whole.rows
    held = work.lines_read(tiling.images, tiling.lines, len(rows))
    fresh = min(held, tiling.lines * work.y.output_stride) if tiling.images == 1 else held
    joined = strips == work.line_step == 1 and tiling.line == qwords
    run = max(fresh, 1) if joined else 1
    beats = ceil_div(qwords * run, 2) if strips == 1 else (qwords + 1) / 2
    each_line = timing.burst(beats) / run
    if work.source.form is Form.PICTURE:
        each_line = tiling.line / 2
    opening = held * each_line * tiling.slab_planes
    if tiling.residence is Residence.SLABS:
        # Each batch and each pass but the first begins with a buffer full of slabs that it needs.
        slabs, slots = work.slabs(tiling), work.config.feature_words // tiling.slab_qwords
        batches = ceil_div(tiling.pass_blocks, tiling.batch_blocks)
        each_tile = slabs + (batches - 1) * max(0, slabs - slots)
        loads = each_tile * tiles * passes - (passes - 1) * min(slots, slabs * tiles)
        lines = _strip_lines(work, tiling, rows) * strips / tiles
        planes = work.planes / ceil_div(work.planes, tiling.slab_planes)
        return opening, loads * planes * lines * each_line, slots > 1
    lines = work.samples * sum(alike * y.size for (_, y), alike in work.phases.items())
    total = lines * each_line * work.planes * strips
    overlaps = stays or (held + fresh) * tiling.line <= tiling.plane
    return opening, total * (1 if stays else passes), overlaps


def _strip_lines(work: TilingProblem, tiling: Tiling, rows: range) -> int:
    """The lines that the tiles of one strip read, where none keeps any for the next."""
    bands, total = ceil_div(work.samples, tiling.images), 0
    for (height, y), alike in work.phases.items():
        in_one_image = total_read(y, height, tiling.lines, rows)
        total += alike * ((work.samples - bands) * y.size + bands * in_one_image)
    return total


def _store_cycles(work: TilingProblem, tiling: Tiling) -> float:
    job, (height, width) = work.job, work.job.size
    run = tiling.columns * (tiling.lines if tiling.columns == width and not work.phased else 1)
    runs = work.samples * height * width * work.blocks / run
    operands = len(job.operands) * isa.WIDE_BEATS * run
    return runs * timing.burst((run * job.output.unit + 1) / 2 + operands)
