"""Models with several inputs and outputs, from Python, from the command line and as .xnr files."""

import itertools
import json
import os
import re
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import host
from host import XnoriteError, demo
from host.tools import replay
from sim_tests.command import xnorite
from sim_tests.host.importers.files import Frozen, Lite

SHARED_MODELS = [
    "reported/two_inputs.onnx",
    "reported/two_outputs.onnx",
    "workloads/yolo_two_heads.onnx.gz",
]
RNG = np.random.default_rng(0)
WEIGHTS = RNG.choice([-1, 1], (4, 3, 1, 1)).astype(np.float32)
PIXELS = {
    "left": RNG.integers(0, 256, (3, 3, 5, 6), np.uint8),
    "right": RNG.integers(0, 256, (3, 3, 5, 6), np.uint8),
    "gain": RNG.integers(0, 256, (3, 4), np.uint8),
}
FLOATS = {name: x / np.float32(255) for name, x in PIXELS.items()}


@pytest.fixture(autouse=True)
def in_a_folder_with_a_model(tmp_path, monkeypatch):
    """Two pictures, a vector and an input that nothing reads; its outputs are out of order."""
    monkeypatch.chdir(tmp_path)

    def tensors(shapes):
        return [helper.make_tensor_value_info(n, TensorProto.FLOAT, s) for n, s in shapes.items()]

    nodes = [
        helper.make_node("Conv", ["left", "w"], ["/a/features:0"], "conv_left"),
        helper.make_node("Conv", ["right", "w"], ["b"], "conv_right"),
        helper.make_node("Sub", ["/a/features:0", "b"], ["difference"]),
        helper.make_node("GlobalMaxPool", ["difference"], ["pooled"]),
        helper.make_node("Flatten", ["pooled"], ["flat"]),
        helper.make_node("Mul", ["flat", "gain"], ["file"]),
    ]
    inputs = {"spare": (1, 2), **{name: (1, *x.shape[1:]) for name, x in PIXELS.items()}}
    outputs = dict.fromkeys(["file", "/a/features:0", "right"])
    constants = [numpy_helper.from_array(WEIGHTS, "w")]
    graph = helper.make_graph(nodes, "stereo", tensors(inputs), tensors(outputs), constants)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)]), "m.onnx")


def assert_right(outputs, left=FLOATS["left"], right=FLOATS["right"], gain=FLOATS["gain"]):
    a, b = (np.einsum("nchw,oc->nohw", x, WEIGHTS[..., 0, 0]) for x in (left, right))
    expected = {"file": (a - b).max(axis=(2, 3)) * gain, "/a/features:0": a, "right": right}
    assert list(outputs) == list(expected)
    for name, y in expected.items():
        np.testing.assert_allclose(outputs[name], y, rtol=0, atol=1e-5 * np.abs(y).max())


def assert_same(outputs, others):
    assert list(outputs) == list(others)
    for name in outputs:
        np.testing.assert_array_equal(outputs[name], others[name], strict=True)


@pytest.mark.parametrize("name", SHARED_MODELS)
def test_the_shared_models_give_their_outputs_in_every_way(name, shared, sim):
    path, data = shared / name, np.load(shared / f"{name.partition('.')[0]}.npz")
    scaling = json.loads(data["meta"].item()) if "meta" in data else {"mean": 0, "std": 255}
    model = host.load(path, scaling["mean"], scaling["std"])
    given = ["pixels"] if "pixels" in data else [key for key in data if key.startswith("x")]
    x = {each.name: data[key][:1] for each, key in zip(model.inputs, given)}
    expected = [data[key][:1] for key in data if key.startswith("y")]

    with host.open_device("numpy") as numpy:
        result = numpy.run(model, x)
    assert result.output is next(iter(result.outputs.values()))
    assert [(o.name, o.shape, o.dtype) for o in model.outputs] == [
        (name, y.shape[1:], y.dtype) for name, y in result.outputs.items()
    ]
    for found, y in zip(result.outputs.values(), expected, strict=True):
        np.testing.assert_allclose(found, y, rtol=0, atol=2e-5 * np.abs(y).max())

    np.savez("x.npz", **x)
    flags = [f"--{key}={','.join(map(str, np.ravel(scaling[key])))}" for key in ("mean", "std")]
    xnorite("compile", path, *flags, "-o", "m.xnr")
    for source, device in ((path, "numpy"), ("m.xnr", "sim")):
        xnorite("run", source, "x.npz", *flags, "--device", device, "-o", "y.npz")
        assert_same(np.load("y.npz"), result.outputs)


