"""Writes users' files whole or not at all, and never over an input."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from host.errors import XnoriteError

_DRAFT_PREFIX = ".xnorite-"


def check_outputs(outputs: Iterable[Path | None], inputs: Iterable[Path] = ()) -> None:
    """Refuses, before any long work, outputs that cannot be written or that would lose data."""
    paths = [path for path in outputs if path is not None and not _is_stream(path)]
    existing = [path for path in paths if os.path.exists(path)]
    for source in inputs if existing else ():
        for path in existing:
            if os.path.exists(source) and path.samefile(source):
                raise XnoriteError(f"cannot write {path}: it is also an input")
    targets = [os.path.realpath(path) for path in paths]
    for path, target in zip(paths, targets):
        if targets.count(target) > 1:
            raise XnoriteError(f"cannot write {path}: it is named for two outputs")
        if os.path.isdir(target):
            raise XnoriteError(f"cannot write {path}: it is a folder")
        if not os.path.isdir(os.path.dirname(target)):
            raise XnoriteError(f"cannot write {path}: the folder {path.parent} does not exist")
        if path in existing and not os.access(target, os.W_OK):
            raise XnoriteError(f"cannot write {path}: it is read-only")
        with _draft(path) as draft:
            draft.touch()


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write. That file takes the place of `path` if the block ends well."""
    with _draft(path) as draft:
        yield draft
        if _is_stream(path):
            with draft.open("rb") as source, path.open("ab") as stream:
                shutil.copyfileobj(source, stream)
            return
        with draft.open("rb+") as file:
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, draft)
        os.replace(draft, os.path.realpath(path))


def write(path: Path, content: str | bytes) -> None:
    with replacing(path) as draft:
        text = isinstance(content, str)
        draft.write_bytes(content.encode("utf-8", "backslashreplace") if text else content)


def write_json(path: Path, value: object) -> None:
    write(path, json.dumps(value, indent=1) + "\n")


def is_archive(path: Path) -> bool:
    return path.suffix.lower() == ".npz"


@contextlib.contextmanager
def growing_arrays(
    path: Path | None, length: int
) -> Iterator[Callable[[Mapping[str, NDArray[Any]]], None]]:
    """Yields a function that appends rows to named arrays, which will have `length` of them.

    They become a .npz file. Any other path gets a .npy file, and so takes only one array.
    """
    if path is None:
        yield lambda arrays: None
        return
    opened: dict[str, BinaryIO] = {}

    def append(arrays: Mapping[str, NDArray[Any]]) -> None:
        for name, rows in arrays.items():
            if name not in opened:
                target = draft.with_name(f"{len(opened)}.npy") if is_archive(path) else draft
                opened[name] = stack.enter_context(target.open("wb+"))
                shape = (length, *map(int, rows.shape[1:]))
                header = {"descr": rows.dtype.str, "fortran_order": False, "shape": shape}
                np.lib.format.write_array_header_1_0(opened[name], header)
            opened[name].write(rows.tobytes())

    with replacing(path) as draft, contextlib.ExitStack() as stack:
        yield append
        if is_archive(path):
            _write_archive(draft, opened)


def _write_archive(path: Path, arrays: Mapping[str, BinaryIO]) -> None:
    import zipfile

    with zipfile.ZipFile(path, "w") as archive:
        for name, file in arrays.items():
            file.seek(0)
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                shutil.copyfileobj(file, member)


def _is_stream(path: Path) -> bool:
    """Such as /dev/null or a pipe, which must be written to, not replaced."""
    special = os.path.exists(path) and not (path.is_file() or path.is_dir())
    return special or str(path) in ("/dev/stdout", "/dev/stderr")


@contextlib.contextmanager
def _draft(path: Path) -> Iterator[Path]:
    beside = None if _is_stream(path) else os.path.dirname(os.path.realpath(path))
    try:
        with tempfile.TemporaryDirectory(prefix=_DRAFT_PREFIX, dir=beside) as folder:
            yield Path(folder, path.name)
    except OSError as error:
        if error.filename and _DRAFT_PREFIX not in str(error.filename):
            raise  # It is about some other file that the block used.
        raise XnoriteError(f"cannot write {path}: {error.strerror or error}") from error
