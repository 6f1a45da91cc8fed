"""Files that the first release wrote, with the outputs that it gave. Never write them anew."""

from pathlib import Path

import numpy as np
import pytest

import host
from host import xnr
from host.api.accelerator import Accelerator
from host.runtime.sim import SimPort
from host.xnr import envelope
from hw.config import SHIPPED, TINY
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


@pytest.fixture(scope="module")
def tiny():
    with Accelerator("sim", SimPort(TINY)) as device:
        yield device


@pytest.mark.parametrize("name", MODELS)
def test_a_compiled_model_runs_on_a_core_of_other_sizes(tiny, name):
    assert_gives_its_outputs(tiny, name)


def test_compiling_a_compiled_model_upgrades_it(tmp_path):
    xnorite("compile", VERSION_1 / "demo.xnr", "-o", tmp_path / "new.xnr")
    pixels, device = np.load(VERSION_1 / "demo.npz")["pixels"], host.open_device("numpy")
    old, new = (host.load(path) for path in (VERSION_1 / "demo.xnr", tmp_path / "new.xnr"))
    assert (old.inputs, old.outputs) == (new.inputs, new.outputs)
    np.testing.assert_array_equal(device.run(new, pixels).output, device.run(old, pixels).output)


def test_files_outlive_the_sizes_that_they_name(tmp_path):
    """As if a later core had dropped a choice, and had a size that version 1 did not know."""
    for name in ("demo.xnr", "random_1.replay"):
        contents = envelope.unseal(VERSION_1 / name).networks
        older = contents.replace(b'"rows":4,', b"", 1)
        unbuildable = contents.replace(b'"rows":4,', b'"rows":99,', 1)
        for changed in (older, unbuildable):
            assert changed != contents
            (tmp_path / name).write_bytes(envelope.seal(envelope.Sections(changed), version=1))
            read = host.load if name.endswith(".xnr") else xnr.read_replay
            assert read(tmp_path / name).config.rows == SHIPPED.rows


def test_a_replay_runs_on_todays_gateware():
    out = xnorite("replay", VERSION_1 / "random_1.replay").out
    assert "a made-up fault" in out and "bit for bit" in out
