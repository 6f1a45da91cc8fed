"""A tree of plain values as bytes: an index in JSON, a zero byte, and the arrays' bytes.

In the index, a tuple is a list, and an object has one key that says what it is: "dict", "array"
(dtype, shape and offset), or a name from `names`. Only the dataclasses that the reader lists
are ever built, and each field is checked against its annotation.
"""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import sys
import typing
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any, Union

import numpy as np

from host.errors import XnoriteError
from host.xnr.envelope import MAX_BYTES
from host.xnr.names import Stored

MAX_INDEX_BYTES = 1 << 23

_DTYPES = {"|b1", "|i1", "|u1", "<i2", "<u2", "<i4", "<u4", "<i8", "<u8", "<f2", "<f4", "<f8"}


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
