"""Finds the parts of a classifier's graph, and cuts it between them."""

from __future__ import annotations

import math
from dataclasses import replace

from host.errors import XnoriteError
from host.ir import graph as g
from host.tools.finetune.grid import Grid


def scores(graph: g.Graph) -> str:
    """The tensor with a score for each class, before any softmax or choice of the best."""
    makers = {node.output: node for node in graph.nodes}
    tensor = graph.nodes[-1].inputs[0]
    while isinstance(node := makers[tensor], (g.Softmax, g.TopK)):
        tensor = node.inputs[0]
    shape = graph.shapes[tensor]
    if shape[2] < 2 or math.prod(shape) != shape[2]:
        raise XnoriteError(
            f"the model is not a classifier: it ends in a {'x'.join(map(str, shape))} map, "
            "not in one score for each of two or more classes"
        )
    return tensor


def convolutions(graph: g.Graph) -> tuple[list[g.Conv], g.Conv]:
    """The hidden convolutions and dense layers with ±1 weights, and the classifier."""
    layers = [node for node in graph.nodes if isinstance(node, g.Conv)]
    if not layers:
        raise XnoriteError("the model has no convolution or dense layer to retrain")
    *hidden, classifier = layers
    return [n for n in hidden if (grid := Grid.of(n.weights)) and grid.binary], classifier


def up_to(graph: g.Graph, tensor: str) -> g.Graph:
    """The graph whose output is the map `tensor`."""
    needed, nodes = {tensor}, []
    for node in reversed(graph.nodes):
        if node.output in needed:
            needed.update(node.inputs)
            nodes.insert(0, node)
    shape = graph.shapes[tensor]
    shapes = {**{name: graph.shapes[name] for name in needed}, graph.output: shape}
    last = g.Permute(graph.nodes[-1].name, (tensor,), graph.output, shape, (0, 1, 2), shape)
    return replace(graph, shapes=shapes, nodes=(*nodes, last), task=None)


def tail(graph: g.Graph, first: g.Node) -> tuple[g.Node, ...]:
    """The shortest run of nodes, up to the scores, that holds `first` and has a single input."""
    nodes = up_to(graph, scores(graph)).nodes[:-1]
    start = nodes.index(first)
    while True:
        made = {node.output for node in nodes[start:]}
        if len({name for node in nodes[start:] for name in node.inputs} - made) == 1:
            return nodes[start:]
        start -= 1
