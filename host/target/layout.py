"""How tensors lie in DDR and in the feature buffer."""

from __future__ import annotations

from dataclasses import dataclass
from enum import Enum
from typing import NamedTuple

from host.numerics.geometry import Sides
from hw import isa

WIDE_QWORDS = 2 * isa.WIDE_BEATS
PICTURE_ALIGN = isa.BEAT_BYTES // isa.PICTURE_PIXEL_BYTES
"""A picture's lines are whole beats."""


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def cut(whole: range, size: int) -> list[range]:
    return [whole[start : start + size] for start in range(0, len(whole), size)]


class Form(Enum):
    CODES = "qword[block][image][y][x][digit]; with one digit and one image, TCA's layout"
    WIDE = "int32[block][image][y][x][32]"
    PICTURE = "uint8[image][y][x][4], with the first layer's padding as a margin"


@dataclass(frozen=True)
class TensorLayout:
    """One stored copy of a tensor. Codes and bytes hold the value less `offset`."""

    tensor: str
    shape: tuple[int, ...]
    form: Form
    digits: int = 0
    offset: int = 0
    margins: Sides = (0, 0, 0, 0)
    margin_value: int = 0

    @property
    def height(self) -> int:
        return self.shape[0] + sum(self.margins[:2])

    @property
    def width(self) -> int:
        width = self.shape[1] + sum(self.margins[2:])
        align = PICTURE_ALIGN if self.form is Form.PICTURE else 1
        return ceil_div(width, align) * align

    @property
    def unit(self) -> int:
        """Qwords of one pixel of one block, once on the chip."""
        if self.form is Form.CODES:
            return self.digits
        return WIDE_QWORDS if self.form is Form.WIDE else isa.PICTURE_DIGITS

    def blocks(self, num_pe: int) -> int:
        return ceil_div(self.shape[2], num_pe)

    def ddr_qwords(self, pixels: int) -> int:
        if self.form is Form.PICTURE:
            return pixels * isa.PICTURE_PIXEL_BYTES // isa.QWORD_BYTES
        return pixels * self.unit

    def sample_qwords(self, num_pe: int) -> int:
        return self.blocks(num_pe) * self.ddr_qwords(self.height * self.width)


class Box(NamedTuple):
    """Some pixels of some images."""

    images: range
    lines: range
    columns: range

    @property
    def pixels(self) -> int:
        return len(self.images) * len(self.lines) * len(self.columns)

    def flat_lines(self, height: int) -> range:
        """From its first line to its last, counted through the images."""
        first, last = (self.images[end] * height + self.lines[end] for end in (0, -1))
        return range(first, last + 1)

    def spread(self, factor: tuple[int, ...], phase: tuple[int, ...]) -> Box:
        """The pixels (y, x) * factor + phase."""
        lines, columns = (
            range(part.start * step + start, part[-1] * step + start + 1, part.step * step)
            for part, step, start in zip(self[1:], factor, phase)
        )
        return Box(self.images, lines, columns)


class Loop(NamedTuple):
    turns: int
    stride: int
    local_stride: int = 0


@dataclass(frozen=True)
class Placed:
    """A layout at an address, with its strides. All count qwords."""

    layout: TensorLayout
    address: int
    line: int
    plane: int
    on_chip: bool = False

    def at(self, block: int, image: int, y: int, x: int) -> int:
        lines = image * self.layout.height + y
        return self.address + block * self.plane + lines * self.line + self.layout.ddr_qwords(x)

    def start(self, block: int, box: Box) -> int:
        return self.at(block, box.images.start, box.lines.start, box.columns.start)

    def loops(self, box: Box) -> list[Loop]:
        """Over the pixels of `box`, the innermost first."""
        return [
            Loop(len(box.columns), box.columns.step * self.layout.unit),
            Loop(len(box.lines), box.lines.step * self.line),
            Loop(len(box.images), self.layout.height * self.line),
        ]
