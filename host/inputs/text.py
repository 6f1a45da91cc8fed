"""Users' text files, and the names in them."""

from __future__ import annotations

import re
import unicodedata
from pathlib import Path

from host.errors import XnoriteError

_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252"]


def read_text(path: Path) -> str:
    return decoded(path.read_bytes(), path)


def decoded(data: bytes, path: Path) -> str:
    from charset_normalizer import from_bytes

    match = from_bytes(data, cp_isolation=_ENCODINGS, threshold=1.0).best()
    text = "\0" if match is None else str(match).rstrip("\x1a")
    if "\0" in text:
        raise XnoriteError(f"{path} is not text; save it as UTF-8 text")
    return text


def normal(name: str) -> str:
    """macOS spells the é of a file's name as two characters, and most editors as one."""
    return unicodedata.normalize("NFC", name)


def natural_order(name: str) -> list[str]:
    """A sort key by which 2 comes before 10."""
    return [re.sub(r"\d+", lambda number: number[0].zfill(20), name), name]
