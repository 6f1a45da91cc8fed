"""ONNX's elementwise operators, reductions and classifier tails."""

from __future__ import annotations

import math
from functools import reduce

import numpy as np

from host.importers import common, elementwise, layers, shaping
from host.importers.builder import Builder
from host.importers.elementwise import binary
from host.importers.problems import Unsupported
from host.importers.qonnx.attributes import Attributes, dtype_name
from host.importers.translate import Handler
from host.importers.variable import Value, Variable, constant, scalar


def _arithmetic(operator: str) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value, y: Value) -> Value:
        if a.get("axis", None) is not None:
            raise Unsupported("broadcasting along an axis, as before opset 7, is not supported")
        kinds = {"variable" if isinstance(v, Variable) else v.dtype.kind for v in (x, y)}
        if "variable" in kinds and kinds & {"i", "u"}:
            raise Unsupported("integer arithmetic on the input is not supported; cast it to float")
        return binary(b, operator, x, y)

    return handler


def _variadic(operator: str) -> Handler:
    return lambda b, _, x, *others: reduce(lambda x, y: binary(b, operator, x, y), others, x)


def _clip(
    b: Builder, a: Attributes, x: Value, low: Value | None = None, high: Value | None = None
) -> Value:
    return elementwise.clip(
        b,
        x,
        a.number("min", -np.inf) if low is None else scalar(low, "minimum"),
        a.number("max", np.inf) if high is None else scalar(high, "maximum"),
    )


def _equal(b: Builder, _: Attributes, x: Value, y: Value) -> Value:
    x, y = constant(x, "inputs"), constant(y, "inputs")
    b.budget.spend(shaping.common_shape(x.shape, y.shape))
    return np.asarray(x == y)


def _batch_norm(b: Builder, a: Attributes, x: Value, *parameters: Value) -> Value:
    if a.integer("training_mode", 0) or (a.opset < 14 and a.outputs > 1):
        raise Unsupported("it is in training mode; call model.eval() before the export")
    return elementwise.batch_norm(b, x, parameters, a.number("epsilon", 1e-5), channel_axis=1)


def _dropout(
    b: Builder, _: Attributes, x: Value, ratio: Value | None = None, training: Value | None = None
) -> Value:
    if training is not None and scalar(training, "training mode"):
        raise Unsupported("it is in training mode; call model.eval() before the export")
    return x


def _reduce(mode: str) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value, axes: Value | None = None) -> Value:
        chosen = a.integers("axes", [], axes)
        if not chosen and not a.integer("noop_with_empty_axes", 0):
            chosen = list(range(x.ndim))
        return layers.reduce(b, x, mode, chosen, keep=bool(a.integer("keepdims", 1)))

    return handler


def _softmax(log: bool) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value) -> Value:
        if a.opset >= 13:
            return layers.softmax(b, x, a.integer("axis", -1), log=log)
        # Earlier, it spanned the named axis and all after it.
        axis = b.axis(a.integer("axis", 1), x.ndim)
        if math.prod(x.shape[axis + 1 :]) == 1:
            return layers.softmax(b, x, axis, log=log)
        rows = shaping.reshape(b, x, (*x.shape[:axis], -1))
        return shaping.reshape(b, layers.softmax(b, rows, axis, log=log), x.shape)

    return handler


def _top_k(b: Builder, a: Attributes, x: Value, k: Value | None = None) -> tuple[None, Value]:
    x = x if a.integer("largest", 1) else binary(b, "mul", x, -1)
    (count,) = a.integers("k", given=k)
    return None, layers.top_k(b, x, count, a.integer("axis", -1))


def _arg_max(sign: int) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value) -> Value:
        if a.integer("select_last_index", 0):
            raise Unsupported("select_last_index is not supported")
        x, axis = binary(b, "mul", x, sign), a.integer("axis", 0)
        return (
            layers.top_k(b, x, 1, axis) if a.integer("keepdims", 1) else layers.arg_max(b, x, axis)
        )

    return handler


HANDLERS: dict[str, Handler] = {
    **{name: _arithmetic(name.lower()) for name in ("Add", "Sub", "Mul", "Div")},
    **common.named("Abs Ceil Exp Floor HardSwish Log Neg Pow Reciprocal Relu Round Sigmoid Sign"),
    **common.named("Sqrt Tanh Greater GreaterOrEqual Less LessOrEqual Where Identity PRelu"),
    "Sum": _variadic("add"),
    "Max": _variadic("max"),
    "Min": _variadic("min"),
    "Clip": _clip,
    "Cast": lambda b, a, x: elementwise.cast(b, x, dtype_name(a.integer("to"))),
    "Equal": _equal,
    "LeakyRelu": lambda b, a, x: elementwise.leaky_relu(b, x, a.number("alpha", 0.01)),
    "HardSigmoid": lambda b, a, x: elementwise.hard_sigmoid(
        b, x, a.number("alpha", 0.2), a.number("beta", 0.5)
    ),
    "BatchNormalization": _batch_norm,
    "Dropout": _dropout,
    "ReduceMean": _reduce("mean"),
    "ReduceSum": _reduce("sum"),
    "ReduceMax": _reduce("max"),
    "Softmax": _softmax(log=False),
    "LogSoftmax": _softmax(log=True),
    "TopK": _top_k,
    "ArgMax": _arg_max(1),
    "ArgMin": _arg_max(-1),
}
