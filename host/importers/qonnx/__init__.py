"""QONNX: ONNX with the quantisers of Brevitas and FINN."""

from __future__ import annotations

import onnx
from google.protobuf.message import DecodeError

from host.errors import XnoriteError
from host.importers import limits
from host.importers.problems import printable
from host.importers.qonnx import arithmetic, quantisers, shapes, windows
from host.importers.qonnx.attributes import Attributes, dtype_name, to_array
from host.importers.translate import Handler, Input, Operator, Source, translate
from host.ir.graph import Graph

STANDARD: dict[str, Handler] = {
    **arithmetic.HANDLERS,
    **quantisers.STANDARD,
    **shapes.HANDLERS,
    **windows.HANDLERS,
}
CUSTOM = quantisers.CUSTOM
_DOMAINS = {
    "": STANDARD,
    "ai.onnx": STANDARD,
    "onnx.brevitas": CUSTOM,
    "finn.custom_op.general": CUSTOM,
    "qonnx.custom_op.general": CUSTOM,
}


def read(data: bytes) -> Graph:
    return convert(parse(data), len(data))


def parse(data: bytes) -> onnx.ModelProto:
    try:
        model = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise XnoriteError("not an ONNX model, or cut short") from None
    if not model.HasField("graph"):
        raise XnoriteError("not an ONNX model: it has no graph")
    return model


def convert(model: onnx.ModelProto, file_bytes: int) -> Graph:
    graph = model.graph
    limits.check_count(len(graph.node) + len(graph.initializer), limits.OPERATORS, "operators")
    limits.check_count(len(graph.input) + len(graph.output), limits.CONNECTIONS, "connections")
    opset = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), None)
    if opset is None:
        raise XnoriteError("it names no ONNX opset, so it may be cut short")

    constants = {tensor.name: tensor for tensor in graph.initializer}
    operators = [
        Operator(name, "initializer", (), (name,), to_array, tensor)
        for name, tensor in constants.items()
    ]
    operators += [_operator(node, opset) for node in graph.node]
    inputs = [_input(value) for value in graph.input if value.name not in constants]
    outputs = {value.name: dtype_name(value.type.tensor_type.elem_type) for value in graph.output}
    return translate(Source(operators, inputs, outputs, channels_first=True), file_bytes)


def _operator(node: onnx.NodeProto, opset: int) -> Operator:
    known = node.domain in _DOMAINS
    return Operator(
        name=node.name,
        kind=printable(node.op_type if known else f"{node.domain}.{node.op_type}"),
        inputs=tuple(tensor or None for tensor in node.input),
        outputs=tuple(node.output),
        handler=_DOMAINS.get(node.domain, {}).get(node.op_type),
        attributes=Attributes(node, opset),
    )


def _input(value: onnx.ValueInfoProto) -> Input:
    tensor = value.type.tensor_type
    shape = tuple(
        axis.dim_value if axis.HasField("dim_value") and axis.dim_value >= 0 else None
        for axis in tensor.shape.dim
    )
    return Input(value.name, shape, dtype_name(tensor.elem_type))
