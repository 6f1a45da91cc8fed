"""TensorFlow's own operators."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from host.importers import (
    common,
    elementwise,
    joining,
    layers,
    shaping,
    tables,
    tensorflow,
    transposed,
)
from host.importers.blueoil.attributes import Attributes
from host.importers.builder import Builder
from host.importers.layers import Window
from host.importers.problems import Unsupported, choose, require
from host.importers.source import Handler
from host.importers.tensorflow import integer
from host.importers.variable import Value, constant, integers
from host.ir.graph import Pair, Shape


def _channel_axis(a: Attributes) -> int:
    return choose("the data format", a.text("data_format", "NHWC"), {"NHWC": -1, "NCHW": 1})


def _spatial(a: Attributes) -> slice:
    return slice(2, 4) if _channel_axis(a) == 1 else slice(1, 3)


def _pair(a: Attributes, name: str, default: list[int] | None = None) -> Pair:
    values = a.integers(name, default)
    require(len(values) == 4, f"its {name} are {values}")
    if (values[0], values[_channel_axis(a)]) != (1, 1):
        raise Unsupported("a window across samples or channels is not supported")
    height, width = values[_spatial(a)]
    return height, width


def _window(a: Attributes, shape: Shape, size: Pair) -> Window:
    require(len(shape) == 4, f"its input {shape} is not a map")
    window = Window(size, _pair(a, "strides"), _pair(a, "dilations", [1] * 4))
    if a.text("padding") == "EXPLICIT":
        amounts, axes = a.integers("explicit_paddings"), _spatial(a)
        return replace(window, padding=tuple(amounts[2 * axes.start : 2 * axes.stop]))
    windows = {"VALID": window, "SAME": window.same(shape[_spatial(a)])}
    return choose("the padding", a.text("padding"), windows)


def _conv(depthwise: bool) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value, weights: Value) -> Value:
        kernel = tensorflow.kernel(weights)
        window, axis = _window(a, x.shape, kernel.shape[:2]), _channel_axis(a)
        if depthwise:
            kernel = kernel.reshape(*window.size, 1, -1)
        groups = x.shape[axis] // kernel.shape[2]
        kernel = kernel.transpose(3, 0, 1, 2)
        return layers.conv(b, x, kernel, None, window, channel_axis=axis, groups=groups)

    return handler


def _conv_transpose(b: Builder, a: Attributes, shape: Value, weights: Value, x: Value) -> Value:
    if _channel_axis(a) == 1:
        raise Unsupported("only the data format NHWC is supported")
    kernel, (_, height, width, _) = tensorflow.kernel(weights), integers(shape, "output shape")
    window = _window(a, (1, height, width, 1), kernel.shape[:2])
    return transposed.conv(b, x, kernel.transpose(2, 0, 1, 3), None, window, (height, width))


def _pool(mode: str) -> Handler:
    return lambda b, a, x: layers.pool(
        b, x, mode, _window(a, x.shape, _pair(a, "ksize")), channel_axis=_channel_axis(a)
    )


def _batch_norm(b: Builder, a: Attributes, x: Value, *parameters: Value) -> Value:
    if a.flag("is_training", True):
        raise Unsupported("it is in training mode; freeze the graph with is_training=False")
    return elementwise.batch_norm(b, x, parameters, a.number("epsilon", 1e-4), _channel_axis(a))


def _bias_add(b: Builder, a: Attributes, x: Value, bias: Value) -> Value:
    vector = shaping.along(constant(bias, "bias"), _channel_axis(a), x.ndim)
    return elementwise.binary(b, "add", x, vector)


def _mat_mul(b: Builder, a: Attributes, x: Value, weights: Value) -> Value:
    matrix = constant(weights, "second factor")
    x = shaping.transpose(b, x, (1, 0)) if a.flag("transpose_a") else x
    return layers.dense(b, x, matrix if a.flag("transpose_b") else matrix.T)


def _blocks(rearrange: Callable[[Builder, Value, int], Value]) -> Handler:
    def handler(b: Builder, a: Attributes, x: Value) -> Value:
        if _channel_axis(a) == 1:
            return shaping.on_nchw(b, x, lambda x: rearrange(b, x, a.integer("block_size")))
        return rearrange(b, x, a.integer("block_size"))

    return handler


def _resize(linear: bool) -> Handler:
    return lambda b, a, x, size: tensorflow.resize(
        b,
        x,
        size,
        linear=linear,
        align_corners=a.flag("align_corners"),
        half_pixel=a.flag("half_pixel_centers"),
    )


def _reduce(mode: str) -> Handler:
    return lambda b, a, x, axes: tensorflow.reduction(b, x, mode, axes, a.flag("keep_dims"))


def _strided_slice(
    b: Builder, a: Attributes, x: Value, begin: Value, end: Value, strides: Value
) -> Value:
    masks = {name: a.integer(f"{name}_mask", 0) for name in tensorflow.SLICE_MASKS}
    return tensorflow.strided_slice(b, x, begin, end, strides, masks)


def _gather(b: Builder, a: Attributes, x: Value, indices: Value, axis: Value) -> Value:
    if a.integer("batch_dims", 0):
        raise Unsupported("batch axes are not supported")
    return tables.gather(b, x, indices, integer(axis, "axis"))


def _mirror_pad(b: Builder, a: Attributes, x: Value, paddings: Value) -> Value:
    mode = choose("the mode", a.text("mode"), {"REFLECT": "reflect", "SYMMETRIC": "symmetric"})
    return tensorflow.pad(b, x, paddings, mode)


HANDLERS: dict[str, Handler] = {
    **tensorflow.HANDLERS,
    **common.named("Atan Erf Reciprocal Sigmoid Softplus Softsign"),
    **dict.fromkeys(
        ("Identity", "StopGradient", "PlaceholderWithDefault"), common.HANDLERS["Identity"]
    ),
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **{name: _reduce(name.lower()) for name in ("Mean", "Sum", "Max", "Prod")},
    "Const": lambda b, a: a.tensor(b),
    "Cast": lambda b, a, x: elementwise.cast(b, x, a.dtype("DstT")),
    "Add": common.operator("add"),
    "AddV2": common.operator("add"),
    "Sub": common.operator("sub"),
    "Mul": common.operator("mul"),
    "RealDiv": common.operator("div"),
    "Selu": lambda b, _, x: elementwise.selu(b, x),
    "GatherV2": _gather,
    "BiasAdd": _bias_add,
    "ClipByValue": lambda b, _, x, low, high: elementwise.chain(b, x, ("min", high), ("max", low)),
    "LeakyRelu": lambda b, a, x: elementwise.leaky_relu(b, x, a.number("alpha", 0.2)),
    "Conv2D": _conv(depthwise=False),
    "DepthwiseConv2dNative": _conv(depthwise=True),
    "Conv2DBackpropInput": _conv_transpose,
    "MatMul": _mat_mul,
    "MaxPool": _pool("max"),
    "AvgPool": _pool("mean"),
    "Softmax": lambda b, _, x: layers.softmax(b, x, -1),
    "Reshape": lambda b, _, x, shape: shaping.reshape_batch(b, x, integers(shape, "shape")),
    "Squeeze": lambda b, a, x: shaping.squeeze(b, x, a.integers("squeeze_dims", [])),
    "StridedSlice": _strided_slice,
    "Pack": lambda b, a, *parts: joining.stack(b, parts, a.integer("axis", 0)),
    "ConcatV2": lambda b, _, *parts: joining.concat(b, parts[:-1], integer(parts[-1], "axis")),
    "Split": lambda b, a, axis, x: tensorflow.split_evenly(
        b, x, a.integer("num_split"), integer(axis, "axis")
    ),
    "MirrorPad": _mirror_pad,
    "SpaceToDepth": _blocks(shaping.space_to_depth),
    "DepthToSpace": _blocks(shaping.depth_to_space),
    "ResizeNearestNeighbor": _resize(linear=False),
    "ResizeBilinear": _resize(linear=True),
}
