"""What each tensor of a graph is expected to hold, judged from sample inputs."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.errors import XnoriteError
from host.ir import evaluate
from host.ir import graph as g

Array = NDArray[Any]
Range = NDArray[Any]
"""float64 [2][C]: the least and the greatest value of each channel."""

_WORKING_VALUES = 1 << 21
_POINTS = 65
_MOVES = (g.Pool, g.Upsample, g.DepthToSpace, g.SpaceToDepth, g.Gather, g.Concat)
_LEAST_SHARE = 1 / 8


@dataclass(frozen=True)
class Calibration:
    graph: g.Graph
    samples: int
    expected: dict[str, Range]
    """What the samples reached, with head-room for inputs that were not among them."""
    means: dict[str, Array]

    def guarded(self, tensor: str) -> Range:
        """The expected range, but with no channel far smaller than the others.

        A channel that the samples hardly woke may be as loud as the rest on another input. That
        is likeliest in small maps, whose channels answer to whole kinds of object.
        """
        height, width, _ = self.graph.shapes[tensor]
        looks = math.sqrt(self.samples) * height * width
        share = min(1.0, max(_LEAST_SHARE, 4 / looks**0.3))
        span = self.expected[tensor]
        loudest = np.array([[min(span.min(), 0)], [max(span.max(), 0)]])
        return hull(span, share * loudest.repeat(span.shape[1], axis=1))


def calibrate(graph: g.Graph, batches: Iterable[Sequence[Array]]) -> Calibration:
    """Each batch has an array for each input, of the model's own values. None is kept."""
    seen = {node.output: _Seen() for node in graph.nodes[: -len(graph.outputs)]}
    step = max(1, _WORKING_VALUES // max(map(math.prod, graph.shapes.values())))
    samples = 0
    for batch in batches:
        for start in range(0, len(batch[0]), step):
            _observe(graph, [x[start : start + step] for x in batch], seen)
        samples += len(batch[0])
    if samples == 0:
        raise XnoriteError("calibration needs at least one sample")

    room = 1.1 + 0.5 / math.sqrt(samples)
    expected: dict[str, Range] = {}
    for node in graph.nodes[: -len(graph.outputs)]:
        inputs = [expected[name] for name in node.inputs if name in expected]
        expected[node.output] = _expect(node, inputs, seen[node.output], room)
    means = {name: each.mean for name, each in seen.items()}
    return Calibration(graph, samples, expected, means)


def widened(span: Range, factor: float) -> Range:
    middle = span.mean(axis=0)
    return middle + (span - middle) * factor


def hull(*spans: Array) -> Range:
    """The least range that holds these ranges, or values for each channel."""
    rows = np.vstack(spans)
    return np.stack([rows.min(axis=0), rows.max(axis=0)])


def points(span: Range) -> Array:
    """Values that cover each channel's range, and the one nearest to 0, where steps bend."""
    return np.vstack([np.linspace(span[0], span[1], _POINTS), np.clip(0, *span)])


class _Seen:
    """The finite values of one tensor."""

    def __init__(self) -> None:
        self.span: Range | None = None
        self._total: Array | float = 0.0
        self._count = 0

    def add(self, x: Array) -> None:
        rows = x.reshape(-1, x.shape[-1])
        span = np.stack([rows.min(axis=0), rows.max(axis=0)])
        if not np.isfinite(span).all():
            return self.add(np.where(np.isfinite(rows), rows, 0))
        self.span = hull(span.astype(np.float64), span if self.span is None else self.span)
        self._total = self._total + rows.sum(axis=0, dtype=np.float64)
        self._count += len(rows)

    @property
    def mean(self) -> Array:
        return np.asarray(self._total) / self._count

    def with_room(self, room: float) -> Range:
        assert self.span is not None
        return self.mean + (self.span - self.mean) * room


def _observe(graph: g.Graph, inputs: list[Array], seen: dict[str, _Seen]) -> None:
    last_reader = {name: node for node in graph.nodes for name in node.inputs}
    values = {each.tensor: x for each, x in zip(graph.inputs, inputs)}
    for node in graph.nodes[: -len(graph.outputs)]:
        values[node.output] = evaluate.apply(node, *(values[name] for name in node.inputs))
        if isinstance(node, g.Conv) and not np.isfinite(values[node.output]).all():
            raise XnoriteError(
                f"layer {node.name!r} gives values that are not finite on the calibration "
                "samples; check the model, and the mean and deviation"
            )
        seen[node.output].add(values[node.output])
        values = {name: x for name, x in values.items() if last_reader.get(name) is not node}


def _expect(node: g.Node, inputs: list[Range], seen: _Seen, room: float) -> Range:
    """Head-room is given to sums, and passes through later steps: a ReLU6 still ends at 6."""
    if isinstance(node, g.Elementwise) and node.per_channel:
        image = evaluate.apply(node, points(inputs[0])[:, None, None], dtype=np.float64)[:, 0, 0]
        image = np.where(np.isfinite(image), image, seen.mean)
        if isinstance(node, (g.Function, g.Table)):
            limit = np.abs(seen.with_room(room**2)).max()
            image = image.clip(-limit, limit)
        return hull(image, seen.with_room(1))
    if isinstance(node, g.Concat) and node.axis == 2:
        return np.concatenate(inputs, axis=1)
    if isinstance(node, g.Select):
        return inputs[0][:, node.channels]
    span = seen.with_room(room)
    if isinstance(node, _MOVES) and getattr(node, "mode", "") != "sum":
        least, greatest = min(x.min() for x in inputs), max(x.max() for x in inputs)
        return hull(span.clip(least, greatest), seen.with_room(1))
    return span
