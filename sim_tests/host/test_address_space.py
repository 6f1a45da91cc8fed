"""Under `ulimit -v`, a build that cannot start Yosys says so once, with the fix."""

import subprocess
import sys

import pytest

from hw.flow import tools

# Yosys fails before it reads the design, so the core need not be elaborated.
SIMULATOR = """
import os, sys
from host.cli import main
from hw.sim import cache
os.environ["XNORITE_CACHE"] = sys.argv[1]
cache._write_rtlil = lambda config, target: target.touch()
sys.exit(main(["demo"]))
"""
BOARD = """
import sys
from hw import build
from sim_tests.unit.toy_core import Toy
build._core = lambda config: Toy()
sys.exit(build.main(["de10_nano", "--out", sys.argv[1]]))
"""
YOSYS = "import pathlib, sys, hw.flow.tools as t; t.yosys(['help'], pathlib.Path(sys.argv[1]))"


def limited(kilobytes, code, folder, root):
    script = f'ulimit -v {kilobytes}; OPENBLAS_NUM_THREADS=1 exec "$@"'
    command = ["sh", "-c", script, "sh", sys.executable, "-c", code, folder]
    return subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=600)


@pytest.mark.parametrize(("code", "status"), [(SIMULATOR, 2), (BOARD, 1)], ids=["sim", "board"])
def test_four_gigabytes_get_one_message(code, status, tmp_path, pytestconfig):
    ran = limited(4 << 20, code, tmp_path, pytestconfig.rootpath)
    [message] = [line for line in ran.stderr.splitlines() if not line.startswith("Building")]
    assert ran.returncode == status
    assert f"`ulimit -v` is unlimited, or at least {tools.ENOUGH_KILOBYTES}" in message


def test_the_advised_limit_is_enough(tmp_path, pytestconfig):
    ran = limited(tools.ENOUGH_KILOBYTES, YOSYS, tmp_path, pytestconfig.rootpath)
    assert (ran.returncode, ran.stderr) == (0, "")
