"""The default mean and deviation, and the warning about values that do not fit."""

import json
import warnings

import numpy as np
import pytest

import host
from host.cli import main
from sim_tests.host.importers.files import Lite, Onnx, normal

SHAPE = (1, 3, 4, 4)
IMAGENET = np.array([123.675, 116.28, 103.53], np.float32).reshape(3, 1, 1)

pytestmark = pytest.mark.filterwarnings("error:.*would fit")


def saved(start, folder, finn_type=None):
    m = Onnx(SHAPE)
    m.Conv(start(m), np.sign(normal(2, 3, 1, 1)))
    proto = m.proto()
    if finn_type:
        note = proto.graph.quantization_annotation.add(tensor_name="x")
        note.quant_parameter_tensor_names.add(key="finn_datatype", value=finn_type)
    (folder / "m.onnx").write_bytes(proto.SerializeToString())
    return folder / "m.onnx"


def scaling(path):
    model = host.load(path)
    model.network(pixels=True)
    return model.mean, model.std


def quantiser(scale, zero):
    return lambda m: m.QuantizeLinear("x", scale, np.uint8(zero))


@pytest.mark.parametrize(
    ("start", "std"),
    [
        (lambda m: m.Div("x", 255.0), 1),
        (lambda m: m.Sub(m.Mul("x", 1 / 127.5), 1.0), 1),
        (lambda m: m.Div(m.Sub("x", IMAGENET), 58.0), 1),
        (lambda m: m.Sub(m.Gather("x", [2, 1, 0], axis=1), IMAGENET), 1),
        (lambda m: m.Gather(normal(256), m.Cast("x", to=7)), 1),
        (lambda m: m.Gather(normal(256), m.Cast(m.Mul("x", 255.0), to=7)), 255),
        (lambda m: m.Div(m.Sub("x", 0.45), 0.22), 255),
        (lambda m: m.Sub(m.Mul("x", 255.0), IMAGENET), 255),
        (lambda m: m.Div(m.Mul("x", 255.0), 255.0), 255),
        (lambda m: m.Mul("x", 0.01), 255),
        (quantiser(1 / 255, 0), 255),
    ],
)
def test_a_model_that_scales_pixels_itself(start, std, tmp_path):
    assert scaling(saved(start, tmp_path)) == (0, std)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("UINT8", (0, 1)),
        ("INT8", (128, 1)),
        ("UINT4", (0, 17)),
        ("BIPOLAR", (127.5, 127.5)),
        ("INT32", (0, 255)),
        ("FLOAT32", (0, 255)),
    ],
)
def test_finns_types(name, expected, tmp_path):
    assert scaling(saved(lambda m: "x", tmp_path, name)) == expected


@pytest.mark.parametrize(
    ("dtype", "grid", "expected"),
    [
        ("int8", (1, -128), (0, 1)),
        ("int8", (1 / 255, -128), (0, 255)),
        ("int8", (0.97 / 255, -128), (0, 255)),
        ("uint8", (1 / 128, 128), (127.5, 127.5)),
        ("int8", (0.02, -14), (114, 50)),
    ],
)
def test_an_integer_inputs_grid(dtype, grid, expected, tmp_path):
    model = Lite((1, 4, 4, 3), dtype, grid)
    model.add("DEQUANTIZE", model.x)
    (tmp_path / "m.tflite").write_bytes(model.bytes())
    assert scaling(tmp_path / "m.tflite") == expected


@pytest.mark.parametrize(
    ("start", "given", "fault", "fitting"),
    [
        (quantiser(1.0, 0), {}, "only 2 of", "--mean 0 --std 1"),
        (quantiser(1 / 255, 0), {"std": 1}, "clips 99%", "--mean 0 --std 255"),
        (quantiser(2 / 255, 128), {"std": 1}, "clips 99%", "--mean 127.5 --std 127.5"),
        (quantiser(0.0187, 114), {}, "only 54 of", "--mean 123.675,116.28,103.53 --std 58.395,57"),
        (lambda m: m.BipolarQuant("x", 1.0), {}, "same sign", "--mean 127.5 --std 127.5"),
        (lambda m: m.MultiThreshold("x", [[64.0, 128, 192]]), {}, "only 1 of", "--mean 0 --std 1"),
    ],
)
def test_the_warning_names_values_that_give_none(start, given, fault, fitting, tmp_path):
    path = saved(start, tmp_path)
    with pytest.warns(UserWarning, match=f"{fault}.*; {fitting}") as caught:
        host.load(path, **given).network(pixels=True)
    (warning,) = caught
    _, mean, _, std, *_ = str(warning.message).split("; ")[1].split()
    host.load(path, json.loads(f"[{mean}]"), json.loads(f"[{std}]")).network(pixels=True)


def test_commands_warn_of_pixels_but_not_of_own_input(tmp_path, capsys):
    path = saved(quantiser(1.0, 0), tmp_path)
    for dtype, count in ((np.uint8, 1), (np.float32, 0)):
        np.save(tmp_path / "x.npy", np.zeros(SHAPE, dtype))
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            assert main(["run", str(path), str(tmp_path / "x.npy"), "--device", "numpy"]) == 0
        assert capsys.readouterr().err.count("xnorite: warning: with --mean 0 --std 255") == count


@pytest.mark.parametrize(
    ("pattern", "mean", "std"),
    [
        ("qonnx/models/fmnist_*.onnx", 0, 255),
        ("qonnx/models/tfc_w1a?.onnx", 0, 255),
        ("qonnx/models/*multithreshold.onnx", 0, 1),
        ("larq/models/fmnist_*.tflite", 127.5, 127.5),
        ("workloads/espcn_*.gz", 0, 255),
        ("workloads/int8_q*.gz", IMAGENET.ravel(), (58.395, 57.12, 57.375)),
    ],
)
def test_no_false_alarms(pattern, mean, std, shared):
    assert [host.load(path, mean, std) for path in shared.glob(pattern)]
