import json

import numpy as np
import pytest

import host
from host import XnoriteError, training
from host.numerics import im2col
from host.training import benchmark

INTEGER_VECTORS = [
    "pulp_chw_k3_pad1_stride2_int",
    "pulp_chw_k3x4_asym_stride1x2_int",
    "pulp_hwc_k3x2_int",
    "tinydnn_k3_same_extreme_int",
    "tinydnn_k5_out1x1_table_int",
    "tinydnn_lenet_c3_int",
]
FLOAT_VECTORS = [
    "pulp_chw_k3_float",
    "pulp_chw_k5x3_asym_stride2x1_float",
    "pulp_hwc_k3_stride2_float",
    "tinydnn_k4x2_same_stride2_groups_float",
    "tinydnn_k5_same_float",
    "tinydnn_k5_stride2x3_float",
]


@pytest.fixture(scope="module")
def numpy_device():
    with host.open_device("numpy") as device:
        yield device


@pytest.fixture(params=["numpy_device", "sim"])
def device(request):
    return request.getfixturevalue(request.param)


def read_vector(shared, name):
    """The file's arrays in our layouts, and its convolution's options."""
    z = dict(np.load(shared / "training" / "vectors" / f"{name}.npz"))
    meta = json.loads(str(z.pop("meta")))
    padding = [meta["pad"][side] for side in ("top", "bottom", "left", "right")]
    options = {"stride": meta["stride_hw"], "padding": padding, "table": z.pop("table", None)}
    if "dw_init" in z:
        for key in ("dw", "db"):
            z[key] = (z[key] - z.pop(f"{key}_init")).sum(0)
    z = {key: array[None] if array.ndim == 3 else array for key, array in z.items()}
    if meta.get("layout") != "HWC":
        z = {
            key: np.moveaxis(array, 1, 3) if array.ndim == 4 else array for key, array in z.items()
        }
    return z, options


def both_passes(x, w, b, dy, **options):
    y = training.conv2d_forward(x, w, b, **options)
    dx, dw, db = training.conv2d_backward(x, w, dy, **options)
    return {"y": y, "dx": dx, "dw": dw, "db": db}


def random_layer(rng):
    """x, w, b and dy as small integers, and the options."""
    kernel, stride, padding = rng.integers(1, 6, 2), rng.integers(1, 5, 2), rng.integers(0, 7, 4)
    size = np.maximum(1, kernel - padding[::2] - padding[1::2]) + rng.integers(0, 7, 2)
    samples, inputs, outputs = rng.integers(1, 4), *rng.integers(1, 40, 2)
    low, high = [(0, 3), (-1, 1), (-2, 1), (0, 255), (-128, 127)][rng.integers(5)]
    x = rng.integers(low, high + 1, (samples, *size, inputs))
    w = rng.choice([-1, 1], (outputs, *kernel, inputs))
    table = rng.integers(0, 2, (inputs, outputs)) if rng.integers(2) else None
    options = {"stride": stride, "padding": padding, "table": table}
    dy = rng.integers(-128, 128, training.conv2d_forward(x, w, **options).shape)
    return x, w, rng.integers(-9, 9, outputs), dy, options


@pytest.mark.parametrize("name", INTEGER_VECTORS + FLOAT_VECTORS)
def test_vectors_in_float(shared, name):
    z, options = read_vector(shared, name)
    found = both_passes(z["x"], z["w"], z.get("b"), z["dy"], **options)
    for key in found.keys() & z.keys():
        assert found[key].dtype == np.float32
        np.testing.assert_allclose(found[key], z[key], 0, 1e-5 * np.abs(z[key]).max(), err_msg=key)


@pytest.mark.parametrize("name", INTEGER_VECTORS)
def test_integer_vectors_are_exact_on_a_device(shared, name, device):
    z, options = read_vector(shared, name)
    x, w, dy = (z[key].astype(np.int8) for key in ("x", "w", "dy"))
    found = both_passes(x, w, z.get("b"), dy, device=device, **options)
    for key in found.keys() & z.keys():
        np.testing.assert_array_equal(found[key], z[key], key)


@pytest.mark.parametrize("seed", range(30))
def test_gradients_agree_with_finite_differences(seed, monkeypatch):
    monkeypatch.setattr(im2col, "_WORKING_VALUES", [1, 3000, 1 << 21][seed % 3])
    rng = np.random.default_rng(seed)
    *arrays, options = random_layer(rng)
    *point, dy = (rng.standard_normal(array.shape) for array in arrays)

    def loss(which, change):
        moved = [array + change if i == which else array for i, array in enumerate(point)]
        return (training.conv2d_forward(*moved, **options) * dy).sum()

    for which, gradient in enumerate(training.conv2d_backward(*point[:2], dy, **options)):
        assert gradient.shape == point[which].shape
        for _ in range(4):
            direction = rng.standard_normal(gradient.shape)
            slope = (loss(which, direction) - loss(which, -direction)) / 2
            slack = 1e-4 * (1 + float(np.linalg.norm(gradient)))
            assert (gradient * direction).sum() == pytest.approx(slope, abs=slack)


