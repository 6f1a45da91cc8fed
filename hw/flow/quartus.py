"""Writes a Quartus project, and runs Quartus on it."""

import shutil
from collections.abc import Mapping
from pathlib import Path

from hw.flow.board import BITSTREAM, TOP, UNCOMPRESSED_BITSTREAM, Design
from hw.flow.tools import BuildError, run, write_verilog

COMPILE_STEPS = ("quartus_map", "quartus_fit", "quartus_asm", "quartus_sta")
TOOLS = (*COMPILE_STEPS, "quartus_cpf")
INSTALL = (
    "Install Quartus Prime Lite with its Cyclone V device package, and put its quartus/bin folder "
    "on the PATH."
)
FIT_SUMMARY, TIMING_SUMMARY = f"{TOP}.fit.summary", f"{TOP}.sta.summary"
_SOF, _ASSEMBLER_RBF = f"{TOP}.sof", f"{TOP}.rbf"
BITSTREAMS = (BITSTREAM, UNCOMPRESSED_BITSTREAM, _SOF, _ASSEMBLER_RBF)
"""Every file of a build that could be loaded into an FPGA."""


def missing_tools() -> list[str]:
    return [tool for tool in TOOLS if shutil.which(tool) is None]


def write_project(design: Design, boot_files: Mapping[str, str], folder: Path) -> None:
    files = {**design.project_files, **boot_files, f"{TOP}.qpf": f'PROJECT_REVISION = "{TOP}"'}
    for name, text in files.items():
        # Bytes, so that the board's files keep their line ends when built on Windows.
        (folder / name).write_bytes(text.rstrip().encode() + b"\n")
    write_verilog(design.rtlil, folder / f"{TOP}.v")


def compile_project(folder: Path) -> None:
    """Leaves the summaries and the .sof. Quartus exits with 0 even if timing fails."""
    if missing := missing_tools():
        raise BuildError(
            f"the project is in {folder}, but no bitstream was built: "
            f"{missing[0]} is not on the PATH. {INSTALL}"
        )
    for tool in COMPILE_STEPS:
        print(f"Running {tool}", flush=True)
        _run(tool, [f"--rev={TOP}", TOP], folder)


def write_bitstreams(folder: Path) -> None:
    """The board's MSEL switches decide which of the two it accepts."""
    compress = ["-o", "bitstream_compression=on"]
    for name, options in ((BITSTREAM, compress), (UNCOMPRESSED_BITSTREAM, [])):
        _run("quartus_cpf", ["-c", *options, _SOF, name], folder)
        if not (folder / name).is_file() or not (folder / name).stat().st_size:
            raise BuildError(f"quartus_cpf did not write {folder / name}")
    (folder / _ASSEMBLER_RBF).unlink(missing_ok=True)


def _run(tool: str, arguments: list[str], folder: Path) -> None:
    # Absolute, since an entry of the PATH may be relative to where the build was started.
    run(tool, [str(Path(shutil.which(tool) or tool).absolute()), *arguments], folder)