def test_the_model_lists_what_it_takes_and_gives():
    model = host.load("m.onnx")
    assert [(i.name, i.shape, i.dtype) for i in model.inputs] == [
        (name, x.shape[1:], "float32") for name, x in PIXELS.items()
    ]
    assert [o.shape for o in model.outputs] == [(4,), (4, 5, 6), (3, 5, 6)]


def test_each_input_may_be_pixels_or_not(sim):
    xnorite("compile", "m.onnx", "-o", "m.xnr")
    source, compiled, numpy = host.load("m.onnx"), host.load("m.xnr"), host.open_device("numpy")
    assert (compiled.inputs, compiled.outputs) == (source.inputs, source.outputs)
    for kinds in itertools.product([PIXELS, FLOATS], repeat=3):
        x = {name: kind[name] for name, kind in zip(PIXELS, kinds)}
        result = numpy.run(source, x)
        assert_right(result.outputs)
        assert_same(sim.run(compiled, {**x, "spare": 0}).outputs, result.outputs)
        on_host = sum(row["macs"] for row in result.report["layers"] if row["where"] == "host")
        assert (on_host == 0) == (kinds[0] is kinds[1] is PIXELS)


def test_a_stream_takes_a_dict_for_each_frame(sim):
    frames = [{name: x[index] for name, x in PIXELS.items()} for index in range(3)]
    results = [result.outputs for result in sim.stream(host.load("m.onnx"), frames)]
    assert_right({name: np.concatenate([each[name] for each in results]) for name in results[0]})


def test_each_input_has_its_own_mean_and_deviation():
    np.savez("x.npz", **PIXELS)
    flags = ["--mean", "1,2,3", "--std", "left=2", "--std", "gain=4"]
    assert "'gain' 4, mean 0, std 4" in xnorite("compile", "m.onnx", *flags, "-o", "m.xnr").out
    xnorite("run", "m.xnr", "x.npz", *flags, "--device", "numpy", "-o", "y.npz")
    mean = np.reshape([1, 2, 3], (3, 1, 1))
    left, right = (PIXELS["left"] - mean) / 2, (PIXELS["right"] - mean) / 255
    assert_right(np.load("y.npz"), left, right, PIXELS["gain"] / 4)
    assert "compiled for a std" in xnorite("check", "m.xnr", "--std", "right=2", status=2).err
    assert "'lft'" in xnorite("check", "m.onnx", "--std", "lft=2", status=2).err
    assert "each time" in xnorite("check", "m.onnx", "--std=1", "--std=left=2", status=2).err


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (PIXELS["left"], "has the inputs 'left', 'right', 'gain'"),
        ({"left": PIXELS["left"], "gain": PIXELS["gain"]}, "no array for .*'right'"),
        ({**PIXELS, "gain": PIXELS["gain"][:2]}, "'right' has 3, 'gain' has 2"),
        ({**PIXELS, "right": PIXELS["gain"]}, "input 'right' has the shape"),
        ({**FLOATS, "gain": FLOATS["gain"] * np.nan}, "input 'gain',? holds nan"),
    ],
)
def test_a_wrong_input_is_named(x, message):
    with pytest.raises(XnoriteError, match=message):
        host.open_device("numpy").run(host.load("m.onnx"), x)
    path = "x.npz" if isinstance(x, dict) else "x.npy"
    np.savez(path, **x) if isinstance(x, dict) else np.save(path, x)
    err = xnorite("run", "m.onnx", path, "--device", "numpy", "-o", "y.npz", status=2).err
    assert re.search(message, err) and not os.path.exists("y.npz")


def test_an_unknown_name_is_a_mistake_in_python_and_a_notice_in_a_file():
    with pytest.raises(XnoriteError, match="no input 'labels'"):
        host.open_device("numpy").run(host.load("m.onnx"), {**PIXELS, "labels": 0})
    np.savez("x.npz", **PIXELS, labels=0)
    assert "'labels'" in xnorite("run", "m.onnx", "x.npz", "--device", "numpy").err


