"""Compiles CNV on the PC, and runs it under an emulated Python: `compare.py PYTHON MODELS`."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np

from hw.config import SHIPPED
from hw.sim import Ddr, Simulator

BUS_ADDRESS = 0x3810_0000
COMMAND = ["-m", "host.cli"]


def on_the_numpy_device(python):
    options = ["--device", "numpy", "--output", "y.npy"]
    command = [python, *COMMAND, "run", "model.xnr", "x.npy", *options]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def through_the_driver(python):
    """The compiler, the packing and the driver are emulated, as they would run on the board."""
    memory = np.memmap("memory", np.uint8, "w+", shape=1 << 24)
    rtl = Simulator(SHIPPED, Ddr(), memory, BUS_ADDRESS)
    script = Path(__file__).with_name("guest.py")
    command = [python, script, "model.xnr", "x.npy", "y.npy", str(BUS_ADDRESS)]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as guest:
        for line in guest.stdout:
            method, *arguments = json.loads(line)
            print(json.dumps(getattr(rtl, method)(*arguments)), file=guest.stdin, flush=True)
    assert guest.returncode == 0


def main(python, models):
    versions = (
        "import platform as p, numpy; print(p.machine(), p.python_version(), numpy.__version__)"
    )
    subprocess.run([python, "-c", versions], check=True)
    for name in ("cnv_w1a1", "cnv_w1a2"):
        command = [sys.executable, *COMMAND, "compile", f"{models}/{name}.onnx.gz"]
        subprocess.run([*command, "-o", "model.xnr"], check=True, stdout=subprocess.DEVNULL)
        vectors = np.load(f"{models}/{name}.npz")
        for kind in ("pixels", "x"):
            np.save("x.npy", vectors[kind])
            for run in (on_the_numpy_device, through_the_driver):
                Path("y.npy").unlink(missing_ok=True)
                run(python)
                np.testing.assert_array_equal(np.load("y.npy"), vectors["y"])
                print(f"{name} from {kind}, {run.__name__.replace('_', ' ')}: exact", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
