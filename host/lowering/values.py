"""How a float tensor of the graph is held while folding, and the network under construction."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from host.ir import bounds
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import run_steps
from host.lowering.analysis import GraphAnalysis
from host.target.limits import why_unsupported

Array = NDArray[Any]


class Term(NamedTuple):
    tensor: str
    scale: Array
    """float64 [C]"""


@dataclass(frozen=True, eq=False)
class Value:
    """`steps` of (the sum of the terms + `offset`), none of which has been computed yet.

    Putting the work off lets a whole chain of steps become one table of thresholds. There are two
    terms only after an inexact add. A float tensor is always alone, with scale 1 and offset 0.
    """

    terms: tuple[Term, ...]
    offset: Array
    """float64 [C]"""
    steps: tuple[g.Elementwise, ...] = ()
    float32_exact: bool = False
    """Whether the source framework starts the steps from this very number. Computing them in
    float32 then reproduces its rounding; otherwise float64 comes closest."""
    source_tensor: str = ""
    """The graph's tensor that this equals, if any."""
    layer: str | None = None
    """The layer that is charged for adding up the terms."""

    @classmethod
    def of(cls, tensor: str, scale: Array, offset: Array | float = 0.0, **more: Any) -> Value:
        return cls((Term(tensor, scale),), np.zeros(len(scale)) + offset, **more)

    @property
    def tensor(self) -> str:
        (term,) = self.terms
        return term.tensor

    @property
    def scale(self) -> Array:
        (term,) = self.terms
        return term.scale

    def affine(self, factor: Array | float, addend: Array | float = 0.0) -> Value:
        """Of a value that has no steps."""
        terms = tuple(Term(tensor, scale * factor) for tensor, scale in self.terms)
        return replace(self, terms=terms, offset=self.offset * factor + addend, source_tensor="")

    def moved_to(self, tensor: str) -> Value:
        return replace(self, terms=(Term(tensor, self.scale),), source_tensor="")

    def at(self, x: Array) -> Array:
        """The float values where the tensor holds `x`, whose last axis is the channels."""
        with np.errstate(all="ignore"):
            y = np.array(
                x * self.scale + self.offset, np.float32 if self.float32_exact else np.float64
            )
            y = run_steps(self.steps, y.reshape((1,) * (3 - y.ndim) + y.shape))
        return y.reshape(x.shape)


class Addition(NamedTuple):
    """An add or a subtraction of two narrow tensors whose float32 values are known exactly."""

    terms: tuple[Term, ...]
    """Of the result; the same object for as long as only steps are added to it."""
    operator: str
    addends: list[Value]


class HostFallback(Exception):
    """Sends the work in hand to the host."""

    def __init__(self, why: str, fix: str = "") -> None:
        super().__init__(why)
        self.why, self.fix = why, fix


class Builder:
    """Collects operations. Those that nothing reads in the end are dropped, so trying is free."""

    def __init__(self, analysis: GraphAnalysis) -> None:
        self.analysis = analysis
        self.layer = ""
        """The name of the node being folded."""
        self.tensors: dict[str, net.Tensor] = {}
        self.ranges: dict[str, bounds.Ranges] = {}
        self.producers: dict[str, net.Op] = {}
        self.conv_nodes: dict[str, g.Conv] = {}
        """The node that each `Conv`'s output is a part of."""
        self.additions: list[Addition] = []
        self.lowered: dict[tuple[str, Value], Value] = {}
        self.checkpoints: list[Value] = []

    def is_float(self, value: Value) -> bool:
        return value.terms[0].tensor not in self.ranges

    def on_host(self, value: Value) -> bool:
        return all(isinstance(self.producers[term.tensor], net.HostOp) for term in value.terms)

    def narrow(self, value: Value) -> bool:
        return self.tensors[value.tensor].narrow

    def shape(self, value: Value) -> tuple[int, ...]:
        return self.tensors[value.terms[0].tensor].shape

    def owner(self, tensor: str, host: bool = False) -> str:
        """The layer that is charged for finishing `tensor`, on the host or the accelerator."""
        producer = self.producers[tensor]
        finished = isinstance(producer, net.Threshold)
        elsewhere = isinstance(producer, net.HostOp) != host
        return self.layer if finished or elsewhere else producer.name

    def accelerate(
        self,
        kind: type[net.Op],
        inputs: list[str],
        *fields: Any,
        name: str | None = None,
        known: bounds.Ranges | None = None,
    ) -> str:
        """Adds an accelerator operation, and returns its output. `known` are tighter ranges."""
        op = kind(name or self.layer, tuple(inputs), self._fresh(), *fields)
        ranges = bounds.ranges(op, [self.ranges[x] for x in inputs]) if known is None else known
        tensor = bounds.enclose(bounds.shape(op, [self.tensors[x] for x in inputs]), ranges)
        why = why_unsupported(op, {**{x: self.tensors[x] for x in inputs}, op.output: tensor})
        if why is not None:
            moves = not isinstance(op, (net.Conv, net.Pool)) and not tensor.narrow
            fix = "quantise its inputs, or use multiples of 32 channels"
            raise HostFallback(why, fix if moves else "keep the layer within that limit")
        return self._add(op, tensor, ranges)

    def host(
        self,
        kind: type[net.HostOp],
        inputs: list[str],
        *fields: Any,
        reason: HostFallback,
        name: str | None = None,
        macs: int = 0,
        shape: tuple[int, ...] | None = None,
        ranges: bounds.Ranges | None = None,
    ) -> str:
        """Adds a host operation, and returns its output: integers if it has `ranges`."""
        wiring = (name or self.layer, tuple(inputs), self._fresh())
        op = kind(*wiring, macs, reason.why, reason.fix, *fields)
        shape = self.tensors[inputs[0]].shape if shape is None else shape
        tensor = net.Tensor(shape) if ranges is None else bounds.enclose(shape, ranges)
        return self._add(op, tensor, ranges)

    def exact(self, value: Value) -> Value:
        """Marks a value as `float32_exact` if float32 sums reach it without any rounding."""
        scale = np.where(value.scale == 0, 1.0, np.abs(value.scale))
        shift = value.offset / scale
        largest = np.abs(self.ranges[value.tensor]).max(axis=0) + np.abs(shift)
        dyadic = (np.frexp(scale)[0] == 0.5) & (shift == np.rint(shift)) & (largest < 1 << 24)
        return replace(value, float32_exact=bool(dyadic.all()))

    def _fresh(self) -> str:
        return f"t{len(self.tensors)}"

    def _add(self, op: net.Op, tensor: net.Tensor, ranges: bounds.Ranges | None) -> str:
        self.tensors[op.output], self.producers[op.output] = tensor, op
        if ranges is not None:
            self.ranges[op.output] = ranges
        return op.output
