"""Blueoil's single-layer vectors, through `conv2d` and through both of its layouts."""

import numpy as np
import pytest

from host import XnoriteError, blueoil


def same(actual, expected):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("number", range(1, 13))
def test_vector(shared, sim, number):
    [path] = (shared / "blueoil" / "vectors").glob(f"v{number:02}_*.npz")
    v = dict(np.load(path))
    x, w, outputs = v["x"][None], v["w"], len(v["w"])
    padding, kn2row = w.shape[1] // 2, (sim, v["x_kn2row"], v["w_kn2row"], outputs)

    same(blueoil.pack_input_to_qwords(v["x"]), v["x_kn2row"])
    same(sim.conv2d(x, w, padding=padding).output[0], v["y_raw"].astype(np.int32))
    same(blueoil.tca_conv2d(sim, v["x_tca"], v["w_tca"], None), v["y_raw_tca"])
    same(blueoil.quantized_conv2d_kn2row(*kn2row, None), v["y_raw_kn2row"][..., :outputs])
    assert ("thresholds" in v) != path.stem.endswith("raw")
    if "thresholds" in v:
        same(sim.conv2d(x, w, padding=padding, thresholds=v["thresholds"]).output[0], v["y_q"])
        same(blueoil.tca_conv2d(sim, v["x_tca"], v["w_tca"], v["thresholds_tca"]), v["y_q_tca"])
        codes = blueoil.quantized_conv2d_kn2row(*kn2row, v["thresholds_kn2row"])
        same(codes, v["y_q_kn2row"][..., :outputs])


def test_mistakes(sim):
    x, w = np.zeros((1, 3, 3, 2), np.uint32), np.zeros((1, 1, 3, 3, 32), np.uint32)
    for call, message in [
        (lambda: blueoil.pack_input_to_qwords(np.full((2, 2, 3), 4)), "codes 0..3"),
        (lambda: blueoil.tca_conv2d(sim, x.astype(np.uint8), w), "must be uint32"),
        (lambda: blueoil.tca_conv2d(sim, x, w[:, :, :2, :2]), "square and odd"),
        (lambda: blueoil.tca_conv2d(sim, x.repeat(2, 0), w), "2 blocks of channels"),
        (lambda: blueoil.tca_conv2d(sim, ~x.repeat(40, 0), w.repeat(40, 1)), "int16"),
        (lambda: blueoil.quantized_conv2d_kn2row(sim, x, w[..., :16], 17), "1 to 16"),
    ]:
        with pytest.raises(XnoriteError, match=message):
            call()
