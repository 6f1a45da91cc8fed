"""The board needs only NumPy. `make lint` checks the layers, by the rules in pyproject.toml."""

import ast
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import host
from host import demo
from host.api import loading
from hw.config import SHIPPED

ROOT = Path(__file__).resolve().parents[2]
CONTRACT = {"hw.board", "hw.config", "hw.isa", "hw.record", "hw.registers", "hw.stopping"}


def parsed(path):
    # The board's Python is 3.9, which cannot parse all that later ones can.
    return ast.parse(path.read_bytes(), path, feature_version=(3, 9))


def test_the_host_parses_on_the_boards_python():
    paths = [ROOT / "xnorite.py", *(ROOT / "host").rglob("*.py")]
    assert len([parsed(path) for path in paths]) > 100


@pytest.mark.parametrize("module", sorted(CONTRACT))
def test_the_contract_needs_only_the_standard_library(module):
    used = set()
    for node in ast.walk(parsed(ROOT / f"{module.replace('.', '/')}.py")):
        if isinstance(node, ast.Import):
            used.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            used.update(f"{node.module}.{alias.name}" for alias in node.names)
    allowed = tuple(f"{name}." for name in (*CONTRACT, *sys.stdlib_module_names))
    assert not [name for name in used if not f"{name}.".startswith(allowed)]


def test_xnorite_gives_the_public_names_of_host():
    import xnorite.demo
    from xnorite.training import conv2d_forward

    import xnorite

    assert xnorite.__all__ == host.__all__
    assert all(getattr(xnorite, name) is getattr(host, name) for name in host.__all__)
    assert xnorite.demo is demo and conv2d_forward is host.training.conv2d_forward
    assert (xnorite.blueoil, xnorite.winograd) == (host.blueoil, host.winograd)


NUMPY_ALONE = """
import sys
allowed = {*sys.stdlib_module_names, "numpy", "host", "hw"}
class Refuse:
    def find_spec(name, path=None, target=None):
        if name.partition(".")[0] not in allowed and not name.startswith("_sysconfigdata"):
            raise ModuleNotFoundError(name, name=name)
sys.meta_path.insert(0, Refuse)
from host.cli import main
sys.exit(main())
"""


def test_a_compiled_model_runs_with_numpy_alone(tmp_path):
    def run(*arguments):
        command = [sys.executable, "-c", NUMPY_ALONE, *map(str, arguments)]
        return subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=60)

    model, x = host.load(demo.MODEL), np.full((2, 1, 28, 28), 99, np.uint8)
    compiled, samples, output = tmp_path / "m.xnr", tmp_path / "x.npy", tmp_path / "y.npy"
    loading.save(compiled, model, SHIPPED)
    np.save(samples, x)

    ran = run("run", compiled, samples, "--device", "numpy", "--output", output)
    assert (ran.returncode, ran.stderr) == (0, "")
    with host.open_device("numpy") as device:
        assert np.array_equal(np.load(output), device.run(model, x).output)
    # The compiler runs on the board too.
    assert "cycles" in run("check", compiled).stdout

    picture = run("run", compiled, demo.PICTURES, "--device", "numpy")
    assert picture.returncode == 2 and "PIL" in picture.stderr