@pytest.mark.parametrize("seed", range(10))
def test_a_device_equals_float_on_small_integers(seed, device):
    x, w, b, dy, options = random_layer(np.random.default_rng(seed))
    expected = both_passes(x, w, b, dy, **options)
    for key, found in both_passes(x, w, b, dy, device=device, **options).items():
        assert found.dtype == np.int64
        np.testing.assert_array_equal(found, expected[key], key)


def test_sums_beyond_32_bits_are_exact(numpy_device):
    x = np.full((5, 128, 128, 1), 255, np.uint8)
    dy = np.full(x.shape, -128, np.int8)
    dx, dw, db = training.conv2d_backward(x, [[[[1]]]], dy, need_dx=False, device=numpy_device)
    assert (dx, dw.item(), db.item()) == (None, -128 * 255 * x.size, -128 * x.size)


def test_more_taps_than_a_map_is_wide(numpy_device):
    rng = np.random.default_rng(0)
    x, dy = rng.integers(0, 4, (3, 1, 1, 4099)), rng.integers(-128, 128, (3, 1, 1, 2))
    w = np.ones((2, 1, 1, 4099))
    _, dw, _ = training.conv2d_backward(x, w, dy, need_dx=False, device=numpy_device)
    np.testing.assert_array_equal(dw, np.einsum("nhwo,nhwi->ohwi", dy, x))


@pytest.mark.parametrize("size", [0.0, 1e-30, 1.0, 1e6])
def test_float_gradients_are_quantised_with_one_scale(size, numpy_device):
    rng = np.random.default_rng(1)
    x, w, _, dy, options = random_layer(rng)
    steps = np.clip(dy, -126, 126)
    noisy = steps + rng.uniform(-0.45, 0.45, dy.shape)
    steps.flat[0] = noisy.flat[0] = -127
    found = training.conv2d_backward(x, w, noisy * size, device=numpy_device, **options)
    exact = training.conv2d_backward(x, w, steps, device=numpy_device, **options)
    for gradient, sums in zip(found, exact):
        assert gradient.dtype == np.float32
        np.testing.assert_allclose(gradient, sums * size, 1e-6)


def test_backward_pass_meets_its_cycle_target(sim):
    array_alone = 12 * 32 * 32 * 64 * 64 * 9 // 8192
    assert array_alone <= benchmark.backward_cycles(sim) <= benchmark.BACKWARD_TARGET_CYCLES


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": np.full((1, 4, 4, 2), 0.5)}, "x must hold whole numbers .* holds 0.5"),
        ({"x": np.full((1, 4, 4, 2), np.nan)}, "holds nan"),
        ({"x": np.arange(32).reshape(1, 4, 4, 2) * 10 - 99}, r"x spans -99\.\.211"),
        ({"x": np.full((1, 4, 4, 2), 300)}, "holds 300"),
        ({"x": np.ones((4, 4, 2))}, "axes NHWC"),
        ({"x": np.ones((1, 4, 4, 5))}, "has 5 channels"),
        ({"x": [["a"]]}, "real numbers"),
        ({"w": np.full((3, 3, 3, 2), 0.3)}, "w must hold whole numbers"),
        ({"w": np.full((3, 3, 3, 2), 256)}, r"-255\.\.255"),
        ({"w": np.ones((3, 5, 5, 2))}, "covers 5x5"),
        ({"dy": np.full((1, 2, 2, 3), 128, np.uint8)}, r"-128\.\.127"),
        ({"dy": np.full((1, 2, 2, 3), np.inf)}, "infinity"),
        ({"dy": np.ones((1, 3, 2, 3))}, r"dy must have the shape \(1, 2, 2, 3\)"),
        ({"table": np.ones((3, 2))}, r"table must have the shape \(2, 3\)"),
        ({"table": np.full((2, 3), 2)}, "only 0 and 1"),
        ({"stride": 0}, "stride must be"),
        ({"stride": 1.5}, "stride must be"),
        ({"padding": (1, 1)}, "top, bottom, left, right"),
        ({"device": "sim"}, "host.open_device"),
    ],
)
def test_mistakes_are_named(change, message, numpy_device):
    good = {"x": np.ones((1, 4, 4, 2)), "w": np.ones((3, 3, 3, 2)), "dy": np.ones((1, 2, 2, 3))}
    with pytest.raises(XnoriteError, match=message):
        training.conv2d_backward(**{**good, "device": numpy_device, **change})
