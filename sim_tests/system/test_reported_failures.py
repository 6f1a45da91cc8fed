"""Small models of the kinds that users of FINN, qonnx and Larq have reported as failing."""

import numpy as np
import pytest

import host
from host.ir import network as net
from sim_tests.host.importers.files import Lite, normal
from sim_tests.host.importers.seeds import BCONV
from sim_tests.qonnx_oracle import SAME, Sketch

MODES = {
    "ROUND": (-2, 0),
    "HALF_UP": (-2, 1),
    "HALF_DOWN": (-1, 0),
    "UP": (-2, 1),
    "DOWN": (-1, 0),
    "CEIL": (-1, 1),
    "FLOOR": (-2, 0),
}
"""What each makes of -1.5 and 0.5."""


@pytest.mark.parametrize(
    "bipolar",
    [
        lambda s: s.bipolar("x"),
        lambda s: s.quant("x", 1, 1),
        lambda s: s.node(
            "MultiThreshold",
            "x",
            np.zeros((1, 1)),
            out_scale=2.0,
            out_bias=-1.0,
            out_dtype="BIPOLAR",
        ),
    ],
)
def test_bipolar_data_is_padded_with_zero(bipolar, agree):
    s = Sketch(1, 1, 3, 3)
    s.conv(bipolar(s), np.ones((1, 1, 3, 3)), **SAME)
    outcome = agree.with_qonnx(s, -np.ones(s.shape))
    assert outcome.y[0, 0].tolist() == [[-4, -6, -4], [-6, -9, -6], [-4, -6, -4]]
    assert outcome.on_chip and outcome.count(net.Conv) == 1


@pytest.mark.parametrize("mode", MODES)
def test_an_input_one_ulp_from_a_boundary(mode, agree):
    scale = np.float32(0.0137)
    on = np.arange(-130, 130, 0.5, dtype=np.float32) * scale
    x = np.stack([np.nextafter(on, -np.inf), on, np.nextafter(on, np.inf)]).reshape(3, 1, 20, 26)
    s = Sketch(*x.shape)
    s.conv(s.quant("x", scale, 8, mode=mode), np.ones((1, 1, 1, 1)))
    outcome = agree.with_qonnx(s, x)
    assert outcome.on_chip and (outcome.y[0] != outcome.y[2]).sum() > 200


@pytest.mark.parametrize("mode", MODES)
def test_sums_right_on_the_boundaries_of_an_8_bit_quantiser(mode, agree):
    x = np.arange(-128, 128, dtype=np.float32).reshape(1, 1, 16, 16)
    s = Sketch(*x.shape)
    sums = s.conv(s.quant("x", 1, 8), np.array([1, -1, 3]).reshape(3, 1, 1, 1))
    s.quant(sums, 2, 8, mode=mode)
    outcome = agree.with_qonnx(s, x)
    assert outcome.count(net.Threshold) == 1
    assert tuple(outcome.y[0, 0].ravel()[[128 - 3, 128 + 1]] / 2) == MODES[mode]


def test_gammas_near_zero(agree):
    gamma = np.array([3e-7, -3e-7, 3e-7, 0, 0, 1e-30, -1, 1e6])
    beta = np.array([0.5, 0.5, -0.5, 0, -1, -1e-3, 0.1, 0])
    s = Sketch(2, 5, 4, 4)
    sums = s.binary_conv(s.bipolar("x"), 8, 5, 3, 3, **SAME)
    s.bipolar(s.batch_norm(sums, gamma, beta, np.full(8, 0.3), np.ones(8)))
    outcome = agree.with_qonnx(s, normal(*s.shape))
    assert [np.unique(outcome.y[:, c]).tolist() for c in range(8)] == [
        *([sign] for sign in (1, 1, -1, 1, -1, -1)),
        *[[-1, 1]] * 2,
    ]
    assert outcome.on_chip


@pytest.mark.parametrize(("mode", "expected"), [("ROUND", [0, 0, 2, 2]), ("FLOOR", [0, 0, 1, 2])])
@pytest.mark.parametrize("inputs", [5, 6])
def test_truncated_average_pool(inputs, mode, expected, agree):
    """The windows add up to 1, 2, 6 and 10."""
    x = np.array([[1, 0, 1, 1, 3, 3, 3, 3], [0, 0, 0, 0, 0, 0, 3, 1]], np.float32)[None, None]
    s = Sketch(*x.shape)
    codes = s.conv(s.quant("x", 1, 2, signed=False), np.ones((1, 1, 1, 1)))
    sums = s.node("Mul", s.node("AveragePool", codes, kernel_shape=[2, 2], strides=[2, 2]), 4)
    if inputs == 6:
        s.node("Div", s.node("Trunc", sums, 1, 0, 4, 4, 2, signed=0, rounding_mode=mode), 4)
    else:
        s.node("Trunc", sums, 1, 0, 4, 2, rounding_mode=mode)
    s.version = 2 if inputs == 6 else 1
    outcome = agree.with_qonnx(s, x)
    assert outcome.y.ravel().tolist() == expected
    assert outcome.on_chip and outcome.count(net.Threshold) == 1


@pytest.mark.parametrize("scales", [(0.3, 0.3, 0.3), (0.25, 0.75, 0.5), (0.31, 0.17, 0.43), None])
def test_a_residual_block(scales, agree):
    s = Sketch(2, 6, 5, 5)
    skip = s.quant("x", 0.5, 2)
    body = s.node("Mul", s.binary_conv(skip, 6, 6, 3, 3, **SAME), 0.3712)
    if scales:
        skip, body = s.quant(skip, scales[0], 4), s.quant(body, scales[1], 4)
    total = s.quant(s.node("Add", skip, body), scales[2] if scales else 0.4, 4)
    s.binary_conv(total, 3, 6, 1, 1)
    assert agree.with_qonnx(s, normal(*s.shape), tolerance=1e-6).on_chip


