"""How a convolution is cut into commands.

The loops, from the outermost: passes over blocks of outputs, strips of columns, bands of lines or
of images, batches of the pass's blocks, and then slabs and chunks of the kernel.
"""

from __future__ import annotations

from enum import Enum
from typing import NamedTuple

from host.compiler.jobs import ArrayJob
from host.compiler.kernel import Kernel
from host.compiler.layout import Box, ceil_div, cut
from host.compiler.window import Pitch, Slab, axes
from hw.config import Config


class Residence(Enum):
    GIVEN = "The job before has left the input on the chip."
    WHOLE = "The input is loaded once, a band at a time, and stays."
    RING = "Each plane runs round the buffer, so a strip's lines are loaded once in a pass."
    SLABS = "Each slab of a tile takes the place of the one that was used longest ago."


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

    @property
    def outputs(self) -> int:
        return self.images * self.lines * self.columns

    @property
    def slab_qwords(self) -> int:
        return self.slab_planes * self.plane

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


class Work:
    """What is to be tiled, and the counts that follow from a tiling."""

    def __init__(self, job: ArrayJob, kernel: Kernel, samples: int, config: Config) -> None:
        self.job, self.kernel, self.samples, self.config = job, kernel, samples, config
        self.source, self.whole = job.sources[0], Slab.whole(kernel)
        self.y, self.x = axes(job)
        self.pitch = Pitch(kernel, self.source.unit)
        self.planes, self.blocks = len(kernel.planes), len(kernel.blocks)
        self.pool = self.y.pool * self.x.pool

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
