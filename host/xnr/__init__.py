"""Compiled models and replays as files. Private to the package; it needs NumPy alone.

A file holds integer networks, and no commands. Those are emitted for the batch at hand, which
keeps a file valid for a core of any size or revision. `names` says how they are stored.
"""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from host import files
from host.errors import XnoriteError
from host.xnr import checks, container, names, version_1
from host.xnr.contents import Compiled, Replay, Variant

__all__ = ["Compiled", "Replay", "Variant", "read", "read_replay", "write", "write_replay"]

_Root = TypeVar("_Root", Compiled, Replay)


def write(path: Path, compiled: Compiled) -> None:
    contents = container.encode(compiled, names.TYPES)
    # Better to fail here than on the board.
    _decode(path, contents, Compiled, checks.check_compiled)
    files.write(path, container.seal(contents))


def read(path: Path) -> Compiled:
    return _decode(path, container.unseal(path), Compiled, checks.check_compiled)


def write_replay(path: Path, replay: Replay) -> None:
    files.write(path, container.seal(container.encode(replay, names.TYPES)))


def read_replay(path: Path) -> Replay:
    return _decode(path, container.unseal(path), Replay, checks.check_replay)


def _decode(
    path: Path, contents: bytes, kind: type[_Root], check: Callable[[_Root], None]
) -> _Root:
    try:
        root = container.decode(contents, names.TYPES)
        if isinstance(root, (version_1.Compiled, version_1.Replay)):
            root = root.upgraded()
        if not isinstance(root, kind):
            raise ValueError("`xnorite run` takes compiled models, and `xnorite replay` replays")
        check(root)
    except Exception as error:  # The checksum was right, so the contents may be anything at all.
        what = "compiled model" if kind is Compiled else "replay"
        cause = str(error)[:300] or type(error).__name__
        raise XnoriteError(f"{path} is not a valid {what}: {cause}") from error
    return root
