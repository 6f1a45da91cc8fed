"""The few fields of TensorFlow's GraphDef that we read, described to the protobuf library."""

from __future__ import annotations

from typing import Any

from google.protobuf import descriptor_pb2, descriptor_pool, message_factory

# Each field is "NUMBER TYPE NAME", and * marks a repeated one. Enums are read as their numbers,
# and maps as their lists of entries.
_MESSAGES = {
    "Graph": ["1 *Node nodes", "2 Library library", "4 bytes versions"],
    "Library": ["1 *Function functions"],
    "Function": ["1 Signature signature", "3 *Node nodes"],
    "Signature": ["1 string name"],
    "Node": ["1 string name", "2 string op", "3 *string inputs", "5 *Attribute attributes"],
    "Attribute": ["1 string name", "2 Value value"],
    "Value": [
        "1 List list",
        "2 bytes text",
        "3 int64 integer",
        "4 float number",
        "5 bool flag",
        "6 int32 type",
        "7 Shape shape",
        "8 Tensor tensor",
    ],
    "List": ["3 *int64 integers", "7 *Shape shapes"],
    "Shape": ["2 *Axis axes"],
    "Axis": ["1 int64 length"],
    "Tensor": [
        "1 int32 type",
        "2 Shape shape",
        "4 bytes content",
        "5 *float floats",
        "6 *double doubles",
        "7 *int32 ints",
        "10 *int64 longs",
        "11 *bool flags",
    ],
}

TYPES = {
    1: ("float32", "floats"),
    2: ("float64", "doubles"),
    3: ("int32", "ints"),
    4: ("uint8", "ints"),
    6: ("int8", "ints"),
    9: ("int64", "longs"),
    10: ("bool", "flags"),
}
"""The dtype of each type number, and the field of a Tensor that lists such values."""


def _graph_class() -> Any:
    field_proto = descriptor_pb2.FieldDescriptorProto
    file = descriptor_pb2.FileDescriptorProto(name="graph.proto", package="frozen", syntax="proto2")
    for message_name, fields in _MESSAGES.items():
        message = file.message_type.add(name=message_name)
        for number, kind, name in map(str.split, fields):
            label = field_proto.LABEL_REPEATED if kind[0] == "*" else field_proto.LABEL_OPTIONAL
            field = message.field.add(name=name, number=int(number), label=label)
            kind = kind.lstrip("*")
            if kind in _MESSAGES:
                field.type, field.type_name = field_proto.TYPE_MESSAGE, f".frozen.{kind}"
            else:
                field.type = getattr(field_proto, f"TYPE_{kind.upper()}")
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("frozen.Graph"))


GraphDef = _graph_class()
