"""Runs the external tools.

Each runs inside its own folder and is given relative names only, so that the folder's path
never reaches a script.
"""

import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

_QUOTED_LINES = 10


class BuildError(Exception):
    """A step of a build failed. The message names the cause."""


def run(name: str, command: Sequence[str], folder: Path) -> None:
    """Runs one step, with its output in `name`.log."""
    log = folder / f"{name}.log"
    with log.open("wb") as output:
        status = subprocess.call(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    if status:
        lines = log.read_text(errors="replace").splitlines()
        errors = [line for line in lines if line.lower().lstrip().startswith("error")]
        quoted = errors[:_QUOTED_LINES] or lines[-_QUOTED_LINES:]
        raise BuildError("\n  ".join([f"{name} failed with status {status}; see {log}", *quoted]))


def run_yowasp(tool: str, arguments: Sequence[str], folder: Path) -> None:
    """Runs a YoWASP tool of this interpreter, whether or not its scripts are on the PATH."""
    program = f"import sys, yowasp_{tool} as tool; sys.exit(tool.run_{tool}(sys.argv[1:]))"
    run(tool, [sys.executable, "-c", program, *arguments], folder)


def yosys(commands: Sequence[str], folder: Path) -> None:
    run_yowasp("yosys", ["-p", "; ".join(commands)], folder)


def write_verilog(rtlil: str, path: Path) -> None:
    """Amaranth's own recipe, on the Yosys that this package installs."""
    source = path.with_suffix(".il")
    source.write_text(rtlil, encoding="utf-8")
    internal = " ".join(
        f"-remove {name}"
        for name in ("generator", "top", "src", "amaranth.hierarchy", "amaranth.decoding")
    )
    commands = [
        f"read_rtlil {source.name}",
        "proc -nomux -norom",
        "memory_collect",
        f"attrmap {internal}",
        f"attrmap -modattr {internal}",
        f"write_verilog -norename {path.name}",
    ]
    yosys(commands, path.parent)
    source.unlink()
