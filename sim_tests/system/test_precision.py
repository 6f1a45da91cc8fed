"""Lowering keeps to its stated error, breaks ties as the model does, or says why it cannot."""

import json
import tracemalloc

import numpy as np
import pytest

import host
from host.ir import bands
from host.ir import network as net
from host.lowering import precision, probe
from host.tools.bench import full_hd
from host.tools.verify import against_device, verify
from sim_tests.host.importers.files import normal
from sim_tests.network_rules import run_checked
from sim_tests.qonnx_oracle import SAME, Sketch
from sim_tests.system.test_lowering import FLOAT32, norm, picture, sums

REPORTED = "concat_drops_branch prelu_tie flatten_then_per_feature picture_to_depth side_of_two"
EVERY_PIXEL = np.arange(256, dtype=np.uint8).reshape(1, 1, 8, 32)


@pytest.mark.parametrize("name", REPORTED.split())
def test_a_reported_model_gives_its_value(name, shared, agree):
    data = np.load(shared / "reported" / f"{name}.npz")
    options = json.loads(str(data["meta"])) if "meta" in data else {}
    model = host.load(shared / "reported" / f"{name}.onnx", **options)
    for x in (data[key] for key in ("pixels", "x") if key in data):
        agree.with_values(model, x, data["y"], FLOAT32)


@pytest.mark.parametrize("size", [2.0**-12, 1, 300])
@pytest.mark.parametrize("then", ["conv", "add", "relu"])
def test_a_float_branch_beside_a_quantised_one_keeps_its_values(then, size, agree):
    s, x = sums(32, side=3)
    codes = s.quant(x, 0.301, 2, signed=False)
    floats = s.node("Relu", s.node("Mul", norm(s, x, 32), size))
    joined = s.node("Concat", codes, floats, axis=1)
    if then == "conv":
        s.binary_conv(joined, 3, 64, 3, 3, **SAME)
    elif then == "add":
        s.node("Add", joined, s.node("Concat", floats, codes, axis=1))
    else:
        s.node("AveragePool", s.node("Relu", s.node("Sub", joined, 0.1234)), kernel_shape=[2, 2])
    assert agree.with_qonnx(s, normal(*s.shape), tolerance=precision.ERROR).on_chip


def test_a_small_channel_keeps_its_precision_beside_a_large_one(agree):
    s, x = sums(4)
    sizes = np.array([1e4, 1, 1e-4, 1e-2]).reshape(4, 1, 1)
    uneven = s.node("Mul", norm(s, x, 4), sizes)
    even = s.node("Div", s.binary_conv(uneven, 4, 1, 3, 3, group=4, **SAME), sizes)
    s.binary_conv(even, 4, 4, 1, 1)
    agree.with_qonnx(s, normal(*s.shape), tolerance=precision.ERROR)


def test_a_large_channel_that_counts_for_nothing_sends_the_layer_to_the_host(agree):
    s, x = sums(6)
    sizes = np.array([1e6, 1, 1e-3, 1, 1, 1]).reshape(6, 1, 1)
    weights = np.sign(normal(3, 6, 3, 3)) * (sizes <= 1)
    layer = s.conv(s.node("Relu", s.node("Mul", norm(s, x, 6), sizes)), weights, **SAME)
    row = agree.with_qonnx(s, normal(*s.shape), tolerance=FLOAT32).row(layer)
    assert row["where"] == "host" and "fixed point" in row["why"] and row["fix"]


def test_tiny_floats_from_the_host_keep_their_precision(agree):
    s = Sketch(1, 4, 4, 4)
    s.binary_conv(s.conv("x", 1e-6 * normal(4, 4, 3, 3), **SAME), 4, 4, 1, 1)
    agree.with_qonnx(s, normal(*s.shape), tolerance=precision.ERROR)


def test_the_mean_of_a_large_float_map_keeps_its_precision(tmp_path):
    s = Sketch(1, 3, 8, 1500)
    x = s.conv("x", np.sign(normal(32, 3, 1, 1)))
    x = s.binary_conv(s.node("Relu", norm(s, x, 32)), 4, 32, 3, 3)
    before = s.node("Relu", s.node("Sub", x, 10.123))
    s.node("GlobalAveragePool", before)
    model, pixels = host.load(s.save(tmp_path / "mean.onnx")), picture(*s.shape)
    right = s.execute(pixels / np.float32(255))[before].mean(axis=(2, 3), dtype=np.float64)
    error = np.abs(run_checked(model, pixels)[:, :, 0, 0] - right).max()
    assert error <= precision.ERROR * right.max() and right.max() > 0
    assert [op.mode for op in model.network().ops if isinstance(op, net.Pool)] == ["sum"] * 4


