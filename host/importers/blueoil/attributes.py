"""A node's attributes as Python values."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from host.importers.blueoil.schema import TYPES
from host.importers.builder import Builder
from host.importers.problems import choose, printable, require
from host.importers.variable import Array, integers


class Attributes:
    def __init__(self, node: Any, functions: Mapping[str, set[str]]) -> None:
        self._values = {attribute.name: attribute.value for attribute in node.attributes}
        self.body = functions.get(node.op)
        """The operators in the library function that the node calls."""

    def _get(self, name: str, field: str, default: Any) -> Any:
        require(name in self._values or default is not None, f"its attribute {name} is missing")
        return getattr(self._values[name], field) if name in self._values else default

    def integer(self, name: str, default: int | None = None) -> int:
        return self._get(name, "integer", default)

    def number(self, name: str, default: float) -> float:
        return self._get(name, "number", default)

    def flag(self, name: str, default: bool = False) -> bool:
        return self._get(name, "flag", default)

    def text(self, name: str, default: str | None = None) -> str:
        return printable(self._get(name, "text", default))

    def integers(self, name: str, default: list[int] | None = None) -> list[int]:
        if name not in self._values and default is not None:
            return default
        return integers(list(self._get(name, "list", None).integers), name)

    def dtype(self, *names: str) -> str:
        """That of the first of these attributes that the node has."""
        code = next((self._values[name].type for name in names if name in self._values), 1)
        return TYPES[code][0] if code in TYPES else f"number {code}"

    def shape(self) -> tuple[int | None, ...]:
        """A placeholder's."""
        shapes = [self._values["shape"].shape] if "shape" in self._values else []
        if "_output_shapes" in self._values:
            shapes += self._values["_output_shapes"].list.shapes[:1]
        axes = next((shape.axes for shape in shapes if shape.axes), [])
        return tuple(axis.length if axis.length >= 0 else None for axis in axes)

    def tensor(self, b: Builder) -> Array:
        """A constant's value."""
        tensor = self._get("value", "tensor", None)
        dtype, field = choose("the type number", tensor.type, TYPES)
        shape = tuple(axis.length for axis in tensor.shape.axes)
        b.budget.spend(shape)
        if tensor.content:
            return np.frombuffer(tensor.content, dtype).reshape(shape)
        # The last value that is listed stands for all the rest.
        listed = np.array(getattr(tensor, field) or [0], dtype)
        missing = math.prod(shape) - len(listed)
        require(missing >= 0 or 0 in shape, f"it has {len(listed)} values for the shape {shape}")
        return np.pad(listed, (0, max(missing, 0)), "edge")[: math.prod(shape)].reshape(shape)
