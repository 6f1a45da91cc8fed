"""Bit records that gateware, driver and docs all read from one declaration."""

import dataclasses
import functools
from typing import Any, NamedTuple, Optional, TypeVar

_R = TypeVar("_R", bound="Record")


def bits(width: int, doc: str, default: int = 0, *, kind: Optional[type] = None) -> Any:
    """Declares an unsigned field of a `Record` dataclass.

    `kind` is the enumeration or the record that the bits hold, if they are not a plain number.
    """
    return dataclasses.field(default=default, metadata={"width": width, "doc": doc, "kind": kind})


class Field(NamedTuple):
    name: str
    offset: int
    width: int
    doc: str
    kind: Optional[type]


@dataclasses.dataclass
class Record:
    """Base of dataclasses made of `bits` fields. The first field takes the lowest bits."""

    @classmethod
    @functools.cache
    def layout(cls) -> tuple[Field, ...]:
        fields, offset = [], 0
        for field in dataclasses.fields(cls):
            fields.append(Field(field.name, offset, **field.metadata))
            offset += field.metadata["width"]
        return tuple(fields)

    @classmethod
    def widths(cls) -> dict[str, int]:
        return {field.name: field.width for field in cls.layout()}

    @classmethod
    def unpack(cls: type[_R], word: int) -> _R:
        return cls(**{f.name: word >> f.offset & (1 << f.width) - 1 for f in cls.layout()})

    def pack(self) -> int:
        word = 0
        for name, offset, width, *_ in self.layout():
            value = int(getattr(self, name))
            if value >> width:
                raise ValueError(f"{name}={value} does not fit in {width} unsigned bits")
            word |= value << offset
        return word
