"""Random networks against qonnx's own executor."""

import numpy as np
import pytest

import host
from host.api import loading
from host.ir.network import HostOp
from host.tools.verify import verify
from hw.config import SHIPPED
from sim_tests.network_rules import checked_outputs
from sim_tests.seeds import seeds
from sim_tests.system import random_networks

IN_CI = 40
REASONS = ("grouped layer on float values", "fixed point cannot hold", "its input is float")
"""Why a layer with quantised weights may run on the host."""
MEAN_BY_ROWS = 1073
"""This seed's network reads its input with the channels last, but has a mean for each row."""


def load(seed, folder):
    case = random_networks.case(seed)
    return case, host.load(case.sketch.save(folder / "random.onnx"), case.mean, case.std)


def first(arrays, samples):
    return {name: array[:samples] for name, array in arrays.items()}


def assert_agrees(outputs, expected):
    assert len(outputs) == len(expected)
    for y, right in zip(outputs, expected.values()):
        np.testing.assert_allclose(y, right, rtol=0, atol=2e-5 * max(1, np.abs(right).max()))


@pytest.mark.parametrize("seed", seeds(IN_CI, 2000, but=MEAN_BY_ROWS))
def test_integer_model_agrees_with_qonnx(seed, tmp_path):
    case, model = load(seed, tmp_path)
    for x in (case.pixels, case.x):
        assert_agrees(checked_outputs(model, x), case.y)
        assert verify(model, x).ok
    for op in model.network().ops:
        if isinstance(op, HostOp) and op.macs and op.name not in case.float_layers:
            assert any(reason in op.why for reason in REASONS)


@pytest.mark.parametrize("seed", seeds(IN_CI, 300))
def test_the_compiled_file_agrees_too(seed, tmp_path):
    case, model = load(seed, tmp_path)
    loading.save(tmp_path / "random.xnr", model, SHIPPED)
    assert_agrees(checked_outputs(host.load(tmp_path / "random.xnr"), case.pixels), case.y)


def test_a_mean_for_each_row_is_refused_and_the_own_input_agrees(tmp_path):
    with pytest.raises(host.XnoriteError, match="5 values, but the model's 5x2x2 input has 2"):
        load(MEAN_BY_ROWS, tmp_path)
    case = random_networks.case(MEAN_BY_ROWS)
    assert_agrees(checked_outputs(host.load(tmp_path / "random.onnx"), case.x), case.y)


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_sim_equals_the_integer_model(seed, sim, tmp_path):
    case, model = load(seed, tmp_path)
    assert_agrees(sim.run(model, first(case.pixels, 2)).outputs.values(), first(case.y, 2))
    assert verify(model, first(case.pixels, 1), sim).device_fault is None


def test_the_quick_networks_have_ties_and_every_feature():
    cases = [random_networks.case(seed) for seed in range(IN_CI)]
    assert sum(case.ties > 0 for case in cases) >= IN_CI // 3
    blocks = {"mixed", "tied", "uneven", "residual", "branches", "moved", "input moved"}
    shapes = {"side of 1", "side of 2", "one axis", "several inputs", "several outputs"}
    assert blocks | shapes <= set().union(*(case.features for case in cases))
