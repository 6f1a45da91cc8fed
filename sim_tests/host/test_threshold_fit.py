"""Thresholds that become the requantiser's lines give the same code for every sum."""

import numpy as np
import pytest

from host.compiler.passes.thresholds import ThresholdTable
from host.ir import network as net
from host.ir import reference
from host.target.layout import Form, TensorLayout
from hw import isa


def fitted(table, falling, bounds, digits):
    """The coefficients, having checked them at both sides of every threshold and at the bounds."""
    op = net.Threshold("t", ("x",), "y", np.int64(table), falling, 0)
    layout = TensorLayout("y", (1, 1, len(table)), Form.CODES, digits)
    found = ThresholdTable.of(op, layout).fit(bounds, digits)
    if found is not None:
        ends = np.broadcast_to(np.array(bounds)[:, None], (2, len(table)))
        x = np.concatenate([*(op.table.T + step for step in (-1, 0, 1)), ends]).clip(*bounds)
        shifts = np.array(isa.SHIFTS)[found.shift]
        fields = found.offset, found.multipliers, shifts, found.knee, found.slopes, found.lift
        lines = net.Requantise("t", ("x",), "y", *fields, digits)
        codes = reference.apply(lines, {}, np.where(found.negate, -x, x))
        np.testing.assert_array_equal(codes, reference.apply(op, {}, x))
    return found


@pytest.mark.parametrize("spread", [3, 100, 4000])
def test_any_three_thresholds_fit(spread):
    rng = np.random.default_rng(spread)
    table = np.sort(rng.integers(-spread, spread, (2000, 3)))
    assert fitted(table, rng.random(2000) < 0.5, (-spread * 2 // 3, spread * 2 // 3), 1)


@pytest.mark.parametrize(("steps", "digits", "spacing"), [(3, 1, 4e5), (7, 2, 3e3), (15, 2, 300)])
def test_a_quantiser_of_up_to_four_bits_fits(steps, digits, spacing):
    rng = np.random.default_rng(steps)
    gaps = spacing * rng.uniform(0.01, 1, (500, 1))
    table = np.ceil(gaps * (np.arange(steps) + rng.uniform(-20, 5, (500, 1))))
    assert fitted(table, rng.random(500) < 0.5, (-(1 << 28), 1 << 28), digits)


def test_close_thresholds_need_one_word_of_the_ring():
    rng = np.random.default_rng(0)
    table = np.cumsum(rng.integers(20, 120, (500, 3)), axis=1) - 700
    found = fitted(table, np.zeros(500, bool), (-5000, 5000), 1)
    assert len(found.channel_words(found.offset)) == 1


def test_what_does_not_fit_is_refused_and_never_wrong():
    rng, outcomes = np.random.default_rng(0), set()
    for _ in range(300):
        digits, top = rng.integers(1, 4), 1 << rng.integers(2, 29)
        table = np.sort(rng.integers(-top, top, (1, rng.integers(1, min(4**digits, 7)))))
        outcomes.add(fitted(table, rng.random(1) < 0.5, (-top // 2, top), digits) is None)
    assert outcomes == {True, False}
