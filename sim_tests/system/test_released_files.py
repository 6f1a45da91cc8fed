"""Files that the first release wrote, with the outputs that it gave. Never write them anew."""

from pathlib import Path

import numpy as np
import pytest

import host
from sim_tests.command import xnorite

VERSION_1 = Path(__file__).parents[1] / "host" / "version_1"
MODELS = ["demo", *(f"random_{number}" for number in range(1, 7))]


def assert_gives_its_outputs(device, name):
    model, stored = host.load(VERSION_1 / f"{name}.xnr"), np.load(VERSION_1 / f"{name}.npz")
    for kind in ("pixels", "x"):
        expected = stored[f"y_{kind}"]
        # The host's float layers may round differently on another processor.
        tolerance = 2e-5 * np.abs(expected).max()
        found = device.run(model, stored[kind]).output
        np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance)


@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_model_runs_on_todays_gateware(sim, name):
    assert_gives_its_outputs(sim, name)


def test_a_replay_runs_on_todays_gateware():
    out = xnorite("replay", VERSION_1 / "random_1.replay").out
    assert "a made-up fault" in out and "bit for bit" in out
