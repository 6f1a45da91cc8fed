"""What `host.load` and a model accept, and what they say about the rest."""

import numpy as np
import pytest

import host
from sim_tests.host.importers.files import Lite
from sim_tests.network_rules import run_checked
from sim_tests.qonnx_oracle import Sketch

SHAPE = (3, 4, 5)
PIXELS = np.arange(120, dtype=np.uint8).reshape(2, *SHAPE)


@pytest.fixture
def path(tmp_path):
    sketch = Sketch(1, *SHAPE)
    sketch.node("Relu", "x")
    return sketch.save(tmp_path / "relu.onnx")


@pytest.mark.parametrize("shape", [SHAPE, (3, 3, 3), (3, 1, 1)])
@pytest.mark.parametrize("flatten", [False, True])
def test_pixels_are_normalised_by_channel(shape, flatten, tmp_path):
    sketch = Sketch(1, *shape)
    sketch.node("Relu", sketch.node("Flatten", "x") if flatten else "x")
    model = host.load(sketch.save(tmp_path / "m.onnx"), mean=[1, 2, 3], std=(2, 4, 8))
    y = run_checked(model, np.full(shape, 35, np.uint8)).reshape(3, -1)
    assert (y == [[17], [8.25], [4]]).all()
    assert (model.mean, model.std, model.input_shape) == ((1, 2, 3), (2, 4, 8), shape)


def test_only_uint8_means_pixels(path):
    model = host.load(path)
    assert (model.mean, model.std) == (0, 255)
    assert np.array_equal(run_checked(model, PIXELS), PIXELS / np.float32(255))
    for x in (PIXELS.astype(np.int16), PIXELS.astype(">f8"), PIXELS.tolist()):
        assert np.array_equal(run_checked(model, x), PIXELS)


def test_the_batch_axis_may_be_absent(path):
    assert run_checked(host.load(path), PIXELS[0]).shape == (1, *SHAPE)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (np.zeros((2, 3, 4, 6)), r"\(2, 3, 4, 6\).*\(3, 4, 5\)"),
        (np.zeros((2, 4, 5, 3)), "transpose"),
        (np.zeros((2, 60)), "shape"),
        (np.float32(1), "shape"),
        (np.zeros((0, *SHAPE)), "empty"),
        (np.where(PIXELS == 61, np.nan, 0), r"sample 1 .* nan at \[0, 0, 1\]"),
        (np.full(SHAPE, 1e39), "finite"),
        (np.zeros(SHAPE, complex), "real numbers"),
        ("picture.png", "real numbers"),
        ([[1, 2], [3]], "rectangular"),
    ],
)
def test_bad_input(x, message, path):
    with pytest.raises(host.XnoriteError, match=message):
        host.load(path).prepare(x)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (dict(std=0), "above 0"),
        (dict(std=(1, -1, 1)), "above 0"),
        (dict(mean=float("nan")), "finite"),
        (dict(mean=1e300), "too large"),
        (dict(mean="grey"), "number"),
        (dict(mean=(1, 2)), "2 values.*3 channels"),
    ],
)
def test_bad_normalisation(options, message, path):
    with pytest.raises(host.XnoriteError, match=message):
        host.load(path, **options)


def test_a_model_of_raw_integers(tmp_path):
    lite = Lite((1, 3), "int8", (0.5, -3))
    lite.add("DEQUANTIZE", lite.x)
    (tmp_path / "m.tflite").write_bytes(lite.bytes())
    model = host.load(tmp_path / "m.tflite", mean=100, std=2)
    assert run_checked(model, [-128, -3, 127]).tolist() == [[-62.5, 0, 65]]
    assert run_checked(model, np.uint8([0, 101, 255])).tolist() == [[-50, 0.5, 65]]
    for value in (128, 0.5):
        with pytest.raises(host.XnoriteError, match=f"holds {value}.*-128 to 127"):
            model.prepare([0, 0, value])


def test_float_layers_give_the_same_bits_in_any_batch(tmp_path):
    sketch, rng = Sketch(1, 40, 3, 3), np.random.default_rng(0)
    pooled = sketch.node("GlobalAveragePool", sketch.conv("x", rng.normal(size=(90, 40, 1, 1))))
    sketch.node("Softmax", sketch.conv(pooled, rng.normal(size=(30, 90, 1, 1)) / 50), axis=1)
    model, x = host.load(sketch.save(tmp_path / "m.onnx")), rng.normal(size=(9, 40, 3, 3))
    alone = np.concatenate([run_checked(model, sample) for sample in x])
    assert np.array_equal(run_checked(model, x), alone)
