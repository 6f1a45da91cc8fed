"""How a convolution is cut into commands.

The loops, from the outermost: passes over blocks of outputs, strips of columns, phases, bands of
lines or of images, batches of the pass's blocks, and then slabs and chunks of the kernel.
"""

from __future__ import annotations

from collections import Counter
from enum import Enum
from typing import NamedTuple

from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.window import Phase, Pitch, Slab, axes, phases
from host.target.layout import Box, ceil_div, cut
from hw.config import Config


class Residence(Enum):
    GIVEN = "The job before has left the input on the chip."
    WHOLE = "The input is loaded once, a band at a time, and stays."
    RING = "Each plane runs round the buffer, so a strip's lines are loaded once in a pass."
    SLABS = "Each slab of a tile takes the place of the one that was used longest ago."


class Tile(NamedTuple):
    phase: Phase
    box: Box
    """Its lines count those of the phase."""

    @property
    def outputs(self) -> Box:
        lines = self.box.lines
        return self.box._replace(lines=self.phase.outputs[lines.start : lines.stop])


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
    batch_blocks: int = 0
    """Blocks that go through a tile's chunks together, and so share the memory of kept sums."""
    weights_stay: bool = False
    """Whether a pass loads its weights once, or for every tile."""
    line_step: int = 1
    """Between the lines of the input that lie next to each other in the feature buffer."""

    @property
    def outputs(self) -> int:
        return self.images * self.lines * self.columns

    @property
    def slab_qwords(self) -> int:
        return self.slab_planes * self.plane

    def tiles(self, job: ArrayJob, samples: int) -> list[Tile]:
        return [
            Tile(phase, Box(images, lines, columns))
            for columns in cut(range(job.size[1]), self.columns)
            for phase in phases(job, self.line_step)
            for images in cut(range(samples), self.images)
            for lines in cut(range(len(phase.outputs)), self.lines)
        ]


class TilingProblem:
    """What is to be tiled, and the counts that follow from a tiling."""

    def __init__(
        self, job: ArrayJob, kernel: Kernel, samples: int, config: Config, line_step: int = 1
    ) -> None:
        self.job, self.samples, self.config, self.line_step = job, samples, config, line_step
        self.kernel = kernel = kernel.on_every(line_step)
        self.source, self.whole = job.sources[0], Slab.whole(kernel)
        self.phases = Counter((len(phase.outputs), phase.y) for phase in phases(job, line_step))
        """How many have each height of the output and walk."""
        self.phased = sum(self.phases.values()) > 1
        self.height = max(height for height, _ in self.phases)
        self.y, self.x = max(y for _, y in self.phases), axes(job)[1]
        """`y` is that of the phase with the most lines of input."""
        self.pitch = Pitch(kernel, self.source.unit)
        self.planes, self.blocks = len(kernel.planes), len(kernel.blocks)
        self.pool = self.y.pool * self.x.pool

    def whole_strides(self) -> tuple[int, int]:
        """(line, plane) if all the input of a phase is on the chip."""
        line = self.pitch.line(self.source.width)
        return line, self.samples * self.y.size * line | 1

    def whole_qwords(self) -> int:
        return self.planes * self.whole_strides()[1]

    def lines_read(self, images: int, lines: int, rows: int) -> int:
        return (images - 1) * self.y.size + self.y.most(lines, rows)

    def slabs(self, tiling: Tiling) -> int:
        return len(self._pairs(tiling))

    def chunks(self, tiling: Tiling) -> tuple[int, int]:
        """(chunks, words of the ring) for one block."""
        pairs = self._pairs(tiling)
        chunks = sum(ceil_div(count, tiling.chunk_pairs) for count in pairs)
        return chunks, chunks + sum(pairs) * len(self.kernel.exponents)

    def _pairs(self, tiling: Tiling) -> list[int]:
        return self.pitch.pairs(tiling.slab_planes, tiling.slab_by_rows, tiling.line)
