"""Reads a model's output as classes. Private to the package."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from host.ir import graph

if TYPE_CHECKING:
    from host.api.model import LoadedModel
    from host.inputs import Samples


@dataclass(frozen=True)
class Classifier:
    classes: int
    gives_indices: bool
    """Whether the model itself ranks the classes, and gives no scores."""

    @classmethod
    def of(cls, model: LoadedModel, samples: Samples) -> Classifier | None:
        """None for a model whose output is something else, such as a map or a single value."""
        if len(model.outputs) > 1:
            return None
        network = model.prepare(samples.read(0, 1))[0].network
        shape, ranks = network.tensors[network.output].shape, False
        for op in network.ops:
            if isinstance(getattr(op, "node", None), graph.TopK):
                shape, ranks = network.tensors[op.inputs[0]].shape, True
        size = math.prod(shape)
        return cls(size, ranks) if size > 1 and size in shape else None

    def rank(self, output: NDArray[Any], count: int) -> list[tuple[int, float | None]]:
        """One sample's best classes, with their scores. Of equals, the lowest comes first."""
        values = output.ravel()
        if self.gives_indices:
            return [(int(index), None) for index in values[:count]]
        order = np.argsort(-values.astype(np.float64), kind="stable")[:count]
        return [(int(index), float(values[index])) for index in order]