@pytest.mark.long
@pytest.mark.parametrize("op", ["GlobalAveragePool", "GlobalMaxPool"])
def test_a_large_pool_of_codes_goes_by_lines_and_columns(op, agree):
    s = Sketch(1, 1, 64, 80)
    s.node(op, s.quant(s.binary_conv("x", 2, 1, 3, 3, **SAME), 0.75, 4))
    outcome = agree.with_qonnx(s, picture(*s.shape), tolerance=FLOAT32)
    assert outcome.on_chip and outcome.count(net.Pool) == 2


def gated(gate, **attributes):
    return lambda s, x: s.node("Mul", x, s.node(gate, x, **attributes))


def gelu(s, x):
    gate = s.node("Add", s.node("Erf", s.node("Div", x, np.sqrt(2))), 1)
    return s.node("Mul", s.node("Mul", x, gate), 0.5)


TURNING = {
    "prelu": lambda s, x: s.node("PRelu", x, np.array([-0.3, 0.3, -0.1, -0.7]).reshape(4, 1, 1)),
    "abs": lambda s, x: s.node("Abs", x),
    "abs twice": lambda s, x: s.node("Abs", s.node("Sub", s.node("Abs", x), 1.5)),
    "silu": gated("Sigmoid"),
    "hard swish": gated("HardSigmoid", alpha=1 / 6),
    "gelu": gelu,
}


@pytest.mark.parametrize("pooled", [False, True])
@pytest.mark.parametrize("function", TURNING)
def test_a_function_that_turns_becomes_exact_thresholds(function, pooled, agree):
    s = Sketch(*EVERY_PIXEL.shape)
    x = s.conv("x", np.array([1, -1, 1, 0.5]).reshape(4, 1, 1, 1))
    x = TURNING[function](s, x)
    if pooled:
        x = s.node("MaxPool", x, kernel_shape=[1, 2], strides=[1, 2])
    s.quant(x, 1 / 16, 6)
    outcome = agree.with_qonnx(s, EVERY_PIXEL, mean=128, std=32)
    assert outcome.on_chip and outcome.count(net.Threshold) == 2


def test_a_dip_that_the_quantiser_hides_needs_one_table(agree):
    s, x = sums(5)
    s.quant(TURNING["silu"](s, norm(s, x, 5)), 0.6, 2, signed=False)
    outcome = agree.with_qonnx(s, normal(*s.shape))
    assert (outcome.count(net.Threshold), outcome.count(net.Scale)) == (1, 0)


def test_a_function_with_many_turns_runs_on_the_host(agree):
    s, x = sums(5)
    quantiser = s.quant(s.node("Sin", x), 0.23, 3)
    assert "sin" in agree.with_qonnx(s, normal(*s.shape)).row(quantiser)["why"]


@pytest.mark.parametrize("bits", [2, None])
def test_large_maps_are_lowered_in_little_memory(bits, tmp_path):
    model = host.load(full_hd.write(tmp_path / "full_hd.onnx", bits))
    tracemalloc.start()
    try:
        network = model.network()
        assert tracemalloc.get_traced_memory()[1] < 200e6
    finally:
        tracemalloc.stop()
    hosted = [op for op in network.ops if isinstance(op, net.HostOp) and op.macs]
    assert len(hosted) == (0 if bits else 5) and all("DDR" in op.why for op in hosted)


@pytest.mark.parametrize("bits", [2, pytest.param(None, marks=pytest.mark.long)])
def test_tiles_bands_and_pieces_change_no_finding(bits, sim, tmp_path, monkeypatch):
    path = full_hd.write(tmp_path / "small.onnx", bits, size=(7, 6) if bits else (5, 4))
    model = host.load(path)
    x = picture(1, *model.input_shape)
    whole = verify(model, x, sim)
    monkeypatch.setattr(bands, "_BAND_VALUES", 300)
    monkeypatch.setattr(against_device, "_PIECE_VALUES", 2 * x[0, 0].size * full_hd.CHANNELS)
    assert verify(model, x, sim) == whole and whole.ok
    monkeypatch.setattr(probe, "_MAX_WHOLE_VALUES", 0)
    monkeypatch.setattr(probe, "_TILE_VALUES", 10)
    monkeypatch.setattr(probe, "_MIN_TILE_SIDE", 4)
    assert verify(host.load(path), x).ok
