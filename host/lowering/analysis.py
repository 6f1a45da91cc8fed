"""What folding needs to know about the graph as a whole."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.ir import evaluate
from host.ir import graph as g
from host.ir.host_ops import run_steps
from host.lowering import grids

_PROBE_BLOCKS = 4


class GraphAnalysis:
    def __init__(
        self, graph: g.Graph, normalise: Sequence[tuple[g.Elementwise, ...]], pixels: bool
    ) -> None:
        """`normalise` turns the probe's pixels into each input. `pixels` says that all are so."""
        self.graph, self.pixels = graph, pixels
        self.readers = Counter(name for node in graph.nodes for name in node.inputs)
        self.grids = {n: grids.of_weights(n.weights) for n in graph.nodes if isinstance(n, g.Conv)}

        self.raw = {each.tensor for each in graph.inputs}
        """The tensors that no convolution has had a part in."""
        for node in graph.nodes:
            if not isinstance(node, g.Conv) and self.raw.issuperset(node.inputs):
                self.raw.add(node.output)

        self.wanted: set[str] = set()
        """The tensors that lead to quantised weights, with no float weights on the way."""
        for node in reversed(graph.nodes):
            if self.grids[node] if isinstance(node, g.Conv) else node.output in self.wanted:
                self.wanted.update(node.inputs)

        self.peaks: dict[str, float] = {}
        self._probe = self._run_probe(normalise)

    def peak(self, name: str) -> float:
        """The largest magnitude in a tensor, on two pictures of full contrast: fine and coarse."""
        while name not in self.peaks:
            tensor, x = next(self._probe)
            self.peaks[tensor] = float(np.abs(x[np.isfinite(x)]).max(initial=0))
        return self.peaks[name]

    def _run_probe(
        self, normalise: Sequence[tuple[g.Elementwise, ...]]
    ) -> Iterator[tuple[str, NDArray[Any]]]:
        values, random = {}, np.random.RandomState(0)
        for entry, steps in zip(self.graph.entries, normalise):
            height, width, _ = shape = self.graph.shapes[entry.output]
            fine = random.randint(0, 2, shape).astype(np.float32) * 255
            down, across = (np.arange(side) * _PROBE_BLOCKS // side for side in (height, width))
            values[entry.output] = run_steps(steps, np.stack([fine, fine[down][:, across]]))
            yield entry.output, values[entry.output]
        unread = self.readers.copy()
        for node in self.graph.nodes[len(self.graph.inputs) :]:
            values[node.output] = evaluate.apply(node, *(values[name] for name in node.inputs))
            yield node.output, values[node.output]
            unread.subtract(node.inputs)
            values = {name: x for name, x in values.items() if unread[name]}
