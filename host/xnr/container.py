"""The envelope of .xnr files and replays: one tree of plain values, with a checksum.

    8 bytes    MAGIC
    32 bytes   SHA-256 of all that follows
    4 bytes    the version, little-endian
    the rest   zlib of: the index in JSON, a zero byte, and the arrays' bytes

In the index, a tuple is a list, and an object has one key that says what it is: "dict", "array"
(dtype, shape and offset), or a name from `names`. Only the dataclasses that the reader lists
are ever built, and each field is checked against its annotation.
"""

from __future__ import annotations

import dataclasses
import functools
import hashlib
import json
import math
import sys
import typing
import zlib
from collections.abc import Iterable
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Union

import numpy as np

from host.errors import XnoriteError
from host.xnr.names import Stored

MAGIC = b"\x89XNR\r\n\x1a\n"
VERSION = 2
MAX_BYTES = 1 << 29
"""Of the file, and of its contents unpacked."""
MAX_INDEX_BYTES = 1 << 23

_DIGEST_END = len(MAGIC) + hashlib.sha256().digest_size
_HEAD_END = _DIGEST_END + 4
_DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8"}


def seal(contents: bytes, version: int = VERSION) -> bytes:
    body = version.to_bytes(4, "little") + zlib.compress(contents)
    return MAGIC + hashlib.sha256(body).digest() + body


def unseal(path: Path) -> bytes:
    if not path.is_file():
        raise XnoriteError(f"{path} {'is not a file' if path.exists() else 'does not exist'}")
    if path.stat().st_size > MAX_BYTES:
        raise XnoriteError(f"{path} is over the limit of {MAX_BYTES >> 20} MB")
    try:
        data = memoryview(path.read_bytes())
    except OSError as error:
        raise XnoriteError(f"cannot read {path}: {error.strerror}") from error
    if data[: len(MAGIC)] != MAGIC:
        raise XnoriteError(f"{path} was not written by xnorite, or its start is damaged")
    if hashlib.sha256(data[_DIGEST_END:]).digest() != data[len(MAGIC) : _DIGEST_END]:
        raise XnoriteError(f"{path} is damaged or cut short: its checksum is wrong; copy it again")
    version = int.from_bytes(data[_DIGEST_END:_HEAD_END], "little")
    if version > VERSION:
        raise XnoriteError(
            f"{path} is newer than this xnorite: it has format version {version}, not {VERSION};"
            " upgrade xnorite, or compile the model again with this one"
        )
    unpacker = zlib.decompressobj()
    try:
        contents = unpacker.decompress(data[_HEAD_END:], MAX_BYTES)
    except zlib.error as error:
        raise XnoriteError(f"{path} is not valid: {error}") from error
    if not unpacker.eof:
        raise XnoriteError(f"{path} is unfinished, or unpacks to over {MAX_BYTES >> 20} MB")
    return contents


def encode(root: object, types: Iterable[Stored]) -> bytes:
    by_class = {each.kind: each for each in types}
    offsets: dict[bytes, int] = {}
    end = 0

    def plain(value: Any) -> Any:
        nonlocal end
        if isinstance(value, np.ndarray):
            dtype = value.dtype.newbyteorder("<")
            data = value.astype(dtype, copy=False).tobytes()
            # A model's two networks share most of their weights, which are stored once.
            if data not in offsets:
                offsets[data], end = end, end + len(data)
            return {"array": [dtype.str, list(value.shape), offsets[data]]}
        if isinstance(value, np.generic):
            return value.item()
        if isinstance(value, tuple):
            return [plain(item) for item in value]
        if isinstance(value, dict):
            return {"dict": {key: plain(item) for key, item in value.items()}}
        if dataclasses.is_dataclass(value):
            stored = by_class[type(value)]
            fields = {key: plain(getattr(value, name)) for key, name in stored.fields.items()}
            return {stored.name: fields}
        return value

    index = json.dumps(plain(root), separators=(",", ":")).encode()
    if len(index) > MAX_INDEX_BYTES or len(index) + end >= MAX_BYTES:
        raise XnoriteError(f"the file would unpack to over the limit of {MAX_BYTES >> 20} MB")
    return b"".join([index, b"\0", *offsets])


def decode(contents: bytes, types: Iterable[Stored]) -> Any:
    """Raises whatever malformed contents lead to; the caller turns that into one message."""
    by_name = {each.name: each for each in types}
    start = contents.index(b"\0", 0, MAX_INDEX_BYTES + 1) + 1

    @functools.cache
    def array(dtype: str, offset: int, *shape: int) -> Any:
        nonlocal budget
        if dtype not in _DTYPES or not _conforms((offset, *shape), tuple[int, ...]):
            raise ValueError(f"an array has the dtype {dtype!r:.20}, or a shape that is not whole")
        size = math.prod(shape) * np.dtype(dtype).itemsize
        budget -= size
        if min((offset, *shape)) < 0 or start + offset + size > len(contents) or budget < 0:
            raise ValueError("an array lies outside the file")
        flat = np.frombuffer(contents, dtype, math.prod(shape), start + offset)
        if flat.dtype.kind == "f" and np.isnan(flat).any():
            raise ValueError("an array holds NaN")
        return flat.astype(dtype).reshape(shape)

    def build(value: Any) -> Any:
        if isinstance(value, list):
            return tuple(map(build, value))
        if not isinstance(value, dict):
            return value
        [(name, body)] = value.items()
        if name == "array":
            dtype, shape, offset = body
            return array(dtype, offset, *shape)
        fields = {key: build(item) for key, item in body.items()}
        if name == "dict":
            return fields
        if name not in by_name:
            raise ValueError(f"it holds a {name!r:.40}, which this xnorite does not know")
        stored = by_name[name]
        hints = field_types(stored.kind)
        for key, item in fields.items():
            if key not in stored.fields:
                raise ValueError(f"a {name} has a {key!r:.40}, which this xnorite does not know")
            if not _conforms(item, hints[stored.fields[key]]):
                raise ValueError(f"the {key} of a {name} has the wrong type")
        return stored.make(fields)

    budget = 2 * MAX_BYTES
    return build(json.loads(contents[: start - 1]))


@functools.cache
def field_types(kind: type) -> dict[str, Any]:
    """Like `typing.get_type_hints`, which on Python 3.9 cannot read `A | B`."""
    types = {}
    for base in reversed(kind.__mro__[:-1]):
        for name, hint in vars(base).get("__annotations__", {}).items():
            choices = hint.split(" | ") if isinstance(hint, str) else [hint]
            if any(field.name == name for field in dataclasses.fields(kind)):
                holder = SimpleNamespace(__annotations__=dict(enumerate(choices)))
                hints = typing.get_type_hints(holder, vars(sys.modules[base.__module__]))
                types[name] = Union[tuple(hints.values())]
    return types


def _conforms(value: Any, hint: Any) -> bool:
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if origin is Union:
        return any(_conforms(value, part) for part in parts)
    if origin is tuple and isinstance(value, tuple):
        parts = parts[:1] * len(value) if parts[-1] is ... else parts
        return len(value) == len(parts) and all(map(_conforms, value, parts))
    if origin is dict and isinstance(value, dict):
        return all(_conforms(item, parts[1]) for item in value.values())
    if hint is int:
        return type(value) is int and abs(value) < 1 << 63
    if hint is float:
        return type(value) in (int, float) and not math.isnan(value)
    return isinstance(value, origin or hint)
