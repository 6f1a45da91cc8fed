"""The start of the network: pixels, or the model's own input."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from host.ir import evaluate
from host.ir import graph as g
from host.ir import network as net
from host.ir.host_ops import Layer
from host.ir.signature import Signature
from host.lowering import steps
from host.lowering.steps import Steps
from host.lowering.values import Builder, HostFallback, Value

INPUT = "input"
_LAYOUT = HostFallback("it lays the input out for the accelerator")


def normalisation(graph: g.Graph, signature: Signature) -> Steps:
    """The steps from pixels, once they are laid out as a map, to the model's input."""

    def laid_out(values: tuple[float, ...]) -> np.ndarray:
        if signature.channel_axis is None or len(values) == 1:
            return np.array(values)
        along = [-1 if axis == signature.channel_axis else 1 for axis in range(3)]
        spread = np.broadcast_to(np.reshape(values, along), (1, *signature.shape))
        (x,) = evaluate.apply(graph.nodes[0], spread, dtype=np.float64)
        return x[:1, :1] if (x == x[:1, :1]).all() else x

    chain: list[g.Elementwise] = [
        steps.arithmetic("add", -laid_out(signature.mean)),
        steps.arithmetic("div", laid_out(signature.std)),
    ]
    if signature.dtype != "float32":
        scale, zero = graph.input_quantisation or (1.0, 0)
        limits = np.iinfo(signature.dtype)
        chain += [
            steps.arithmetic("div", scale),
            g.Round("", (), "", "half_away"),
            steps.arithmetic("add", zero),
            g.Clip("", (), "", float(limits.min), float(limits.max)),
        ]
    return tuple(chain)


def start(b: Builder, signature: Signature, normalise: Steps) -> Value:
    """The value of the graph's first node."""
    layout, pixels = b.analysis.graph.nodes[0], b.analysis.pixels
    shape, dtype = b.analysis.graph.shapes[layout.output], "uint8" if pixels else signature.dtype
    bounds = None if dtype == "float32" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    b.tensors[INPUT] = net.Tensor(signature.shape, bounds)

    chain = normalise if pixels else ()
    whole = bounds is not None and all(step.per_channel for step in chain)
    ranges = np.array(bounds, np.int64)[:, None].repeat(shape[2], axis=1) if whole else None
    tensor = b.host(Layer, [INPUT], layout, whole, reason=_LAYOUT, shape=shape, ranges=ranges)
    return replace(Value.of(tensor, np.ones(shape[2]), float32_exact=True), steps=chain)
