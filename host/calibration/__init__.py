"""Lowers a float graph with rounding, which sample inputs make possible. Private to the package.

`statistics` finds the range of every tensor. Each tensor then becomes one or more `Part`s: integers
with a scale for each channel, and the steps and the add that are still to be done. A layer asks
`forms` for its input as 8 bits, as a stream or as floats, and only then does that work become
`Requantise` passes (`curves`, `fitting`, `passes`). The model's own `quantisers` are kept, and so
are its quantised `weights`. `layers` has the rule for each kind of node.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from host.calibration import forms, layers, pools, statistics
from host.calibration.parts import Builder, Part, Place
from host.calibration.statistics import Array, Calibration
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import Layer
from host.ir.signature import InputSpec, Pixels, Signature
from host.lowering import reorder, source
from host.lowering.steps import Steps
from host.lowering.values import HostFallback

__all__ = ["Calibration", "Rounded", "calibrate", "lower_graph"]

_LAYOUT = HostFallback("it lays the input out for the accelerator")


@dataclass(frozen=True)
class Rounded:
    graph: g.Graph
    network: net.Network
    checkpoints: tuple[Part, ...]
    """How to read tensors of the graph from those of the network."""
    normalise: dict[g.Node, Steps]
    """For each of the graph's entries that takes pixels, what comes between it and the rest."""


def calibrate(graph: g.Graph, batches: Iterable[Sequence[Array]]) -> Calibration:
    """Each batch has an array of the model's own values for each input. None is kept."""
    with np.errstate(all="ignore"):
        return statistics.calibrate(reorder.steps_first(graph), batches)


def lower_graph(calibration: Calibration, signature: Signature, pixels: Pixels) -> Rounded:
    graph, b = calibration.graph, Builder(calibration)
    specs = dict(zip(graph.entries, signature.inputs))
    normalise = {
        entry: source.normalisation(entry, specs[entry])
        for entry, given in zip(specs, pixels)
        if given
    }
    values: dict[str, list[Part]] = {}
    with np.errstate(all="ignore"):
        for node in graph.nodes:
            if node in specs:
                tensor, parts = node.output, [_start(b, node, specs[node], normalise.get(node))]
            elif node.inputs[0] not in values:
                continue  # It is a step of a quantiser that went before its max pool.
            else:
                tensor, parts = _lower_node(b, node, [values[name] for name in node.inputs])
            values[tensor] = forms.shared(b, parts) if len(b.readers.of[tensor]) > 1 else parts

    network = _assemble(b, tuple(values[each.tensor][0].tensor for each in graph.outputs))
    checkpoints = tuple(
        part for part in b.checkpoints if part.tensor in network.tensors and not b.is_sums(part)
    )
    return Rounded(graph, network, checkpoints, normalise)


def _lower_node(b: Builder, node: g.Node, inputs: list[list[Part]]) -> tuple[str, list[Part]]:
    if isinstance(node, g.Pool):
        try:
            if (found := pools.quantised_maximum(b, node, inputs[0])) is not None:
                return found[1], [found[0]]
        except HostFallback:
            pass
    return node.output, layers.lower_node(b, node, list(inputs))


def _start(b: Builder, entry: g.Node, spec: InputSpec, normalise: Steps | None) -> Part:
    """The node that lays out an input. `normalise` is given if that is pixels."""
    (name,), shape = entry.inputs, b.graph.shapes[entry.output]
    dtype = spec.dtype if normalise is None else "uint8"
    limits = None if dtype == "float32" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    b.tensors[name] = net.Tensor(spec.shape, limits)

    chain, place, ones = normalise or (), Place(entry.output, slice(None)), np.ones(shape[2])
    whole = limits is not None and all(step.per_channel for step in chain)
    limits = limits if whole else None
    tensor = b.host(Layer, entry.name, [name], _LAYOUT, shape, limits, node=entry, whole=whole)
    start = b.ranges[tensor].astype(np.float64) if whole else b.expected(place)
    return Part(tensor, ones, 0 * ones, start, place, chain)


def _assemble(b: Builder, outputs: tuple[str, ...]) -> net.Network:
    inputs = tuple(each.tensor for each in b.graph.inputs)
    needed = {*inputs, *outputs}
    for op in reversed(b.producers.values()):
        if op.output in needed:
            needed.update(op.inputs)

    # Sums are made just before their first reader, in whose pass they are computed.
    ops: list[net.Op] = []
    waiting: dict[str, net.Op] = {}
    for op in (op for op in b.producers.values() if op.output in needed):
        ops += [waiting.pop(name) for name in op.inputs if name in waiting]
        if op.kind in ("conv", "sum_pool") and not isinstance(op, net.HostOp):
            waiting[op.output] = op
        else:
            ops.append(op)
    tensors = {name: tensor for name, tensor in b.tensors.items() if name in needed}
    return net.Network(inputs, outputs, tensors, _name_rows(_count_macs(b, ops)))


def _count_macs(b: Builder, ops: list[net.Op]) -> list[net.Op]:
    """Shares each layer's MACs among its slices."""
    slices: dict[g.Conv, list[net.Op]] = {}
    for op in ops:
        if op.output in b.conv_nodes:
            slices.setdefault(b.conv_nodes[op.output], []).append(op)
    macs = {}
    for node, parts in slices.items():
        widths = np.cumsum([0] + [b.tensors[op.output].shape[2] for op in parts])
        macs.update(zip(parts, np.diff(widths * b.graph.macs(node) // widths[-1]).tolist()))
    return [replace(op, macs=macs[op]) if op in macs else op for op in ops]


def _name_rows(ops: list[net.Op]) -> tuple[net.Op, ...]:
    accelerated = {op.name for op in ops if not isinstance(op, net.HostOp)}
    hosted = {op.name for op in ops if isinstance(op, Layer)}

    def named(op: net.Op) -> net.Op:
        if isinstance(op, net.HostOp):
            lesser, place = op.name in accelerated - hosted, "host"
        else:
            lesser, place = op.name in hosted, "accelerator"
        return replace(op, name=f"{op.name} ({place})") if lesser else op

    return tuple(map(named, ops))
