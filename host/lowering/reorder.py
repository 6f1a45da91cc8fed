"""Moves elementwise steps in front of the layers that only move values.

A quantiser then sits straight after its convolution, and what moves is codes of a few bits. The
accelerator moves those with any number of channels, and far faster than 32-bit sums.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from typing import Any

import numpy as np

from host.ir import graph as g
from hw.isa import QWORD_LANES

_MOVES = (g.Concat, g.Select, g.SpaceToDepth, g.DepthToSpace, g.Upsample)


def steps_first(graph: g.Graph) -> g.Graph:
    """An equal graph. A tensor that keeps its name keeps its values."""
    shapes = dict(graph.shapes)
    readers = Counter(name for node in graph.nodes for name in node.inputs)
    producers: dict[str, g.Node] = {}

    def add(node: g.Node) -> None:
        move = producers.get(node.inputs[0])
        if isinstance(node, g.Elementwise) and node.per_channel and isinstance(move, _MOVES):
            # A move with several readers would be repeated, so it stays if it can run as it is.
            blocks = all(shapes[x][2] % QWORD_LANES == 0 for x in (*move.inputs, move.output))
            parts = None if blocks and readers[move.output] > 1 else _before(node, move, shapes)
            if parts is not None:
                outputs = []
                for part, x in zip(parts, move.inputs):
                    outputs.append(f"{node.output}\0{len(outputs)}")
                    shapes[outputs[-1]] = shapes[x]
                    add(replace(part, inputs=(x,), output=outputs[-1]))
                node = replace(move, inputs=tuple(outputs), output=node.output)
        producers[node.output] = node

    for node in graph.nodes:
        add(node)
    needed = {output.tensor for output in graph.outputs}
    for node in reversed(producers.values()):
        if node.output in needed:
            needed.update(node.inputs)
    nodes = tuple(node for node in producers.values() if node.output in needed)
    return replace(graph, shapes=shapes, nodes=nodes)


def _before(step: g.Elementwise, move: g.Node, shapes: dict[str, g.Shape]) -> list[Any] | None:
    """The step for each input of `move`, unless copies of one channel are treated differently."""
    widths = [shapes[x][2] for x in move.inputs]
    after = np.arange(shapes[move.output][2])
    if isinstance(move, g.Concat) and move.axis == 2:
        return [_for_channels(step, part) for part in np.split(after, np.cumsum(widths)[:-1])]
    if isinstance(move, (g.Concat, g.Upsample)):
        return [step] * len(widths)
    if isinstance(move, g.DepthToSpace):
        return [_for_channels(step, np.arange(widths[0]) % len(after))]
    origin = move.channels if isinstance(move, g.Select) else after % widths[0]
    target = np.zeros(widths[0], np.intp)
    target[origin] = after
    moved = _for_channels(step, target)
    again = _by_channel(_for_channels(moved, origin))
    same = all(np.array_equal(again[name], array) for name, array in _by_channel(step).items())
    return [moved] if same else None


def _by_channel(step: g.Elementwise) -> dict[str, Any]:
    arrays = {name: value for name, value in vars(step).items() if isinstance(value, np.ndarray)}
    return {name: array for name, array in arrays.items() if array.shape[2] > 1}


def _for_channels(step: g.Elementwise, channels: Any) -> g.Elementwise:
    return replace(step, **{name: a[:, :, channels] for name, a in _by_channel(step).items()})
