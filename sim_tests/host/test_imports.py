"""Imports run one way, and the board needs only NumPy."""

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
CONTRACT = {"hw.config", "hw.isa", "hw.record", "hw.registers"}
ALSO_ALLOWED = {"host.runtime.sim": {"hw.sim"}, "host.tools.doctor": {"hw.sim", "hw.flow.quartus"}}
"""The sim device runs the simulator; the doctor checks its cache, and looks for Quartus."""
FORMAT_USERS = ("host.importers", "host.tools.finetune")


def imports(package):
    """Every (importer, imported) pair, lazy imports too. A name counts as a submodule."""
    paths = sorted((ROOT / package).rglob("*.py"))
    assert paths
    for path in paths:
        module = ".".join(path.relative_to(ROOT).with_suffix("").parts)
        # The board's Python is 3.9, which cannot parse all that later ones can.
        for node in ast.walk(ast.parse(path.read_bytes(), path, feature_version=(3, 9))):
            if isinstance(node, ast.Import):
                yield from ((module, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{module} has a relative import"
                yield from ((module, f"{node.module}.{alias.name}") for alias in node.names)


def within(name, *packages):
    return any(f"{name}.".startswith(f"{package}.") for package in packages)


def offenders(package, rule):
    return [pair for pair in imports(package) if rule(*pair)]


@pytest.mark.parametrize("package", ["hw", "boards"])
def test_gateware_never_imports_the_host(package):
    assert not offenders(package, lambda _, used: within(used, "host"))


def test_the_host_uses_only_the_contract_and_the_simulator():
    def strays(user, used):
        allowed = CONTRACT | ALSO_ALLOWED.get(user, set())
        return within(used, "hw", "boards", "amaranth") and not within(used, *allowed)

    assert not offenders("host", strays)


def test_the_contract_needs_only_the_standard_library():
    def strays(user, used):
        return user in CONTRACT and not within(used, *CONTRACT, *sys.stdlib_module_names)

    assert not offenders("hw", strays)


def test_nothing_imports_the_command():
    assert not offenders("host", lambda a, b: within(b, "host.cli") and not within(a, "host.cli"))


def test_the_reference_shares_nothing_with_the_compiler():
    def joins(user, used):
        ends = ("host.ir.reference", "host.compiler")
        return any(within(user, a) and within(used, b) for a, b in (ends, ends[::-1]))

    assert not offenders("host", joins)


def test_only_importers_and_finetune_know_a_model_format():
    def strays(user, used):
        formats = within(used, "onnx", "tflite", "flatbuffers", "google")
        return formats and not within(user, *FORMAT_USERS)

    assert not offenders("host", strays)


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
