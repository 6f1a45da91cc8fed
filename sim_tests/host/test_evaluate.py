"""What the frameworks' recorded outputs cannot show of the float evaluator."""

import numpy as np
import pytest

from host.ir import evaluate
from host.ir import graph as g
from host.numerics import im2col

WIRING = ("layer", ("x",), "y")
BELOW_HALF = float(np.nextafter(np.float32(0.5), np.float32(0)))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("half_even", [-2, -2, 0, 0, 0, 2]),
        ("half_away", [-3, -2, 0, 0, 1, 2]),
        ("half_up", [-3, -2, 0, 1, 1, 2]),
        ("half_down", [-2, -1, 0, 0, 0, 2]),
        ("up", [-3, -2, 0, 1, 1, 2]),
        ("down", [-2, -1, 0, 0, 0, 1]),
        ("ceil", [-2, -1, 0, 1, 1, 2]),
        ("floor", [-3, -2, 0, 0, 0, 1]),
    ],
)
def test_roundings(mode, expected):
    x = np.array([-2.5, -1.5, 0, BELOW_HALF, 0.5, 1.75])
    np.testing.assert_array_equal(evaluate.apply(g.Round(*WIRING, mode), x), expected)


def test_float64_keeps_what_float32_rounds_away():
    node, x = g.Arithmetic(*WIRING, "add", np.full((1, 1, 1), 2**-30, np.float32)), np.ones(1)
    assert evaluate.apply(node, x).item() == 1
    assert evaluate.apply(node, x, dtype=np.float64).item() == 1 + 2**-30


def test_only_float_weights_take_winograd():
    random = np.random.default_rng(0)
    x = random.integers(0, 4, (1, 34, 34, 64)).astype(np.float32)
    real = random.normal(size=(64, 3, 3, 64)).astype(np.float32)
    for weights in (np.sign(real), np.clip(np.rint(real * 40), -128, 127)):
        exact = im2col.conv2d(x.astype(np.int64), weights.astype(np.int64))
        np.testing.assert_array_equal(evaluate.apply(g.Conv(*WIRING, weights), x), exact)
    fast, plain = evaluate.apply(g.Conv(*WIRING, real), x), im2col.conv2d(x, real)
    assert 0 < np.abs(fast - plain).max() < 1e-4 * np.abs(plain).max()
