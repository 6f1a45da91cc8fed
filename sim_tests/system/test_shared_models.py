"""The peers' trained models give the peers' own outputs on `numpy` and on `sim`."""

from typing import NamedTuple

import numpy as np
import pytest

import host
from host.ir.graph import Conv
from host.tools.verify import verify

QONNX = [
    "cnv_w1a1.onnx.gz",
    "cnv_w1a2.onnx.gz",
    "tfc_w1a1.onnx",
    "tfc_w1a2.onnx",
    "tfc_w1a1_multithreshold.onnx",
    *(
        f"fmnist_{name}{form}.onnx"
        for name in ("bipolar", "uint2", "ternary_residual")
        for form in ("", ".clean", ".dynamo")
    ),
]
ON_CHIP = [
    *(f"qonnx/models/{name}" for name in QONNX),
    "blueoil/models/lmnet_quantize_cifar10.pb",
    "blueoil/models/lmnet_quantize_cifar10_stride_2.pb",
    "larq/models/fmnist_binarynet.tflite",
]
LAUNCHES = {
    "larq/models/fmnist_dorefa_w1a2.tflite": 1,
    "larq/models/fmnist_residual.tflite": 2,
    "larq/models/quicknet_small_random.tflite": 5,
}
LARGE = [f"larq/models/{name}_random.tflite" for name in ("quicknet_small", "binary_resnet_e18")]
SMALL = [
    *ON_CHIP,
    *(name for name in LAUNCHES if name not in LARGE),
    "blueoil/models/lmnet_v1_group_conv.pb",
    "blueoil/models/lmnet_v1_toy_graph.pb",
    "blueoil/models/synthetic_new_names_a.pb",
]


class Case(NamedTuple):
    model: host.Model
    inputs: list
    """The pixels first, where a mean and a deviation turn them into the model's input."""
    expected: np.ndarray
    data: dict


def load(path):
    data = dict(np.load(path.with_name(path.name.split(".")[0] + ".npz")))
    mean, std = (127.5, 127.5) if path.suffix == ".tflite" else (0, 255)
    model = host.load(path, mean, 1 if "multithreshold" in path.name else std)
    # This one standardises each picture by itself.
    keys = ["input"] if "group_conv" in path.name else ["pixels", "images", "x", "input"]
    inputs = [data[key] for key in keys if key in data]
    return Case(model, inputs, data["y" if "y" in data else "output"], data)


def assert_close(y, expected):
    np.testing.assert_allclose(y, expected, rtol=0, atol=1e-5, strict=True)


@pytest.fixture(scope="module")
def numpy():
    with host.open_device("numpy") as device:
        yield device


@pytest.mark.parametrize("name", SMALL)
def test_on_numpy(name, shared, numpy):
    case = load(shared / name)
    for x in case.inputs:
        assert_close(numpy.run(case.model, x).output, case.expected)


@pytest.mark.parametrize("samples", [1, pytest.param(None, marks=pytest.mark.long)])
@pytest.mark.parametrize("name", SMALL)
def test_on_sim(name, samples, shared, numpy, sim):
    case = load(shared / name)
    for x in case.inputs[:samples]:
        y = sim.run(case.model, x[:samples]).output
        assert_close(y, case.expected[:samples])
        np.testing.assert_array_equal(y, numpy.run(case.model, x[:samples]).output)


@pytest.mark.long
@pytest.mark.parametrize("name", LARGE)
def test_large_models_differ_only_by_near_ties(name, shared, numpy, sim):
    case = load(shared / name)
    for x in case.inputs:
        y = numpy.run(case.model, x).output
        for sample, found, expected in zip(x, y, case.expected):
            findings = verify(case.model, sample)
            assert findings.ok
            assert np.allclose(found, expected, rtol=1e-3, atol=0) or findings.near_tie
        np.testing.assert_array_equal(sim.run(case.model, x).output, y)


@pytest.mark.parametrize("device", ["numpy", "sim"])
def test_larq_vectors(device, shared, request):
    paths = sorted(shared.glob("larq/vectors/*.tflite"))
    assert len(paths) >= 14
    for path in paths:
        case = load(path)
        result = request.getfixturevalue(device).run(case.model, case.inputs[0])
        # Larq's reference kernel cannot run this one, so it was recorded with a less exact kernel.
        tolerance = 1e-6 if path.stem == "bconv_zero_c3_float" else 0
        np.testing.assert_allclose(
            result.output, case.expected, 0, tolerance, err_msg=path.name, strict=True
        )
        assert not hosted(result.report)


@pytest.mark.parametrize("name", ["cnv_w1a1", "cnv_w1a2"])
def test_cnv_scores_equal_those_published_from_hardware(name, shared, sim):
    case = load(shared / f"qonnx/models/{name}.onnx.gz")
    y = sim.run(case.model, case.inputs[0][case.data["published_rows"]]).output
    scores = (y + 512) / 2 if name == "cnv_w1a1" else y
    np.testing.assert_array_equal(scores, case.data["published_scores"])


def hosted(report):
    """The multiply-accumulates of each layer that leaves some to the host."""
    layers = report["layers"]
    return {row["name"]: row["macs"] for row in layers if row["where"] == "host" and row["macs"]}


@pytest.mark.parametrize("name", ON_CHIP)
def test_one_launch_does_nearly_everything(name, shared, numpy):
    case = load(shared / name)
    report = numpy.run(case.model, case.inputs[0]).report
    assert report["launches"] == 1
    share = 0 if name.startswith("qonnx") else 0.001
    assert sum(hosted(report).values()) <= share * sum(row["macs"] for row in report["layers"])


@pytest.mark.parametrize("name", LAUNCHES)
def test_only_float_weights_are_multiplied_on_the_host(name, shared, numpy):
    case = load(shared / name)
    report = numpy.run(case.model, case.inputs[0][:1]).report
    assert 1 <= report["launches"] <= LAUNCHES[name]
    weights = {node.name: node.weights for node in case.model.graph.nodes if isinstance(node, Conv)}
    for layer in hosted(report):
        magnitudes = np.abs(weights[layer]).reshape(len(weights[layer]), -1)
        assert np.ptp(magnitudes, axis=1).any(), f"{layer} has binary weights"