@pytest.mark.parametrize(("bits", "narrow"), [(2, False), (3, True), (4, False), (8, False)])
def test_signed_activations_of_several_bits(bits, narrow, agree):
    s = Sketch(1, 3, 8, 8)
    x = s.quant("x", 1 / 32, 8)
    for layer, (inputs, outputs) in enumerate([(3, 8), (8, 5)]):
        sums = s.binary_conv(x, outputs, inputs, 3, 3)
        gamma, beta, mean = (np.rint(normal(outputs, seed=3 * layer + i) * 4) / 4 for i in range(3))
        x = s.batch_norm(sums, gamma, beta, mean, np.full(outputs, 16), epsilon=0.0)
        x = s.quant(x, 4 / 2**bits, bits, narrow=narrow)
    s.node("MaxPool", x, kernel_shape=[2, 2], strides=[2, 2])
    outcome = agree.with_qonnx(s, normal(*s.shape))
    assert outcome.on_chip and outcome.y.min() < 0 < outcome.y.max()


def test_an_unsigned_quantiser_needs_no_relu(agree):
    x = np.array([-9, -0.4, 0.6, 254.5, 300], np.float32).reshape(1, 1, 1, 5)
    s = Sketch(*x.shape)
    sums = s.conv(s.quant("x", 1, 8, signed=False), np.array([1, -1]).reshape(2, 1, 1, 1))
    s.quant(sums, 1, 8, signed=False)
    outcome = agree.with_qonnx(s, x)
    assert outcome.y[0, :, 0].tolist() == [[0, 0, 1, 254, 255], [0] * 5]
    assert outcome.on_chip


@pytest.mark.parametrize("channels", [1, 3])
@pytest.mark.parametrize("flatten", [("Flatten",), ("Reshape", [2, -1])])
def test_a_quantiser_a_flatten_and_a_dense_layer(flatten, channels, agree):
    s = Sketch(2, channels, 7, 7)
    flat = s.node(flatten[0], s.quant("x", 0.25, 4), *flatten[1:])
    s.node("MatMul", flat, s.quant(normal(49 * channels, 10), 0.5, 3))
    assert agree.with_qonnx(s, normal(*s.shape)).on_chip


@pytest.mark.parametrize("order", [[0, 2, 3, 1], [0, 1, 3, 2], [0, 3, 2, 1]])
def test_a_transpose_after_a_quantiser(order, agree):
    x = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4) + 0.25
    s = Sketch(*x.shape)
    moved = s.node("Transpose", s.quant("x", 1, 8), perm=order)
    assert np.array_equal(agree.with_qonnx(s, x).y, np.floor(x).transpose(order))
    s.binary_conv(moved, 2, x.shape[order[1]], 1, 1)
    assert agree.with_qonnx(s, x).on_chip


def load_lite(model, folder):
    (folder / "model.tflite").write_bytes(model.bytes())
    return host.load(folder / "model.tflite")


def test_activations_stay_codes_after_a_zero_padded_larq_convolution(agree, tmp_path):
    m = Lite((1, 3, 3, 32))
    x = m.x
    for side, bias in ((3, 150.0), (1, 0.0)):
        bits = m.add("LceQuantize", x, dtype="int32")
        fields = (np.zeros((32, side, side, 1), np.int32), [1.0] * 32, [bias] * 32, None)
        x = m.add("LceBconv2d", bits, *fields, channels_in=32, **{**BCONV, "pad_values": 0})
    # Corners add up to -128, edges to -192 and the centre to -288.
    signs = np.array([[1, -1, 1], [-1, -1, -1], [1, -1, 1]])
    expected = np.tile(32 * signs[None, :, :, None], 32)
    outcome = agree.with_values(load_lite(m, tmp_path), -np.ones((1, 3, 3, 32)), expected)
    assert outcome.on_chip and outcome.count(net.Threshold) == 1 and not outcome.count(net.Scale)


def test_a_binary_dense_layer_saved_as_float(agree, tmp_path):
    m, x = Lite((1, 40)), normal(3, 40)
    signs = m.add("LceDequantize", m.add("LceQuantize", m.x, dtype="int32"), shape=(1, 40))
    weights, bias = np.sign(normal(7, 40)) * normal(7, 1), normal(7)
    m.add("FULLY_CONNECTED", signs, weights, bias)
    outcome = agree.with_values(load_lite(m, tmp_path), x, np.sign(x) @ weights.T + bias, 1e-6)
    assert outcome.on_chip


@pytest.mark.parametrize("levels", [1, 3, 15])
def test_a_dorefa_layer_saved_as_float(levels, agree, tmp_path):
    m, x = Lite((1, 4, 4, 5)), normal(2, 4, 4, 5)
    clipped = m.add("RELU", m.add("MINIMUM", m.x, 1.0))
    codes = m.add("ROUND", m.add("MUL", clipped, float(levels)))
    weights = np.sign(normal(6, 1, 1, 5)) * np.float32(0.37 / levels)
    m.add("CONV_2D", codes, weights, normal(6), options="Conv2DOptions", StrideH=1, StrideW=1)
    expected = np.rint(x.clip(0, 1) * levels) @ weights[:, 0, 0].T + normal(6)
    assert agree.with_values(load_lite(m, tmp_path), x, expected, 1e-6).on_chip
