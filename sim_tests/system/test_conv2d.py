"""`device.conv2d` against sums and thresholds written out from their definitions."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

import host
from host import XnoriteError


@pytest.fixture(params=["sim", "numpy"])
def device(request):
    return request.getfixturevalue("sim") if request.param == "sim" else host.open_device("numpy")


def sums(x, w, stride=1, dilation=1, padding=0, pad_value=0, groups=1):
    (sy, sx), (dy, dx) = np.broadcast_to(stride, 2), np.broadcast_to(dilation, 2)
    sides = np.broadcast_to(padding, 4)
    x = np.pad(x.astype(float), [(0, 0), sides[:2], sides[2:], (0, 0)], constant_values=pad_value)
    reach = (w.shape[1] - 1) * dy + 1, (w.shape[2] - 1) * dx + 1
    windows = sliding_window_view(x, reach, (1, 2))[:, ::sy, ::sx, :, ::dy, ::dx]
    parts = zip(np.split(windows, groups, axis=3), np.split(w, groups))
    return np.concatenate([np.einsum("nyxipq,opqi->nyxo", *p, optimize=True) for p in parts], -1)


def codes(y, table):
    t0, t1, t2, flag = table.T.astype(int)
    rising = np.select([y < t0, y < t1, y < t2], [0, 1, 2], 3)
    falling = np.select([y > t0, y > t1, y > t2], [0, 1, 2], 3)
    return np.select([flag == 1, flag == -1], [rising, falling], np.maximum(flag - 2, 0))


BINARY, TERNARY, INT8 = (-1, 1), (-1, 0, 1), range(-128, 128)
CASES = {
    "dense batch": ((70, 1, 1, 300), range(4), (50, 1, 1), BINARY, {}),
    "11x11, stride 4": ((1, 31, 35, 3), range(256), (40, 11, 11), BINARY, {"stride": 4}),
    "11x11, dilation 4": ((1, 44, 42, 33), INT8, (5, 11, 11), TERNARY, {"dilation": 4}),
    "padding beyond the kernel": (
        (2, 3, 2, 5),
        BINARY,
        (3, 1, 2),
        BINARY,
        {"padding": (7, 0, 2, 9)},
    ),
    "one-padding": ((1, 5, 5, 40), BINARY, (8, 3, 3), BINARY, {"padding": 1, "pad_value": 1}),
    "padding outside the values": ((1, 4, 4, 9), (200, 203), (8, 3, 3), BINARY, {"padding": 1}),
    "-2..1": ((1, 6, 7, 65), range(-2, 2), (33, 2, 3), TERNARY, {"padding": 1, "stride": (1, 2)}),
    "depthwise": ((1, 7, 7, 70), range(4), (140, 3, 3), BINARY, {"groups": 70, "padding": 1}),
    "odd groups": ((1, 5, 5, 60), range(256), (51, 3, 3), INT8, {"groups": 3}),
    "4,096 inputs": ((1, 4, 4, 4096), range(4), (33, 3, 3), BINARY, {"padding": 1}),
    "4,096 outputs": ((1, 2, 3, 32), range(4), (4096, 1, 1), BINARY, {}),
    "a long line": ((1, 3, 1920, 96), range(4), (8, 3, 3), BINARY, {"padding": 1}),
    "a long picture": ((1, 4, 1920, 3), range(256), (8, 3, 3), BINARY, {"padding": 1}),
    "a stride beyond the map": ((2, 3, 9, 8), range(4), (4, 2, 2), BINARY, {"stride": (900, 7)}),
    "all zero": ((1, 3, 3, 8), (0,), (4, 2, 2), (0,), {}),
    "dilation 2, one block": ((1, 12, 12, 32), range(4), (64, 3, 3), BINARY, {"dilation": 2}),
}


@pytest.mark.parametrize("case", CASES)
def test_shapes_and_formats(device, case):
    shape, values, kernel, weights, options = CASES[case]
    rng = np.random.default_rng(0)
    x = rng.choice(values, shape)
    w = rng.choice(weights, (*kernel, shape[3] // options.get("groups", 1)))
    expected = sums(x, w, **options)
    y = device.conv2d(x, w, **options).output
    assert y.dtype == np.int32
    np.testing.assert_array_equal(y, expected)

    # Unordered rows and every flag, with thresholds among the sums that occur.
    levels = np.clip(rng.choice(expected.ravel(), (len(w), 3)), -(2**15), 2**15 - 1)
    table = np.c_[levels, rng.choice([1, 1, 1, -1, -1, -1, 0, 2, 3, 4, 5], len(w))].astype(np.int16)
    y = device.conv2d(x, w, thresholds=table, **options).output
    assert y.dtype == np.uint8
    np.testing.assert_array_equal(y, codes(expected, table))


@pytest.mark.long
def test_a_full_hd_map(sim):
    rng = np.random.default_rng(0)
    x, w = rng.integers(0, 256, (1, 1080, 1920, 3), np.uint8), rng.choice(BINARY, (8, 3, 3, 3))
    table = np.tile([-200, 0, 200, 1], (8, 1))
    y = sim.conv2d(x, w, stride=2, padding=1, thresholds=table).output
    np.testing.assert_array_equal(y, codes(sums(x, w, stride=2, padding=1), table))


@pytest.mark.parametrize("weight", [127, -128])
def test_the_largest_sums_do_not_wrap(device, weight):
    x, w = np.full((1, 3, 3, 4096), 255), np.full((2, 3, 3, 4096), weight)
    x[0, 0, 0, 0] = 0
    expected = 255 * weight * (9 * 4096 - 1)
    assert device.conv2d(x, w).output.ravel().tolist() == [expected] * 2
    table = np.array([[-32768, 0, 32767, 1], [32767, 0, -32768, -1]])
    y = device.conv2d(x, w, thresholds=table).output.ravel().tolist()
    assert y == ([3, 0] if weight > 0 else [0, 3])


def test_sums_that_could_pass_32_bits():
    rng, device = np.random.default_rng(0), host.open_device("numpy")
    x, w = rng.integers(0, 256, (1, 11, 11, 4096)), rng.integers(-128, 128, (2, 11, 11, 4096))
    result = device.conv2d(x, w)
    np.testing.assert_array_equal(result.output, sums(x, w))
    assert [layer["where"] for layer in result.report["layers"]] == ["accelerator", "host"]
    with pytest.raises(XnoriteError, match="int32 cannot hold"):
        device.conv2d(x, np.abs(w))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int8, np.uint16, np.int32, np.uint64, ">i2"])
def test_any_integer_type(sim, dtype):
    x = np.random.default_rng(0).integers(0, 2, (1, 3, 3, 5))
    y = sim.conv2d(x.astype(dtype), x.astype(dtype), padding=1).output
    np.testing.assert_array_equal(y, sums(x, x, padding=1))


X, W = np.ones((1, 4, 4, 6), int), np.ones((4, 3, 3, 6), int)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": X[0]}, "axes NHWC"),
        ({"x": X[:0]}, "none of them empty"),
        ({"x": X * 1.0}, "integer dtype, not float64"),
        ({"x": X * 256}, "256..256, which 8 bits"),
        ({"x": np.arange(96).reshape(X.shape) * 3 - 100}, "-100..185, which 8 bits"),
        ({"w": W * 300}, "300..300"),
        ({"w": W[..., :5]}, "groups=1"),
        ({"groups": 0}, "groups=0"),
        ({"stride": 0}, "stride must be"),
        ({"dilation": 2}, "covers 5x5 pixels"),
        ({"padding": (1, 2)}, "padding must be"),
        ({"padding": 1, "pad_value": 300}, "pad_value=300"),
        ({"padding": 1, "pad_value": 0.5}, "pad_value must be a whole number"),
        ({"padding": 5000}, "side over 4096"),
        ({"thresholds": np.ones((3, 4), int)}, r"shape \(4, 4\)"),
        ({"thresholds": np.full((4, 4), 6)}, "flag 6"),
        ({"thresholds": np.full((4, 4), 40_000)}, "beyond int16"),
    ],
)
def test_mistakes(device, change, message):
    with pytest.raises(XnoriteError, match=message):
        device.conv2d(**{"x": X, "w": W, **change})


def test_cycles_add_up_and_a_closed_device_says_so():
    with host.open_device("sim") as device:
        first, second = device.conv2d(X, W), device.conv2d(X, W, padding=2)
        assert device.cycles == first.cycles + second.cycles > 0
        [layer] = second.report["layers"]
        assert (layer["cycles"], layer["macs"]) == (second.cycles, 6 * 6 * W.size)
        # 36 pixels are 9 groups, or 10 in two tiles, of 5 steps. Each pixel's 4 sums are a beat.
        assert layer["counters"]["array_busy"] in (45, 50)
        assert layer["counters"]["write_beats"] == 36
    with pytest.raises(XnoriteError, match="closed"):
        device.conv2d(X, W)
    with pytest.raises(XnoriteError, match="choose one of sim, numpy, board"):
        host.open_device("gpu")
