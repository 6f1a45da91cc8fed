"""The scores that `xnorite train` must reach with its defaults. They need the machine's cores."""

import json
import re
import subprocess
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import host
from sim_tests.command import COMMAND, xnorite

pytestmark = pytest.mark.long


@pytest.fixture
def train(tmp_path, sim):
    def run(folder, minutes):
        path = tmp_path / "model.onnx"
        command = [*COMMAND, "train", folder, "-o", path, "--minutes", str(minutes)]
        started = time.monotonic()
        out = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        seconds = time.monotonic() - started
        print(out)
        assert seconds < 60 * minutes

        model = host.load(path)
        result = sim.run(model, np.full(model.input_shape, 128, np.uint8))
        assert result.cycles <= 250_000 and result.report["launches"] == 1
        number, percent = re.search(r"device: ([\d.]+)(%?)", out.splitlines()[-1]).groups()
        return float(number) / (100 if percent else 1)

    return run


def write_fashion(folder, part, count):
    """So many pictures of each of the first four classes."""
    import fashion_mnist

    pictures, classes = fashion_mnist.read(part)
    for label, name in enumerate(("T-shirt", "Trouser", "Pullover", "Dress")):
        (folder / name).mkdir(parents=True)
        for number, pixels in enumerate(pictures[classes == label][:count]):
            picture = Image.fromarray(pixels).resize((80, 72), Image.Resampling.BICUBIC)
            picture.save(folder / name / f"{number}.jpg")
    return folder


def test_blood_cells_are_detected(train, shared):
    assert train(shared / "datasets" / "bccd", minutes=15) >= 0.87


def test_white_cells_are_segmented(train, shared):
    assert train(shared / "datasets" / "wbc", minutes=10) >= 0.94


def test_clothes_are_classified(train, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).resolve().parents[2] / "examples")
    train(write_fashion(tmp_path / "train", "train", 400), minutes=3)
    # The 240 pictures that it holds out are too few to tell 93% from 95%.
    test, report = write_fashion(tmp_path / "test", "t10k", 1000), tmp_path / "report.json"
    xnorite("run", tmp_path / "model.onnx", test, "--device", "numpy", "--report", report)
    assert json.loads(report.read_text())["accuracy"] >= 0.93
