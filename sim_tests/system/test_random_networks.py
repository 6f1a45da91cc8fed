"""Random networks against qonnx's own executor."""

import numpy as np
import pytest

import host
from host.api import loading
from host.ir.network import HostOp
from host.tools.verify import verify
from hw.config import SHIPPED
from sim_tests.network_rules import run_checked
from sim_tests.system import random_networks

IN_CI = 40


def seeds(quick, total):
    slow = [pytest.param(seed, marks=pytest.mark.long) for seed in range(quick, total)]
    return [*range(quick), *slow]


def load(seed, folder):
    case = random_networks.case(seed)
    return case, host.load(case.sketch.save(folder / "random.onnx"), case.mean, case.std)


def assert_agrees(y, expected):
    np.testing.assert_allclose(y, expected, rtol=0, atol=2e-5 * max(1, np.abs(expected).max()))


@pytest.mark.parametrize("seed", seeds(IN_CI, 500))
def test_integer_model_agrees_with_qonnx(seed, tmp_path):
    case, model = load(seed, tmp_path)
    for x in (case.pixels, case.x):
        assert_agrees(run_checked(model, x), case.y)
        assert verify(model, x).ok
    loading.save(tmp_path / "random.xnr", model, SHIPPED)
    assert_agrees(run_checked(host.load(tmp_path / "random.xnr"), case.pixels), case.y)
    hosted = [op for op in model.network().ops if isinstance(op, HostOp) and op.macs]
    unexplained = [op for op in hosted if op.name not in case.float_layers]
    assert all("grouped layer on float values" in op.why for op in unexplained)


@pytest.mark.parametrize("seed", seeds(6, 100))
def test_sim_equals_the_integer_model(seed, sim, tmp_path):
    case, model = load(seed, tmp_path)
    assert_agrees(sim.run(model, case.pixels[:2]).output, case.y[:2])
    assert verify(model, case.pixels[:1], sim).device_fault is None


def test_the_networks_have_ties():
    assert sum(random_networks.case(seed).ties > 0 for seed in range(0, 8, 2)) >= 3
