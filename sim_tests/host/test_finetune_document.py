"""Whatever way a file stores a parameter, what is written is what the model then has."""

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from host.ir import graph as g
from host.tools.finetune.document import Document, Field

RNG = np.random.default_rng(0)
CONSTANTS = {
    "w": RNG.standard_normal((12, 12)),
    "flat": RNG.standard_normal(144),
    "step": RNG.uniform(0.05, 0.2, (1, 12)),
    "zero": 0,
    "one": 1,
    "bits": 4,
}
FIRST, SECOND = (Field(name, g.Conv, "weights") for name in ("first", "second"))


def op(kind, inputs, output, **attributes):
    domain = "qonnx.custom_op.general" if "Quant" in kind else ""
    return helper.make_node(kind, inputs.split(), [output], output, domain=domain, **attributes)


def quant(source, output, zero="zero", mode="ROUND"):
    inputs = f"{source} step {zero} bits"
    return op("Quant", inputs, output, signed=1, narrow=0, rounding_mode=mode)


def document(path, nodes, last=()):
    """Two dense layers, the first after a flatten, so that the graph permutes its weights."""
    nodes = [
        *nodes,
        op("Flatten", "x", "vector"),
        op("MatMul", "vector q", "first"),
        op("MatMul", "first q", "second"),
        *last,
    ]
    stored = [numpy_helper.from_array(np.float32(v), name) for name, v in CONSTANTS.items()]
    stored.append(numpy_helper.from_array(np.array([12, 12]), "square"))
    x, y = (
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)
        for name, shape in (("x", (1, 3, 2, 2)), (nodes[-1].output[0], (1, 12)))
    )
    graph = helper.make_graph(nodes, "test", [x], [y], stored)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), path)
    return Document(path)


WAYS = {
    "float": [op("Identity", "w", "q")],
    "binary": [op("BipolarQuant", "w step", "q")],
    "transposed": [quant("w", "t"), op("Transpose", "t", "q")],
    "reshaped": [op("Reshape", "flat square", "r"), quant("r", "q")],
    "zero point": [quant("w", "q", zero="one")],
    **{mode: [quant("w", "q", mode=mode)] for mode in ("FLOOR", "CEIL", "UP", "DOWN")},
    "computed": [op("Sign", "w", "s"), op("Mul", "s step", "q")],
    "constant node": [
        op("Constant", "", "c", value=numpy_helper.from_array(np.float32(CONSTANTS["w"]))),
        quant("c", "q"),
    ],
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("claimed", [[FIRST], [FIRST, SECOND]])
def test_written_weights_arrive_and_their_sharers_keep_theirs(tmp_path, way, claimed):
    model = document(tmp_path / "model.onnx", WAYS[way])
    before = model.graph()
    assert model.claim(claimed) == set(claimed)
    np.testing.assert_array_equal(FIRST.read(model.graph()), FIRST.read(before))

    grid = model.grid(FIRST)
    assert (grid is None, bool(grid and grid.binary)) == (
        way == "float",
        way in ("binary", "computed"),
    )
    new = np.random.default_rng(1).standard_normal(model.shape(FIRST), np.float32)
    new = grid.nearest(new) if grid else new
    model.write(FIRST, new)
    np.testing.assert_allclose(FIRST.read(model.graph()), new, 1e-6)
    np.testing.assert_array_equal(SECOND.read(model.graph()), SECOND.read(before))

    written = onnx.load_from_string(model.content(compressed=False))
    written.opset_import.append(helper.make_opsetid("qonnx.custom_op.general", 1))
    onnx.checker.check_model(written)


def test_a_bias_that_is_all_one_value_can_be_trained(tmp_path, monkeypatch):
    monkeypatch.setitem(CONSTANTS, "bias", np.full(12, 0.5))
    last = [op("Gemm", "second w bias", "third", alpha=2.0, beta=4.0)]
    model = document(tmp_path / "model.onnx", WAYS["float"], last=last)
    field = Field("third", g.Arithmetic, "constant")
    assert model.claim([field]) == {field}
    model.write(field, np.arange(12, dtype=np.float32))
    np.testing.assert_array_equal(field.read(model.graph()).ravel(), np.arange(12))


def test_a_field_that_cannot_be_traced_leaves_the_file_alone(tmp_path):
    last = [op("Sub", "second one", "third")]
    model = document(tmp_path / "model.onnx", WAYS["float"], last=last)
    before = model.graph()
    field = Field("third", g.Arithmetic, "constant")
    assert model.claim([field, SECOND]) == {SECOND}
    assert field.read(model.graph()) == field.read(before) == -1