def test_archives_of_every_kind_are_read_in_parts():
    np.savez_compressed("a.npz", **{name: x[:2] for name, x in PIXELS.items()})
    np.savez("b.npz", **{n: np.asfortranarray(x[2], ">f8") for n, x in FLOATS.items()})
    xnorite("run", "m.onnx", "a.npz", "b.npz", "--device", "numpy", "--jobs", 3, "-o", "y.npz")
    assert_right(np.load("y.npz"))


def test_a_damaged_archive_gets_one_message():
    np.savez_compressed("x.npz", **PIXELS)
    data = Path("x.npz").read_bytes()
    for damaged in (b"", data[:-30], data[:400] + bytes(20) + data[420:]):
        Path("x.npz").write_bytes(damaged)
        assert "not a sound .npz" in xnorite("run", "m.onnx", "x.npz", status=2).err
    np.savez("x.npz", **{**PIXELS, "gain": np.array([{}])})
    assert "pickled" in xnorite("run", "m.onnx", "x.npz", status=2).err


def test_a_model_with_one_input_and_output_takes_and_gives_archives_too():
    np.savez("x.npz", np.zeros((2, 1, 28, 28), np.uint8))
    xnorite("run", demo.MODEL, "x.npz", "--device", "numpy", "-o", "y.npz")
    [(name, y)] = np.load("y.npz").items()
    assert (name, y.shape) == (host.load(demo.MODEL).outputs[0].name, (2, 10))


def test_every_command_takes_the_model(sim, tmp_path):
    np.savez("x.npz", **{**PIXELS, "gain": FLOATS["gain"]})
    assert "input left" in xnorite("check", "m.onnx").out
    assert "bit for bit" in xnorite("verify", "m.onnx", "x.npz").out
    for inputs in ([], ["x.npz"]):
        assert "conv_right" in xnorite("profile", "m.onnx", *inputs).out
    replay.save(tmp_path / "saved", sim, host.load("m.onnx"), PIXELS, "a test")
    assert "bit for bit" in xnorite("replay", "saved").out
    assert "ends in .npz" in xnorite("run", "m.onnx", "x.npz", "-o", "y.npy", status=2).err
    refusal = xnorite("finetune", "m.onnx", "x.npz", "-o", "n.onnx", status=2).err
    assert "3 inputs and 3 outputs" in refusal


def two_by_two_tflite():
    model = Lite((1, 2, 3, 4))
    other = model.tensor((1, 2, 3, 4), "float32")
    first, _ = (model.add(kind, model.x, other) for kind in ("SUB", "MUL"))
    model.more_inputs, model.more_outputs = [other], [first]
    model.names = {model.x: "x", other: "z:0", first: "difference"}
    return "m.tflite", model.bytes(), "z:0", ["tensor 3", "difference"]


def two_by_two_pb():
    model = Frozen((1, 2, 3, 4))
    model.graph.nodes.add().CopyFrom(model.graph.nodes[0])
    model.graph.nodes[1].name = "z"
    names = [model.add(kind, "x", "z") for kind in ("Mul", "Sub")]
    model.function("unused")
    return "m.pb", model.graph.SerializeToString(), "z", names


@pytest.mark.parametrize("make", [two_by_two_tflite, two_by_two_pb])
def test_the_other_formats_go_by_their_own_names(make):
    path, data, other, names = make()
    Path(path).write_bytes(data)
    a, b = np.random.default_rng(0).normal(size=(2, 5, 2, 3, 4)).astype(np.float32)
    outputs = host.open_device("numpy").run(host.load(path), {other: b, "x": a}).outputs
    assert_same(outputs, dict(zip(names, (a * b, a - b))))


def test_other_integers_are_the_own_input_of_a_model_that_takes_uint8():
    model = Lite((1, 4), "uint8", (0.5, 10))
    model.add("DEQUANTIZE", model.x, shape=(1, 4))
    Path("m.tflite").write_bytes(model.bytes())
    loaded, device = host.load("m.tflite", std=100), host.open_device("numpy")
    raw = np.array([[0, 10, 100, 255]])
    for result in (device.run(loaded, raw), *device.stream(loaded, raw)):
        np.testing.assert_array_equal(result.output, (raw - 10) * 0.5)
    np.testing.assert_array_equal(device.run(loaded, raw.astype(np.uint8)).output, [[0, 0, 1, 2.5]])
