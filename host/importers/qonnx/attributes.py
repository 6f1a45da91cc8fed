"""ONNX's attributes and tensors as Python values."""

from __future__ import annotations

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from host.importers.builder import Builder
from host.importers.problems import Unsupported, require
from host.importers.variable import Array, Value, integers

_REQUIRED: Any = object()


class Attributes:
    def __init__(self, node: onnx.NodeProto, opset: int) -> None:
        self._node = node
        self.opset = opset
        self.outputs = len(node.output)

    def get(self, name: str, default: Any = _REQUIRED) -> Any:
        for attribute in self._node.attribute:
            if attribute.name == name:
                value = helper.get_attribute_value(attribute)
                return value.decode() if isinstance(value, bytes) else value
        require(default is not _REQUIRED, f"its attribute {name} is missing")
        return default

    def integer(self, name: str, default: int = _REQUIRED) -> int:
        return int(self.get(name, default))

    def number(self, name: str, default: float = _REQUIRED) -> float:
        return float(self.get(name, default))

    def integers(
        self, name: str, default: Any = _REQUIRED, given: Value | None = None
    ) -> list[int]:
        """Later opsets moved many such lists to an input, which is `given`."""
        return integers(self.get(name, default) if given is None else given, name)


def dtype_name(code: int) -> str:
    """A type that is left open is float32."""
    if code not in onnx.TensorProto.DataType.values():
        return f"number {code}"
    name = onnx.TensorProto.DataType.Name(code).lower()
    return {"undefined": "float32", "float": "float32", "double": "float64"}.get(name, name)


def numeric_dtype(code: int) -> np.dtype[Any]:
    name = dtype_name(code)
    sizes = (8, 16, 32, 64)
    known = [f"{kind}{bits}" for kind in ("int", "uint") for bits in sizes]
    if name not in (*known, "bool", "float16", "float32", "float64"):
        raise Unsupported(f"the type {name} is not supported")
    return np.dtype(name)


def to_array(b: Builder, tensor: onnx.TensorProto) -> Array:
    if tensor.data_location == onnx.TensorProto.EXTERNAL or tensor.external_data:
        raise Unsupported(
            "its data is in another file, which is never read; save the model as one file "
            "(export with external_data=False, or onnx.save(onnx.load(OLD), NEW))"
        )
    numeric_dtype(tensor.data_type)
    b.budget.spend(tuple(tensor.dims))
    return numpy_helper.to_array(tensor)
