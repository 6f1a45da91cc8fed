"""The C library: its sources in `c`, and what is generated beside them. Private to the package."""

from __future__ import annotations

from pathlib import Path

from host import files
from host.errors import XnoriteError
from host.sdk import headers

_SOURCES = Path(__file__).with_name("c")
_MARK = "src/xnorite_hw.h"


def write(folder: Path) -> None:
    """Fills a folder, or brings one that it filled before up to date. Other files stay."""
    contents = {
        path.relative_to(_SOURCES).as_posix(): path.read_bytes()
        for path in sorted(_SOURCES.rglob("*"))
        if path.is_file()
    }
    contents[_MARK] = headers.hardware().encode()
    contents["src/xnorite_sim.h"] = headers.simulator().encode()

    if folder.exists() and not folder.is_dir():
        raise XnoriteError(f"cannot write into {folder}: it is not a folder")
    present = {name: folder / name for name in contents if (folder / name).exists()}
    changed = [name for name, path in present.items() if path.read_bytes() != contents[name]]
    if changed and _MARK not in present:
        raise XnoriteError(f"{present[changed[0]]} would be lost; choose a new folder")
    for name in changed:
        _keep_aside(present[name])
    for name, content in contents.items():
        if name in changed or name not in present:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            files.write(folder / name, content)


def _keep_aside(path: Path) -> None:
    """It may hold the user's edits."""
    number = 1
    while (backup := path.with_name(f"{path.name}.~{number}~")).exists():
        number += 1
    path.rename(backup)
