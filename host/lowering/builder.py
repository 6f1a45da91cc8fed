"""The integer network under construction, and what lowering asks about its values."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from host.ir import bounds
from host.ir import network as net
from host.lowering.analysis import GraphAnalysis
from host.lowering.draft import Draft
from host.lowering.values import Addition, Value

FLOAT32_WHOLE = 1 << 24
"""Up to here float32 holds every whole number."""


class Builder(Draft):
    def __init__(self, analysis: GraphAnalysis) -> None:
        super().__init__(analysis.graph)
        self.analysis = analysis
        self.additions: list[Addition] = []
        self.forms: dict[tuple[str, Value], Value] = {}
        """What each function of `forms` has made of a value."""
        self.checkpoints: list[Value] = []

    def is_float(self, value: Value) -> bool:
        return value.terms[0].tensor not in self.ranges

    def on_host(self, value: Value) -> bool:
        return all(isinstance(self.producers[term.tensor], net.HostOp) for term in value.terms)

    def narrow(self, value: Value) -> bool:
        return self.tensors[value.tensor].narrow

    def shape(self, value: Value) -> tuple[int, ...]:
        return self.tensors[value.terms[0].tensor].shape

    def largest(self, tensor: str) -> bounds.Ranges:
        """int64 [C]: the greatest magnitude in each channel of an integer tensor."""
        return np.abs(self.ranges[tensor]).max(axis=0)

    def owner(self, tensor: str, host: bool = False) -> str:
        """The layer that is charged for finishing `tensor`, on the host or the accelerator."""
        producer = self.producers[tensor]
        finished = isinstance(producer, net.Threshold)
        elsewhere = isinstance(producer, net.HostOp) != host
        return self.layer if finished or elsewhere else producer.name

    def mark_if_exact(self, value: Value) -> Value:
        """Marks a value as `float32_exact` if float32 sums reach it without any rounding."""
        unit = np.where(value.scale == 0, 1.0, np.abs(value.scale))
        offset = value.offset / unit
        power_of_two = np.frexp(unit)[0] == 0.5
        whole = offset == np.rint(offset)
        small = self.largest(value.tensor) + np.abs(offset) < FLOAT32_WHOLE
        return replace(value, float32_exact=bool((power_of_two & whole & small).all()))
