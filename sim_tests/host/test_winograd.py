import json

import numpy as np
import pytest

from host import XnoriteError, winograd
from host.numerics import im2col
from host.training import benchmark

VECTORS = [
    "t1x8_k1x3_float",
    "t4x4_k3_pad1_float",
    "t4x4_k3_valid_int",
    "t6x6_k3_asym_float",
    "t6x6_k5_pad2_int",
    "t8x1_k7x1_int",
]


def assert_close(found, expected, tolerance):
    assert found.shape == expected.shape
    assert found.dtype == np.float32
    assert np.abs(found - expected).max() <= tolerance * np.abs(expected).max()


def direct(x, w, stride=(1, 1), dilation=(1, 1), padding=(0, 0, 0, 0), pad_value=0, groups=1):
    x = np.pad(x, ((0, 0), padding[:2], padding[2:], (0, 0)), constant_values=pad_value)
    reach = [(taps - 1) * gap + 1 for taps, gap in zip(w.shape[1:3], dilation)]
    view = np.lib.stride_tricks.sliding_window_view(x.astype(np.float64), reach, axis=(1, 2))
    view = view[:, :: stride[0], :: stride[1], :, :: dilation[0], :: dilation[1]]
    parts = zip(np.split(view, groups, 3), np.split(w, groups))
    return np.concatenate([np.einsum("nhwcpq,opqc->nhwo", *p, optimize=True) for p in parts], 3)


@pytest.mark.parametrize("name", VECTORS)
def test_transforms_match_the_arm_compute_library(shared, name):
    z = np.load(shared / "training" / "vectors" / f"acl_{name}.npz")
    meta = json.loads(str(z["meta"]))
    tile, kernel = meta["tile_hw"], meta["kernel_hw"]
    padding = [meta["pad"][side] for side in ("top", "bottom", "left", "right")]
    w = z["w"].transpose(3, 0, 1, 2)

    v = winograd.input_transform(z["x"], tile, kernel, padding)
    assert_close(v, z["v"], 0 if meta["integer"] else 1e-5)
    assert_close(winograd.weight_transform(w, tile), z["u"], 1e-5)
    y = winograd.output_transform(z["v"] @ z["u"], z["y"].shape[1:3], tile, kernel)
    assert_close(y, z["y"], 1e-4)
    assert_close(winograd.conv2d(z["x"], w, tile, padding), z["y"], 1e-4)


@pytest.mark.parametrize("tile", [(4, 4), (6, 6), (1, 8), (8, 1)])
@pytest.mark.parametrize("working_values", [1, 2000, 1 << 21])
def test_any_kernel_that_fits_gives_the_convolution(tile, working_values, monkeypatch):
    monkeypatch.setattr(im2col, "_WORKING_VALUES", working_values)
    rng = np.random.default_rng(working_values)
    for _ in range(15):
        kernel = rng.integers(1, np.add(tile, 1))
        size = kernel + rng.integers(0, 14, 2)
        x = rng.standard_normal((rng.integers(1, 4), 3, *size)).transpose(0, 2, 3, 1)
        w = rng.standard_normal((5, *kernel, 3))
        padding = tuple(rng.integers(0, 9, 4) * rng.integers(0, 2))
        assert_close(winograd.conv2d(x, w, tile, padding), direct(x, w, padding=padding), 1e-4)


@pytest.mark.parametrize(
    ("side", "channels", "options", "by_winograd"),
    [
        (25, 64, {"padding": (1, 1, 1, 1)}, True),
        (25, 64, {"padding": (2, 0, 1, 3), "pad_value": -1.5}, True),
        (8, 64, {}, False),
        (32, 3, {}, False),
        (52, 64, {"stride": (2, 2)}, False),
        (30, 64, {"dilation": (1, 2)}, False),
        (26, 64, {"groups": 2}, False),
    ],
)
def test_float_layers_take_winograd_only_where_it_pays(side, channels, options, by_winograd):
    rng = np.random.default_rng(0)
    x = rng.standard_normal((2, side, side, channels * options.get("groups", 1)), np.float32)
    w = rng.standard_normal((64, 3, 3, channels), np.float32)
    y = winograd.fastest_conv2d(x, w, **options)
    assert_close(y, direct(x, w, **options), 5e-5)
    assert np.array_equal(y, im2col.conv2d(x, w, **options)) != by_winograd


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: winograd.input_transform(x, tile=(5, 5)), r"tile must be one of \(4, 4\)"),
        (lambda x: winograd.input_transform(x, kernel=5), "5x5 kernel does not fit in a 4x4"),
        (lambda x: winograd.input_transform(x, tile=(1, 8)), "3x3 kernel does not fit"),
        (lambda x: winograd.input_transform(x[0]), "axes NHWC"),
        (lambda x: winograd.input_transform(x[:, :2]), "padded input has only 2x6"),
        (lambda x: winograd.input_transform(x, padding=-1), "padding must be"),
        (lambda x: winograd.conv2d(x, np.ones((4, 3, 3, 5))), "has 2 channels"),
        (lambda x: winograd.output_transform(np.ones((16, 5, 2)), 4), r"\(16, N \* 4, O\)"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(XnoriteError, match=message):
        call(np.ones((1, 6, 6, 2)))


@pytest.mark.long
def test_winograd_beats_im2col():
    assert benchmark.winograd_seconds()["speedup"] >= benchmark.WINOGRAD_TARGET_SPEEDUP
