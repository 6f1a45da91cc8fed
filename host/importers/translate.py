"""Walks the operators of a file, of any format, and gathers every problem on the way."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from host.errors import XnoriteError
from host.importers import limits
from host.importers.builder import Builder, edge_layer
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
    names: Mapping[str, str] = field(default_factory=dict)
    """What users call an input or an output, where that is not the tensor's own name."""

    def name(self, tensor: str) -> str:
        return self.names.get(tensor, tensor)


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
    names = [source.name(each.tensor) for each in source.inputs]
    require(len(set(names)) == len(names), "two of its inputs have the same name")
    source = replace(source, inputs=[i for i in source.inputs if i.tensor in read] or source.inputs)
    graph = _best_translation(source, operators, read, file_bytes)
    used = {each.name for each in graph.inputs}
    return replace(graph, unused_inputs=tuple(name for name in names if name not in used))


def _best_translation(
    source: Source, operators: list[Operator], read: set[str | None], file_bytes: int
) -> g.Graph:
    """Files do not say which axis of an input holds the channels.

    The right one is that which lets the first layer read the input as it lies; a wrong one may
    even run out of budget.
    """
    graphs, errors, deadline = [], [], limits.Deadline(file_bytes)
    untried = {
        source.name(each.tensor): _channel_axes(each, source.channels_first)
        for each in source.inputs
    }
    while True:
        translation = _Translation(source, limits.Budget(file_bytes), deadline)
        try:
            graph = translation.run(operators, read, [axes[0] for axes in untried.values()])
        except XnoriteError as error:
            errors.append(str(error))
            doubtful = list(untried)
        else:
            graphs.append(graph)
            entries = zip(graph.inputs, graph.entries)
            doubtful = [each.name for each, entry in entries if _rearranges(graph, entry.output)]
            if not doubtful:
                return graph
        with_a_choice = [name for name in doubtful if len(untried[name]) > 1]
        if not with_a_choice:
            break
        for name in with_a_choice:
            del untried[name][0]
    if not graphs:
        raise XnoriteError(errors[0])
    return min(graphs, key=lambda graph: sum(isinstance(n, g.Gather) for n in graph.nodes))


def _channel_axes(source: Input, channels_first: bool) -> list[int | None]:
    """The likeliest first."""
    shape = _shape(source)
    last = len(shape) - 1
    axes = [1, last] if channels_first else [last, 1]
    axes = sorted(dict.fromkeys(axes), key=lambda axis: shape[axis] > 4)
    return [None, *axes] if len(shape) == 3 and shape[axes[0]] > 4 else [*axes]


def _shape(source: Input) -> g.Shape:
    """For one sample, and usable even if it is about to be refused."""
    return (1, *(n or 1 for n in source.shape[1:] or (1,)))


def _rearranges(graph: g.Graph, tensor: str) -> bool:
    unmoved = {tensor}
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
        batch = max(next(iter(each.shape), None) or 1 for each in source.inputs)
        self._builder = Builder(budget, batch=batch, channels_first=source.channels_first)
        self._report = _Report()
        self._values: dict[str, Value] = {}
        self._guessed: set[str] = set()
        """Tensors that follow a problem, and whose shapes are therefore guesses."""

    def run(
        self, operators: list[Operator], read: set[str | None], channel_axes: list[int | None]
    ) -> g.Graph:
        for each, channel_axis in zip(self._source.inputs, channel_axes):
            self._start(each, channel_axis)
        for op in operators:
            self._translate(op, read)
        results: dict[str, tuple[Variable, str]] = {}
        for tensor, dtype in self._source.outputs.items():
            name, y = self._source.name(tensor), self._values[tensor]
            if dtype not in ("float32", "int8", "uint8", "int32", "int64"):
                self._report.add(f"an output of type {dtype} is not supported")
            if isinstance(y, Variable):
                results[name] = y, dtype
            elif tensor not in self._guessed:
                which = f" '{name}'" * (len(self._source.outputs) > 1)
                self._report.add(f"its output{which} does not depend on its input")
        self._report.raise_if_any()
        return self._builder.finish(results)

    def _start(self, source: Input, channel_axis: int | None) -> None:
        name, count = self._source.name(source.tensor), len(self._source.inputs)
        if source.dtype not in ("float32", "int8", "uint8"):
            self._report.add(f"an input of type {source.dtype} is not supported")
        if len(source.shape) < 2 or not all(source.shape[1:]):
            which = f" '{name}'" * (count > 1)
            shape = ", ".join("?" if n is None else str(n) for n in source.shape)
            self._report.add(
                f"its input{which} has the shape ({shape}); export it with a batch axis, "
                "and with every other length fixed and above zero"
            )
        if self._report.layers:
            self._guessed.add(source.tensor)
        self._builder.layer = edge_layer("input", name, count)
        # Every other tensor's name has a colon, so this one cannot clash.
        tensor = "input" if count == 1 else f"input {len(self._builder.inputs)}"
        described = g.Input(name, tensor, source.dtype, source.quantisation)
        self._values[source.tensor] = self._builder.start(
            described, _shape(source)[1:], channel_axis
        )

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
