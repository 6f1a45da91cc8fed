"""What the recorded Blueoil models do not show."""

import numpy as np
import pytest

from host import XnoriteError
from sim_tests.host.importers.files import Frozen, kinds, load, normal, output

UNIT = {"strides": [1, 1, 1, 1], "padding": b"VALID"}


@pytest.mark.parametrize("name", ["QTZ_linear_mid_tread_half", "LinearMidTreadHalfQuantizer"])
@pytest.mark.parametrize(
    ("body", "codes"), [("Round", [0, 0, 2, 2, 3]), ("Floor", [0, 1, 2, 3, 3])]
)
def test_the_functions_body_decides_ties(name, body, codes, tmp_path):
    model = Frozen((1, 5))
    model.function(name, body)
    model.add(name, "x", 2, 3.0)
    y = output(load(model, tmp_path), np.array([[-1, 0.5, 1.5, 2.5, 9]], np.float32))
    np.testing.assert_allclose(y, [codes], rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "body", "expected"),
    [
        ("QTZ_binary_mean_scaling", "Sign", [[0, -2], [2, 2]]),
        ("BinaryMeanScalingQuantizer", "SelectV2", [[2, -2], [2, 2]]),
        ("QTZ_binary_channel_wise_mean_scaling", "Sign", [[0, -1], [3, 3]]),
        ("BinaryChannelWiseMeanScalingQuantizer", "SelectV2", [[1, -1], [3, 3]]),
    ],
)
def test_weight_scales_and_the_sign_of_zero(name, body, expected, tmp_path):
    model = Frozen((1, 1, 1, 2))
    model.function(name, body)
    model.add("Conv2D", "x", model.add(name, [[[[0.0, 1.0], [-2.0, 5.0]]]]), **UNIT)
    np.testing.assert_array_equal(load(model, tmp_path).nodes[1].weights[:, 0, 0], expected)


def test_a_quantiser_without_its_function_is_refused(tmp_path):
    model = Frozen((1, 5))
    model.add("QTZ_linear_mid_tread_half", "x", 2, 2.0)
    with pytest.raises(XnoriteError, match="its function is not in the file"):
        load(model, tmp_path)


def test_the_last_listed_value_fills_a_constant(tmp_path):
    model = Frozen((-1, 4))
    model.add("Add", "x", normal(4))
    tensor = model.graph.nodes[1].attributes[0].value.tensor
    tensor.content = b""
    tensor.floats.extend([1, 2])
    y = output(load(model, tmp_path), np.zeros((3, 4), np.float32))
    np.testing.assert_array_equal(y, [[1, 2, 2, 2]] * 3)


def test_channels_first(tmp_path):
    model, x, weights, bias = (
        Frozen((1, 3, 5, 6)),
        normal(2, 3, 5, 6),
        normal(1, 1, 3, 4),
        normal(4),
    )
    layout = {"data_format": b"NCHW"}
    y = model.add("Conv2D", "x", weights, strides=[1, 1, 2, 1], padding=b"SAME", **layout)
    model.add("BiasAdd", y, bias, **layout)
    graph = load(model, tmp_path)
    expected = np.einsum("nchw,co->nohw", x[:, :, ::2], weights[0, 0]) + bias[:, None, None]
    np.testing.assert_allclose(output(graph, x), expected, atol=1e-5)
    assert kinds(graph) == ["Conv", "Arithmetic"]


def test_shape_arithmetic_control_inputs_and_idle_placeholders(tmp_path):
    model, x = Frozen((-1, 2, 3, 4)), normal(5, 2, 3, 4)
    model.graph.nodes.add(name="is_training", op="Placeholder")
    batch = model.add("StridedSlice", model.add("Shape", "x"), [0], [1], [1], shrink_axis_mask=1)
    model.add("Reshape", "x:0", model.add("Pack", batch, -1), "^is_training")
    np.testing.assert_array_equal(output(load(model, tmp_path), x), x.reshape(5, 24))


def test_batch_norm_in_training_mode_is_refused(tmp_path):
    model = Frozen((1, 2, 2, 1))
    model.add("FusedBatchNormV3", "x", [1.0], [0.0], [0.0], [1.0], is_training=True)
    with pytest.raises(XnoriteError, match="training mode"):
        load(model, tmp_path)
