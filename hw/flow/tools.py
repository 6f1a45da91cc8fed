"""Runs the external tools.

Each runs inside its own folder and is given relative names only, so that the folder's path
never reaches a script.
"""

import re
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

ENOUGH_KILOBYTES = 12_000_000
"""Of address space, for a YoWASP tool."""
_QUOTED_LINES = 10
_NO_ADDRESS_SPACE = re.compile(rb"mmap failed to (reserve|allocate)|memory allocation of \d+ bytes")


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
    try:
        run(tool, [sys.executable, "-c", program, *arguments], folder)
    except BuildError:
        if not _NO_ADDRESS_SPACE.search((folder / f"{tool}.log").read_bytes()):
            raise
        raise BuildError(
            f"{tool} could not reserve its memory. It runs in WebAssembly, which sets aside over "
            "4 GB of address space, however little it uses. Run this command in a shell where "
            f"`ulimit -v` is unlimited, or at least {ENOUGH_KILOBYTES}; only building needs that."
        ) from None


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
