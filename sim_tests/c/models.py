"""Small models for the C library, and the comparison with Python."""

import numpy as np

import host
from host.api import loading
from host.ir import evaluate
from host.ir import graph as g
from hw.config import SHIPPED
from sim_tests.c.binding import sample

NUMPY = host.open_device("numpy")


def graph_of(shape, *layers, dtype="float32", task=None, channels_first=True):
    """Each layer is (class, *fields), and reads the one before; one of two inputs reads both."""
    height, width, channels = shape
    own, axes = ((channels, height, width), (1, 2, 0)) if channels_first else (shape, (0, 1, 2))
    nodes = [g.Permute("x", ("x",), "t0", own, axes, shape)]
    values = [np.zeros((1, *shape), np.float32)]
    for index, (kind, *fields) in enumerate(layers):
        reads = [index, index - 1] if kind in (g.Combine, g.Concat) else [index]
        nodes.append(kind(f"layer{index}", tuple(f"t{n}" for n in reads), f"t{index + 1}", *fields))
        values.append(evaluate.apply(nodes[-1], *(values[n] for n in reads)))
    last = values[-1].shape[1:]
    result = (last[2], *last[:2])
    nodes.append(g.Permute("y", (nodes[-1].output,), "y", last, (2, 0, 1), result, dtype))
    shapes = {"x": own, "y": result, **{f"t{n}": x.shape[1:] for n, x in enumerate(values)}}
    ends = (g.Input("x", "x"),), (g.Output("y", "y", dtype),)
    return g.Graph(*ends, shapes, tuple(nodes), task=task)


def compiled(graph, path, **options):
    loading.save(path, loading.from_graph(graph, **options), SHIPPED)
    return path


def assert_same_bits(found, expected):
    assert (found.dtype, found.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(found, expected)
    numbers = found == found
    assert found[numbers].tobytes() == expected[numbers].tobytes(), "a zero's sign differs"


def assert_agrees(device, path, *inputs):
    """Each input has several samples."""
    model, reference = device.load(path), host.load(path)
    expected = NUMPY.run(reference, {end.name: x for end, x in zip(reference.inputs, inputs)})
    for index, samples in enumerate(zip(*inputs)):
        for found, y in zip(model.run(*map(sample, samples)), expected.outputs.values()):
            assert_same_bits(found, y[index])
    model.unload()
