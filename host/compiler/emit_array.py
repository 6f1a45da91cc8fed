"""The commands of a job on the array."""

from __future__ import annotations

from itertools import product
from typing import NamedTuple

from host.compiler import steps, window
from host.compiler.builder import jumps
from host.compiler.emit_state import EmitState
from host.compiler.feed import Fed, Feeder
from host.compiler.jobs import Arithmetic, ArrayJob, ThresholdPool
from host.compiler.kernel import Kernel
from host.compiler.tile import Residence, Tile, Tiling
from host.target.layout import Box, cut
from hw import isa


class _Part(NamedTuple):
    """A chunk, with what its commands need."""

    number: int
    taps: bytes
    words: int


class ArrayEmitter:
    """Making one claims the room for its input; `emit` then writes the commands."""

    def __init__(self, state: EmitState, job: ArrayJob, kernel: Kernel, tiling: Tiling) -> None:
        kernel = kernel.on_every(tiling.line_step)
        self._state, self._job, self._kernel, self._tiling = state, job, kernel, tiling
        self._feeder = Feeder(state, job, kernel, tiling)
        self._x = window.axes(job)[1]
        self._chunks: list[steps.Chunk] = []
        self._parts: dict[window.Slab, list[_Part]] = {}
        for slab in window.slabs(kernel, tiling.slab_planes, tiling.slab_by_rows):
            planes = self._feeder.planes(slab)
            offsets = slab.offsets(kernel, job.sources[0].unit, tiling.line, planes)
            for chunk in steps.chunks(slab.cells, offsets, tiling.chunk_pairs):
                words = 1 + len(chunk.pairs) * len(kernel.exponents)
                part = _Part(len(self._chunks), steps.tap_table(job, kernel, chunk), words)
                self._parts.setdefault(slab, []).append(part)
                self._chunks.append(chunk)

    def emit(self, blank_weights: bool = False) -> None:
        """Slabs are walked back and forth, so that each turn finds the last ones on the chip."""
        tiling, slabs = self._tiling, list(self._parts)
        tiles = tiling.tiles(self._job, self._state.samples)
        for blocks in cut(self._kernel.blocks, tiling.pass_blocks):
            batches: dict[range, list[window.Slab]] = {}
            for batch in cut(blocks, tiling.batch_blocks):
                batches[batch], slabs = slabs, slabs[::-1]
            words = {block: self._ring_words(block, blank_weights) for block in blocks}
            self._emit_pass(tiles, batches, words)
            if tiling.residence is Residence.SLABS:
                tiles.reverse()

    def _ring_words(self, block: int, blank: bool) -> list[bytes]:
        config = self._state.config
        if blank:
            size = config.weight_beats * isa.BEAT_BYTES
            return [bytes(part.words * size) for parts in self._parts.values() for part in parts]
        return steps.ring_words(self._job, self._kernel, self._chunks, block, config.num_pe)

    def _emit_pass(
        self,
        tiles: list[Tile],
        batches: dict[range, list[window.Slab]],
        words: dict[int, list[bytes]],
    ) -> None:
        stay, ring = self._tiling.weights_stay, {}
        for tile, (batch, slabs) in product(tiles, batches.items()):
            done, release = 0, not stay or tile is tiles[-1]
            for slab in slabs:
                fed = self._feeder.feed(slab, tile)
                for part in self._parts[slab]:
                    if not stay or tile is tiles[0]:
                        content = b"".join(words[block][part.number] for block in batch)
                        ring[batch, part.number] = self._state.builder.append_weights(content)
                    self._conv(tile, batch, part, done, fed, ring[batch, part.number], release)
                    done += 1
            self._store(tile.outputs, batch)

    def _conv(
        self, tile: Tile, blocks: range, part: _Part, done: int, fed: Fed, ring: int, release: bool
    ) -> None:
        """`done` counts the chunks that these sums have been through."""
        y, x, unit, line = tile.phase.y, self._x, self._job.sources[0].unit, self._tiling.line
        images, lines, columns = tile.box
        step_count = len(part.taps) // isa.BEAT_BYTES
        taps, reading = self._state.taps.hold(step_count, {isa.Target.TAPS: part.taps})
        loops = {
            "pool_x": (x.pool, x.stride * unit),
            "pool_y": (y.pool, y.stride * line),
            "x": (len(columns), x.output_stride * unit),
            "y": (len(lines), y.output_stride * line),
            "image": (len(images), y.size * line),
        }
        moves = jumps(list(loops.values()), isa.LOCAL_BITS)
        top, left = y.position(lines.start), x.position(columns.start)
        origin = fed.origin + (images.start * y.size + top) * line + left * unit
        command = isa.Conv(
            **{f"last_{name}": turns - 1 for name, (turns, _) in loops.items()},
            **{f"jump_{name}": move for name, move in zip(loops, moves)},
            origin=origin % (1 << isa.LOCAL_BITS),
            last_block=len(blocks) - 1,
            left=left % (1 << isa.COORDINATE_BITS),
            top=top % (1 << isa.COORDINATE_BITS),
            stride_x=x.stride * (x.pool > 1),
            stride_y=y.stride * (y.pool > 1),
            output_stride_x=x.output_stride * (len(columns) > 1),
            output_stride_y=y.output_stride * (len(lines) > 1),
            width=x.size,
            height=y.size,
            taps=taps,
            last_step=step_count - 1,
            ring=ring,
            block_words=part.words,
            release=release,
            resume=done > 0,
            output=self._output() if done == len(self._chunks) - 1 else isa.Output.KEEP,
        )
        self._state.builder.add(command, [fed.reading, reading])

    def _output(self) -> isa.Output:
        if isinstance(self._job.finish, ThresholdPool):
            return isa.Output.CODES
        return isa.Output.HALF_SUMS if self._kernel.doubled else isa.Output.SUMS

    def _store(self, tile: Box, blocks: range) -> None:
        state, job = self._state, self._job
        box = tile.spread(job.spread, job.phase)
        if not isinstance(job.finish, Arithmetic):
            source = isa.Source.SUMS if job.finish is None else isa.Source.CODES
            state.store(job.output, blocks, box, [], source=source)
            return
        for block in blocks:
            terms = 1 + len(job.operands)
            state.store_vector(job.output, block, box, job.finish, terms, from_array=True)
            if job.operands:
                state.load_operands(job.operands, block, tile)
