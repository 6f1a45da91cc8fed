"""Jobs: the passes over a map that the hardware can make, each standing for several operations."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.compiler.views import View
from host.ir import network as net
from host.target.layout import TensorLayout


@dataclass(frozen=True, eq=False)
class ConvSpec:
    """What the array does: a grouped convolution of a view."""

    view: View
    weights: NDArray[Any]
    bounds: tuple[int, int]
    size: net.Pair
    """Of its output, before pooling."""
    groups: int = 1
    stride: net.Pair = (1, 1)
    dilation: net.Pair = (1, 1)
    padding: net.Sides = (0, 0, 0, 0)
    pad_value: int | None = None
    """None pads with the lowest code."""

    @property
    def leaf_stride(self) -> net.Pair:
        """The stride in the view's leaves; 0 along an axis with a single output."""
        y, x = (s * b * (n > 1) for s, b, n in zip(self.stride, self.view.block, self.size))
        return y, x

    @property
    def leaf_padding(self) -> net.Sides:
        (top, bottom, left, right), (height, width) = self.padding, self.view.block
        return top * height, bottom * height, left * width, right * width


@dataclass(frozen=True, eq=False)
class ThresholdPool:
    """The finish stage's thresholds and pooling."""

    table: NDArray[Any]
    """[C][3], rising, for the sums after `negate`."""
    negate: NDArray[Any]
    flip: NDArray[Any]
    window: net.Pair = (1, 1)
    stride: net.Pair = (1, 1)


@dataclass(frozen=True, eq=False)
class Arithmetic:
    """What the vector unit does with each channel's terms."""

    multipliers: NDArray[Any]
    """[2][C]: of the first term, and of the others."""
    shifts: tuple[int, ...]
    bias: NDArray[Any]
    relu: bool = False
    maximum: bool = False
    thresholds: NDArray[Any] | None = None
    """[C][4 ** digits - 1], rising, if the result is stored as codes."""

    @classmethod
    def plain(cls, channels: int) -> Arithmetic:
        return cls(np.ones((2, channels), np.int64), (0, 0), np.zeros(channels, np.int64))


@dataclass(frozen=True, eq=False)
class Job:
    layer: str
    output: TensorLayout
    operands: tuple[TensorLayout, ...]
    """Wide inputs of the vector unit."""

    @property
    def reads(self) -> tuple[TensorLayout, ...]:
        return self.operands


@dataclass(frozen=True, eq=False)
class ArrayJob(Job):
    conv: ConvSpec
    sources: tuple[TensorLayout, ...]
    """One for each leaf of the conv's view."""
    finish: ThresholdPool | Arithmetic | None
    """None stores the sums as they are."""
    phase: net.Pair = (0, 0)
    spread: net.Pair = (1, 1)
    """Pixel (y, x) of the job is pixel (y, x) * spread + phase of the output."""

    @property
    def reads(self) -> tuple[TensorLayout, ...]:
        return (*self.sources, *self.operands)

    @property
    def size(self) -> net.Pair:
        return self.output.shape[0] // self.spread[0], self.output.shape[1] // self.spread[1]

    @property
    def uses_vector_unit(self) -> bool:
        return isinstance(self.finish, Arithmetic)

    @property
    def pool(self) -> tuple[net.Pair, net.Pair]:
        """(window, stride)"""
        if isinstance(self.finish, ThresholdPool):
            return self.finish.window, self.finish.stride
        return (1, 1), (1, 1)


@dataclass(frozen=True, eq=False)
class VectorJob(Job):
    arithmetic: Arithmetic
    gather: net.Op | None = None
    """The pool or rearrangement that says which operands make a pixel; None for its own."""
