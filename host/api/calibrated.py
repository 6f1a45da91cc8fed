"""A model whose float parts are rounded, with ranges from sample inputs."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from host import calibration
from host.api import arrays
from host.api.arrays import Arrays
from host.api.model import LoadedModel
from host.api.pixels import normalised
from host.errors import XnoriteError
from host.ir.graph import Graph
from host.ir.network import Network
from host.ir.signature import Pixels, Signature

Batches = Callable[[], Iterable[Any]]
"""Gives the samples a few at a time, each lot as `Device.run` would take it."""

_SAMPLES_AT_ONCE = 16


class CalibratedModel(LoadedModel):
    def __init__(self, signature: Signature, graph: Graph, batches: Batches) -> None:
        super().__init__(signature)
        self.graph, self._batches = graph, batches
        self.calibration = calibration.calibrate(graph, self._own_inputs())
        self._rounded: dict[Pixels, calibration.Rounded] = {}

    def with_graph(self, graph: Graph) -> CalibratedModel:
        """Another graph on the same inputs, calibrated on the same samples."""
        return CalibratedModel(self.signature, graph, self._batches)

    def variant(self, pixels: Pixels) -> Network:
        if pixels not in self._rounded:
            rounded = calibration.lower_graph(self.calibration, self.signature, pixels)
            # Of two threads that lower at once, both go on with the first one's result.
            self._rounded.setdefault(pixels, rounded)
        return self._rounded[pixels].network

    def lowering_of(self, network: Network) -> calibration.Rounded:
        """How one of this model's networks came from the graph."""
        return next(each for each in self._rounded.values() if each.network is network)

    def _own_inputs(self) -> Iterator[Arrays]:
        for batch in self._batches():
            try:
                inputs, pixels = arrays.checked(self.signature, batch)
            except XnoriteError as error:
                raise XnoriteError(f"cannot calibrate: {error}") from None
            for start in range(0, len(inputs[0]), _SAMPLES_AT_ONCE):
                some = (x[start : start + _SAMPLES_AT_ONCE] for x in inputs)
                yield tuple(
                    normalised(spec, x) if is_pixels else x
                    for spec, x, is_pixels in zip(self.signature.inputs, some, pixels)
                )
