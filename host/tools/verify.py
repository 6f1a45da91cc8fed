"""Compares the source graph in float, the integer model and a device. Private to the package.

Each layer is judged on the inputs that it really got, so one fault does not hide the next.

The device must equal the integer model bit for bit. The integer model cannot always equal float:
where a value lies within rounding of a quantiser's boundary, either code is right. That is a
*near-tie*. Anything else is a *fault*.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from host.api.model import LoadedModel, SourceModel
from host.ir import evaluate, reference
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import DISCRETE, run_steps

if TYPE_CHECKING:
    from host.lowering import Lowered
    from host.lowering.values import Value

Array = NDArray[Any]

ROUNDING = 1e-5
"""What float32 sums may be off by, relative to a tensor's largest value."""
_FIXED_POINT = 2.0**-23
"""The same for fixed point, relative to the tensor's static bounds."""

_HELD_VALUES = 1 << 24
_MIXING = (g.Conv, g.Combine, g.Softmax, g.TopK)
"""The nodes whose results are not bounded by those for the least and the greatest inputs."""


@dataclass(frozen=True)
class Difference:
    layer: str
    sample: int
    element: tuple[int, ...]
    """(y, x, channel), or the place in the model's output."""
    expected: float
    found: float

    def __str__(self) -> str:
        return (
            f"{self.layer}, sample {self.sample}, element {list(self.element)}: "
            f"expected {self.expected:.10g}, found {self.found:.10g}"
        )


@dataclass(frozen=True)
class Layer:
    name: str
    elements: int = 0
    """Of its result, over all samples."""
    float_error: float | None = None
    """The largest error against float, relative to the largest value, near-ties apart."""
    near_ties: int = 0
    float_faults: int = 0
    device_checked: bool = False
    """False if it runs on the host, or if the device never stores its result."""
    device_faults: int = 0

    def merge(self, other: Layer) -> Layer:
        errors = [error for error in (self.float_error, other.float_error) if error is not None]
        return Layer(
            self.name,
            self.elements + other.elements,
            max(errors, default=None),
            self.near_ties + other.near_ties,
            self.float_faults + other.float_faults,
            self.device_checked or other.device_checked,
            self.device_faults + other.device_faults,
        )


@dataclass(frozen=True)
class Verification:
    layers: tuple[Layer, ...]
    has_graph: bool
    """False for a .xnr file, which leaves nothing to compare in float."""
    near_tie: Difference | None = None
    """The first of its kind, like the two below. Float gives what is expected."""
    float_fault: Difference | None = None
    device_fault: Difference | None = None
    """The integer model gives what is expected."""

    @property
    def ok(self) -> bool:
        return self.float_fault is None and self.device_fault is None

    def merge(self, later: Verification) -> Verification:
        """Adds the findings for later samples."""
        layers = {layer.name: layer for layer in self.layers}
        for layer in later.layers:
            layers[layer.name] = layers.get(layer.name, Layer(layer.name)).merge(layer)
        order = list(layers)

        def first(*found: Difference | None) -> Difference | None:
            return min(filter(None, found), key=lambda at: order.index(at.layer), default=None)

        return Verification(
            tuple(layers.values()),
            self.has_graph,
            first(self.near_tie, later.near_tie),
            first(self.float_fault, later.float_fault),
            first(self.device_fault, later.device_fault),
        )


