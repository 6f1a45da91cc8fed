"""A signal, whenever it comes, prints no traceback and leaves no unfinished file.

Each process signals itself at a chosen point, so nothing here depends on the machine's speed.
"""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from host import demo
from hw import stopping

ROOT = Path(__file__).resolve().parents[2]
SIGNALS = [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT]
PRELUDE = """
import os, runpy, signal, sys, time
def send():
    signal.raise_signal({number})
signal.signal(signal.SIGINT, signal.default_int_handler)
for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
    signal.signal(number, signal.SIG_DFL)
"""
ENTRY_POINT = "from host.cli import main; sys.exit(main())"
ON_A_SLOW_IMPORT = """
class Trap:
    def find_spec(name, path=None, target=None):
        if name in ("numpy", "amaranth"):
            {action}
sys.meta_path.insert(0, Trap)
"""
# Every file is flushed to the disk just before it takes its place.
ON_WRITING = "os.fsync = lambda file: send()\n"
WRITERS = {
    "run": ["run", demo.MODEL, "x.npy", "--device", "numpy", "-o", "out.npy"],
    "compile": ["compile", demo.MODEL, "-o", "out.xnr"],
}


def as_module(name):
    return f"runpy.run_module({name!r}, run_name='__main__', alter_sys=True)"


def python(code, number, *arguments, folder=ROOT):
    return subprocess.run(
        [sys.executable, "-c", PRELUDE.format(number=int(number)) + code, *map(str, arguments)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": str(ROOT)},
        capture_output=True,
        text=True,
        timeout=300,
    )


@pytest.mark.parametrize("start", [ENTRY_POINT, as_module("host.cli"), as_module("hw.build")])
@pytest.mark.parametrize(
    "action",
    [
        "send()",
        "try: send()\n            finally: raise ImportError('as an extension module does')",
        "type('Finalised', (), {'__del__': lambda self: send()})()\n"
        "            while True: time.sleep(0.01)",
    ],
    ids=["raised", "turned into another error", "dropped in a finaliser"],
)
def test_ctrl_c_during_the_imports(start, action):
    ran = python(ON_A_SLOW_IMPORT.format(action=action) + start, signal.SIGINT, "--help")
    assert ran.returncode == 130 and ran.stderr in ("", "xnorite: interrupted\n")


@pytest.mark.parametrize(
    ("command", "number"), [*(("run", number) for number in SIGNALS), ("compile", signal.SIGHUP)]
)
def test_a_signal_while_writing_keeps_the_old_file_and_leaves_no_other(tmp_path, command, number):
    np.save(tmp_path / "x.npy", np.zeros((1, 1, 28, 28), np.uint8))
    output = tmp_path / WRITERS[command][-1]
    output.write_text("old")
    ran = python(ON_WRITING + ENTRY_POINT, number, *WRITERS[command], folder=tmp_path)
    assert ran.returncode == 128 + number and "Traceback" not in ran.stderr
    assert sorted(os.listdir(tmp_path)) == [output.name, "x.npy"] and output.read_text() == "old"


def test_under_nohup_a_hang_up_changes_nothing(tmp_path):
    np.save(tmp_path / "x.npy", np.zeros((1, 1, 28, 28), np.uint8))
    code = "signal.signal(signal.SIGHUP, signal.SIG_IGN)\n" + ON_WRITING + ENTRY_POINT
    assert python(code, signal.SIGHUP, *WRITERS["run"], folder=tmp_path).returncode == 0
    assert np.load(tmp_path / "out.npy").shape == (1, 10)


def test_a_second_hang_up_does_not_cut_the_tidying_short():
    code = """
from hw import stopping
with stopping.unwinding():
    try:
        send()
    finally:
        send()
        print("tidied")
"""
    ran = python(code, signal.SIGHUP)
    assert (ran.returncode, ran.stdout, ran.stderr) == (128 + signal.SIGHUP, "tidied\n", "")


def test_the_handlers_are_put_back():
    before = [*map(signal.getsignal, SIGNALS), sys.unraisablehook]
    with pytest.raises(stopping.Stopped), stopping.unwinding():
        signal.raise_signal(signal.SIGINT)
    assert [*map(signal.getsignal, SIGNALS), sys.unraisablehook] == before
