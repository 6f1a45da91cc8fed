"""One run of fine-tuning, from the model's file to the content of the new one."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from host.api.calibrated import CalibratedModel
from host.api.model import LoadedModel, SourceModel
from host.errors import XnoriteError
from host.ir import graph as g
from host.ir.evaluate import Array
from host.tools.finetune import parts, statistics
from host.tools.finetune.data import Data, gathered
from host.tools.finetune.document import Document, Field
from host.tools.finetune.tail import Tail, trained_fields

if TYPE_CHECKING:
    from host.api.device import Device

Progress = Callable[[float], None]
"""Takes the share of the work that is done."""

_STATISTICS_SAMPLES = 1024
_VALUES_AT_ONCE = 1 << 22
_SAMPLES_AT_ONCE = 256


class Tuner:
    def __init__(
        self, path: Path, model: LoadedModel, convs: int | None, keep_statistics: bool
    ) -> None:
        """`model` is the file at `path`, loaded with its mean and deviation."""
        self._model, self._document = model, Document(path)
        graph = self._document.graph()
        self.classes = graph.shapes[parts.scores(graph)][2]

        binary, classifier = parts.convolutions(graph)
        convs = min(1, len(binary)) if convs is None else convs
        if convs > len(binary):
            raise XnoriteError(
                f"cannot retrain {convs} binary convolutions: "
                f"{path} has {len(binary)} before its classifier"
            )
        retrained = [*binary[len(binary) - convs :], classifier]
        self.retrained = [node.name for node in retrained]
        norms = [n for n in graph.nodes if isinstance(n, g.BatchNorm) and not keep_statistics]
        self.refreshed = [node.name for node in norms]

        self._first = Field.of(retrained[0], "weights")
        needed = [Field.of(node, "weights") for node in retrained]
        needed += [Field.of(node, name) for node in norms for name in statistics.fields(node)]
        wanted = trained_fields(parts.tail(graph, retrained[0]), retrained)
        claimed = self._document.claim(dict.fromkeys(needed + wanted))
        self._fields = {f for f in claimed if f in wanted or f.name in statistics.MEASURED}
        for field in needed:
            if field not in claimed:
                hint = "; --keep-statistics leaves it alone" if field.kind is g.BatchNorm else ""
                raise XnoriteError(
                    f"{path}: cannot tell where the file stores the {field.name} of "
                    f"'{field.node}'{hint}"
                )

    def content(self, compressed: bool) -> bytes:
        return self._document.content(compressed)

    def correct(self, device: Device, data: Data, progress: Progress) -> int:
        """How many samples the model, as it would be written now, gets right."""
        graph = self._document.graph()
        batches = self._run(device, graph, parts.scores(graph), data, progress)
        found = np.concatenate([scores.argmax(axis=3).ravel() for scores in batches])
        return int((found == data.truth).sum())

    def refresh(
        self, device: Device, data: Data, rng: np.random.Generator, progress: Progress
    ) -> None:
        """Measures each batch norm's input in turn, since it depends on the ones before."""
        data = replace(data, chosen=np.sort(rng.permutation(data.chosen)[:_STATISTICS_SAMPLES]))
        for done, name in enumerate(self.refreshed):
            graph = self._document.graph()
            node = Field(name, g.BatchNorm, "mean").find(graph.nodes)
            assert isinstance(node, g.BatchNorm)

            def advance(share: float, done: int = done) -> None:
                progress((done + share) / len(self.refreshed))

            inputs = self._run(device, graph, node.inputs[0], data, advance)
            for field, values in statistics.refreshed(node, inputs).items():
                self._document.write(Field.of(node, field), values)

    def prepare(self, device: Device, data: Data, progress: Progress) -> None:
        """Runs the frozen layers, and keeps their output for every epoch."""
        graph = self._document.graph()
        first = self._first.find(graph.nodes)
        assert first is not None
        nodes = parts.tail(graph, first)
        features = self._run(device, graph, nodes[0].inputs[0], data, progress)
        self._features, self._truth = gathered(features, len(data)), data.truth
        self.tail = Tail(nodes, self._document, self._fields, device)

    def epoch(
        self,
        number: int,
        epochs: int,
        batch: int,
        rate: float,
        rng: np.random.Generator,
        progress: Progress,
    ) -> float:
        """Epoch `number`, from 0, of a cosine schedule. Returns the mean loss."""
        order = rng.permutation(len(self._truth))
        # No short last batch: a batch norm needs company.
        batches = np.array_split(order, max(1, len(order) // batch))
        losses = []
        for done, chosen in enumerate(batches):
            decay = (1 + math.cos(math.pi * (number + done / len(batches)) / epochs)) / 2
            losses.append(self.tail.step(self._features[chosen], self._truth[chosen], rate * decay))
            progress((done + 1) / len(batches))
        self.tail.save()
        return float(np.mean(losses))

    def _run(
        self, device: Device, graph: g.Graph, tensor: str, data: Data, progress: Progress
    ) -> Iterator[Array]:
        """`tensor` for each batch of the data."""
        assert isinstance(self._model, (SourceModel, CalibratedModel))
        model = self._model.with_graph(parts.up_to(graph, tensor))
        largest = max(math.prod(graph.shapes[name]) for name in (graph.input, tensor))
        size = min(max(1, _VALUES_AT_ONCE // largest), _SAMPLES_AT_ONCE)
        for number, x in enumerate(data.batches(size)):

            def advance(samples: float, before: int = number * size) -> None:
                progress((before + samples) / len(data))

            yield device.run(model, x, progress=advance).output
