"""Walks the operators of a file, of any format, and gathers every problem on the way."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from host.errors import XnoriteError
from host.importers import limits
from host.importers.builder import Builder
from host.importers.problems import MALFORMED, Unsupported, printable, require
from host.importers.variable import Value, Variable
from host.ir import graph as g

Handler = Callable[..., Any]
"""(builder, attributes, *inputs) to a value, or to a tuple with None for outputs that we lack."""

_LISTED_PROBLEMS = 100
_LISTED_LAYERS = 3


@dataclass(frozen=True, eq=False)
class Operator:
    name: str
    kind: str
    inputs: tuple[str | None, ...]
    """None stands for an optional input that is left out."""
    outputs: tuple[str, ...]
    handler: Handler | None
    """None if the kind is unknown."""
    attributes: Any


@dataclass(frozen=True)
class Input:
    tensor: str
    shape: tuple[int | None, ...]
    """With the batch axis. None is a length that the file leaves open."""
    dtype: str
    quantisation: tuple[float, int] | None = None


@dataclass(frozen=True)
class Source:
    """A model as its file lists it."""

    operators: Sequence[Operator]
    inputs: Sequence[Input]
    outputs: dict[str, str]
    """The dtype of each."""
    channels_first: bool


@dataclass
class _Report:
    layers: dict[str, list[str]] = field(default_factory=dict)
    """Those that have each problem."""

    def add(self, problem: str, layer: str = "") -> None:
        self.layers.setdefault(printable(problem, 300), []).extend([layer] if layer else [])

    def raise_if_any(self) -> None:
        lines = []
        for problem, layers in list(self.layers.items())[:_LISTED_PROBLEMS]:
            names = ", ".join(f"'{layer}'" for layer in layers[:_LISTED_LAYERS])
            if len(layers) > _LISTED_LAYERS:
                names += f" and {len(layers) - _LISTED_LAYERS} more"
            lines.append(f"{problem} (at {names})" if layers else problem)
        if len(self.layers) > len(lines):
            lines.append(f"and {len(self.layers) - len(lines)} more")
        if len(lines) > 1:
            lines.insert(0, f"{len(self.layers)} problems:")
        if lines:
            raise XnoriteError("\n  ".join(lines))


def translate(source: Source, file_bytes: int) -> g.Graph:
    connections = sum(len(op.inputs) + len(op.outputs) for op in source.operators)
    limits.check_count(connections, limits.CONNECTIONS, "connections")
    operators = _needed_in_order(source)
    read = {*source.outputs, *(tensor for op in operators for tensor in op.inputs)}
    source = replace(source, inputs=[i for i in source.inputs if i.tensor in read] or source.inputs)
    graphs, errors, deadline = [], [], limits.Deadline(file_bytes)
    # Files do not say which axis of the input holds the channels. The right one is that which
    # lets the first layer read the input as it lies; a wrong one may even run out of budget.
    for channel_axis in _channel_axes(source):
        try:
            translation = _Translation(source, limits.Budget(file_bytes), deadline)
            graphs.append(translation.run(operators, read, channel_axis))
        except XnoriteError as error:
            errors.append(str(error))
            continue
        if not _rearranges_input(graphs[-1]):
            return graphs[-1]
    if not graphs:
        raise XnoriteError(errors[0])
    return min(graphs, key=lambda graph: sum(isinstance(n, g.Gather) for n in graph.nodes))


def _channel_axes(source: Source) -> list[int | None]:
    """The likeliest first."""
    shape = _shape(source.inputs[0])
    last = len(shape) - 1
    axes = [1, last] if source.channels_first else [last, 1]
    axes = sorted(dict.fromkeys(axes), key=lambda axis: shape[axis] > 4)
    return [None, *axes] if len(shape) == 3 and shape[axes[0]] > 4 else [*axes]


def _shape(source: Input) -> g.Shape:
    """For one sample, and usable even if it is about to be refused."""
    return (1, *(n or 1 for n in source.shape[1:] or (1,)))


def _rearranges_input(graph: g.Graph) -> bool:
    unmoved = {graph.nodes[0].output}
    for node in graph.nodes:
        if unmoved.intersection(node.inputs):
            if isinstance(node, (g.Gather, g.SpaceToDepth, g.DepthToSpace)):
                return True
            if isinstance(node, g.Elementwise) and node.per_channel:
                unmoved.add(node.output)
    return False


def _needed_in_order(source: Source) -> list[Operator]:
    """The operators that the outputs depend on, each after its inputs, and with unique names."""
    require(source.inputs, "it has no input")
    require(source.outputs, "it has no output")
    given = {each.tensor for each in source.inputs}
    makers: dict[str, Operator] = {}
    for op in source.operators:
        for tensor in filter(None, op.outputs):
            require(tensor not in makers and tensor not in given, f"'{tensor}' is made twice")
            makers[tensor] = op

    done: dict[Operator, None] = {}
    path: dict[Operator | None, Iterator[str | None]] = {None: iter(source.outputs)}
    while path:
        reader = next(reversed(path))
        for tensor in path[reader]:
            if tensor is None or tensor in given:
                continue
            require(tensor in makers, f"nothing makes the tensor '{tensor}'")
            require(makers[tensor] not in path, f"it has a cycle through '{tensor}'")
            if makers[tensor] not in done:
                path[makers[tensor]] = iter(makers[tensor].inputs)
                break
        else:
            path.popitem()
            if reader is not None:
                done[reader] = None

    uses: Counter[str] = Counter()
    named = []
    for op in done:
        name = printable(op.name or op.kind)
        uses[name] += 1
        named.append(replace(op, name=name if uses[name] == 1 else f"{name}#{uses[name]}"))
    return named


class _Translation:
    def __init__(self, source: Source, budget: limits.Budget, deadline: limits.Deadline) -> None:
        self._source, self._deadline = source, deadline
        batch = next(iter(source.inputs[0].shape), None) or 1
        self._builder = Builder(budget, batch=batch, channels_first=source.channels_first)
        self._report = _Report()
        self._values: dict[str, Value] = {}
        self._guessed: set[str] = set()
        """Tensors that follow a problem, and whose shapes are therefore guesses."""

    def run(
        self, operators: list[Operator], read: set[str | None], channel_axis: int | None
    ) -> g.Graph:
        self._start(channel_axis)
        for op in operators:
            self._translate(op, read)
        output, dtype = next(iter(self._source.outputs.items()))
        if len(self._source.outputs) > 1:
            names = ", ".join(self._source.outputs)
            self._report.add(f"a model must have one output, and this has several: {names}")
        if dtype not in ("float32", "int8", "uint8", "int32", "int64"):
            self._report.add(f"an output of type {dtype} is not supported")
        y = self._values[output]
        if not isinstance(y, Variable) and output not in self._guessed:
            self._report.add("its output does not depend on its input")
        self._report.raise_if_any()
        assert isinstance(y, Variable)
        first = self._source.inputs[0]
        graph = self._builder.finish(y, dtype)
        return replace(graph, input_dtype=first.dtype, input_quantisation=first.quantisation)

    def _start(self, channel_axis: int | None) -> None:
        first, *others = inputs = self._source.inputs
        if others:
            names = ", ".join(each.tensor for each in inputs)
            self._report.add(f"a model must have one input, and this has several: {names}")
        if first.dtype not in ("float32", "int8", "uint8"):
            self._report.add(f"an input of type {first.dtype} is not supported")
        if len(first.shape) < 2 or not all(first.shape[1:]):
            shape = ", ".join("?" if n is None else str(n) for n in first.shape)
            self._report.add(
                f"its input has the shape ({shape}); export it with a batch axis, "
                "and with every other length fixed and above zero"
            )
        if self._report.layers:
            self._guessed.update(each.tensor for each in inputs)
        x = self._builder.start(_shape(first)[1:], channel_axis)
        self._values.update({each.tensor: x for each in inputs})

    def _translate(self, op: Operator, read: set[str | None]) -> None:
        self._builder.layer = op.name
        inputs = [None if tensor is None else self._values[tensor] for tensor in op.inputs]
        guessing = bool(self._guessed.intersection(op.inputs))
        results: Sequence[Value | None] = ()
        try:
            self._deadline.check()
            results = self._results(op, inputs)
        except Unsupported as problem:
            self._report.add(f"{op.kind}: {problem}", op.name)
        except limits.TooLarge as problem:
            self._report.add(f"{op.kind}: {problem}", op.name)
            self._report.raise_if_any()
        except MALFORMED as problem:
            if not guessing:
                self._report.add(f"{op.kind}: {problem}", op.name)
        # After a problem, go on as if the operator passed its input through, to find the others.
        present = [value for value in inputs if value is not None] or [np.ones((), np.float32)]
        guess = next((value for value in present if isinstance(value, Variable)), present[0])
        for index, tensor in enumerate(op.outputs):
            result = results[index] if index < len(results) else None
            self._values[tensor] = guess if result is None else result
            if guessing or result is None:
                self._guessed.add(tensor)
            if results and result is None and tensor in read:
                self._report.add(f"{op.kind}: its output {index} is not supported", op.name)

    def _results(self, op: Operator, inputs: list[Value | None]) -> Sequence[Value | None]:
        if op.handler is None:
            raise Unsupported("unknown operator")
        while inputs and inputs[-1] is None:
            inputs.pop()
        try:
            inspect.signature(op.handler).bind(self._builder, op.attributes, *inputs)
        except TypeError:
            raise ValueError(f"it cannot have {len(inputs)} input(s)") from None
        result = op.handler(self._builder, op.attributes, *inputs)
        return result if isinstance(result, tuple) else (result,)