def verify(model: LoadedModel, x: Any, device: Any = None, first_sample: int = 0) -> Verification:
    """With no device, it compares with float alone."""
    found = []
    for network, inputs, indices in model.prepare(x):
        numbers = first_sample + (np.arange(len(inputs[0])) if indices is None else indices)
        held = sum(math.prod(tensor.shape) for tensor in network.tensors.values())
        step = max(1, _HELD_VALUES // held)
        for start in range(0, len(numbers), step):
            some = slice(start, start + step)
            findings = _Findings(network, numbers[some])
            _verify(model, network, [each[some] for each in inputs], device, findings)
            has_graph = isinstance(model, SourceModel)
            found.append(Verification(tuple(findings.layers.values()), has_graph, **findings.first))
    return functools.reduce(Verification.merge, found)


def _verify(
    model: LoadedModel, network: net.Network, inputs: list[Array], device: Any, findings: _Findings
) -> None:
    values = reference.run(network, *inputs, keep=True)
    if isinstance(model, SourceModel):
        with np.errstate(all="ignore"):
            _against_float(model.graph, model.lowering_of(network), values, findings)
    if device is None:
        return
    outputs = device.run_network(network, *inputs).outputs
    _against_device(network, values, device.trace(network, *inputs), findings)
    # A trace stores every map, so an ordinary run has other commands, and can fail alone.
    layers = {op.output: op.name for op in network.ops}
    for tensor, found in outputs.items():
        expected = values[tensor]
        wrong = (found != expected) & ~np.isnan(expected)
        if "device_fault" not in findings.first and wrong.any():
            faults = findings.count("device_fault", layers[tensor], wrong, expected, found)
            findings.add(Layer(layers[tensor], device_checked=True, device_faults=faults))


class _Findings:
    def __init__(self, network: net.Network, sample_numbers: Array) -> None:
        sizes = {op.name: math.prod(network.tensors[op.output].shape) for op in network.ops}
        self.layers = {
            name: Layer(name, len(sample_numbers) * size) for name, size in sizes.items()
        }
        self.first: dict[str, Difference] = {}
        self._sample_numbers = sample_numbers

    def add(self, layer: Layer) -> None:
        self.layers[layer.name] = self.layers[layer.name].merge(layer)

    def count(self, kind: str, layer: str, wrong: Array, expected: Array, found: Array) -> int:
        """Counts the elements that are `wrong`, and keeps the first of each kind."""
        if kind not in self.first and wrong.any():
            at = tuple(int(index) for index in np.unravel_index(wrong.argmax(), wrong.shape))
            sample = int(self._sample_numbers[at[0]])
            values = float(expected[at]), float(found[at])
            self.first[kind] = Difference(layer, sample, at[1:], *values)
        return int(np.count_nonzero(wrong))


def _against_device(
    network: net.Network, values: dict[str, Array], traced: dict[str, Array], findings: _Findings
) -> None:
    seen = {name: values[name] for name in network.inputs}
    for op in network.ops:
        expected = values[op.output]
        if any(seen[name] is not values[name] for name in op.inputs):
            expected = reference.apply(op, network.tensors, *(seen[name] for name in op.inputs))
        found = traced.get(op.output, expected)
        if op.output in traced and not isinstance(op, net.HostOp):
            faults = findings.count("device_fault", op.name, found != expected, expected, found)
            findings.add(Layer(op.name, device_checked=True, device_faults=faults))
        seen[op.output] = values[op.output] if np.array_equal(found, values[op.output]) else found


@dataclass(frozen=True)
class _Tracks:
    """One tensor of the graph."""

    free: Array
    """In float from the start, but with the integer model's choice at each near-tie."""
    low: Array
    high: Array
    """What rounding allows, given the integer model's nearest earlier values."""
    stepped: bool = False
    """Whether a quantiser has acted since the values were last mixed."""

    @classmethod
    def around(cls, free: Array, centre: Array, term: float = 0.0) -> _Tracks:
        """`term` is the largest that went into a sum, which may have cancelled."""
        slack = ROUNDING * max(_peak(centre), term)
        return cls(free, centre - slack, centre + slack)


def _against_float(
    graph: g.Graph, folded: Lowered, values: dict[str, Array], findings: _Findings
) -> None:
    layers = {op.output: op.name for op in folded.network.ops}
    checkpoints = defaultdict(list)
    for checkpoint in folded.checkpoints:
        checkpoints[checkpoint.source_tensor].append(checkpoint)
    last_reader = {name: node for node in graph.nodes for name in node.inputs}

    tracks: dict[str, _Tracks] = {}
    for node in graph.nodes:
        if node in graph.entries:
            x = evaluate.apply(node, values[node.inputs[0]])
            x = run_steps(folded.normalise.get(node, ()), x)
            track = _Tracks.around(x, x)
        else:
            track = _advance(node, [tracks[name] for name in node.inputs])
        for checkpoint in checkpoints[node.output]:
            found = _read(checkpoint, folded.network, values[checkpoint.tensor])
            track = _judge(layers[checkpoint.tensor], track, found, findings)
        tracks = {name: kept for name, kept in tracks.items() if last_reader.get(name) is not node}
        tracks[node.output] = track


def _advance(node: g.Node, inputs: list[_Tracks]) -> _Tracks:
    if isinstance(node, g.Permute):
        node = replace(node, dtype="float32")
    free = evaluate.apply(node, *(track.free for track in inputs))
    centres = [track.low / 2 + track.high / 2 for track in inputs]
    if isinstance(node, g.TopK):
        # Scores within rounding of each other may come in either order.
        return _Tracks(free, np.zeros_like(free), np.full_like(free, centres[0].shape[-1]), True)
    if isinstance(node, _MIXING):
        weight = _peak(node.weights) if isinstance(node, g.Conv) else isinstance(node, g.Combine)
        term = weight * max(map(_peak, centres))
        return _Tracks.around(free, evaluate.apply(node, *centres), term)
    results = [evaluate.apply(node, *(track.low for track in inputs))]
    results.append(evaluate.apply(node, *(track.high for track in inputs)))
    if isinstance(node, g.Elementwise) and not node.monotonic:
        results.append(evaluate.apply(node, np.clip(0, inputs[0].low, inputs[0].high)))
    stepped = isinstance(node, DISCRETE) or any(track.stepped for track in inputs)
    return _Tracks(free, np.fmin.reduce(results), np.fmax.reduce(results), stepped)


def _read(checkpoint: Value, network: net.Network, x: Array) -> _Tracks:
    """The float values behind a tensor of the integer model, which is blurred by fixed point."""
    blur = max(map(abs, network.tensors[checkpoint.tensor].bounds or (0,))) * _FIXED_POINT
    found, *ends = (checkpoint.at(x + move).astype(np.float32) for move in (0, -blur, blur))
    return _Tracks(found, np.fmin.reduce([found, *ends]), np.fmax.reduce([found, *ends]))


def _judge(layer: str, track: _Tracks, read: _Tracks, findings: _Findings) -> _Tracks:
    found, peak = read.free, _peak(track.free)
    slack, error = ROUNDING * peak, np.abs(found - track.free)
    fault = (read.high < track.low - slack) | (read.low > track.high + slack)
    near_tie = (error > slack + (read.high - read.low)) & ~fault & track.stepped
    findings.add(
        Layer(
            layer,
            float_error=_peak(error[~near_tie]) / (peak or 1),
            near_ties=findings.count("near_tie", layer, near_tie, track.free, found),
            float_faults=findings.count("float_fault", layer, fault, track.free, found),
        )
    )
    free = np.where(fault | near_tie, found, track.free)
    return _Tracks(free, read.low - slack, read.high + slack)


def _peak(x: Array) -> float:
    return float(np.abs(x[np.isfinite(x)]).max(initial=0))
