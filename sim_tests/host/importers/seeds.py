"""One small model of each format that uses many operators, for damaging."""

import numpy as np
from onnx import TensorProto

from sim_tests.host.importers.files import Frozen, Lite, Onnx, normal

BCONV = {
    "stride_height": 1,
    "stride_width": 1,
    "dilation_height_factor": 1,
    "dilation_width_factor": 1,
    "padding": 0,
    "pad_values": 1,
    "fused_activation_function": 0,
}


def norm(channels):
    return [normal(channels, seed=i) for i in range(3)] + [abs(normal(channels))]


def qonnx():
    m = Onnx((1, 2, 4, 4))
    x = m.Quant("x", 0.1, 0.0, 8.0, signed=1, narrow=0)
    x = m.Pad(x, [0, 0, 1, 1, 0, 0, 1, 1])
    x = m.Conv(x, m.BipolarQuant(normal(4, 2, 2, 2), 0.5), strides=[1, 1], pads=[0, 0, 1, 1])
    x = m.MultiThreshold(m.BatchNormalization(x, *norm(4)), normal(4, 3), out_bias=-1.0)
    a, b = m.Split(x, [1, 3], axis=1, outputs=2)
    x = m.Add(x, m.Concat(m.Relu(b), a, axis=1))
    x = m.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2], ceil_mode=1)
    x = m.Resize(m.DepthToSpace(x, blocksize=2, mode="CRD"), "", [1.0, 1.0, 2.0, 2.0])
    x = m.ConvTranspose(m.Slice(x, [0, 1], [9, 9], [2, 3], [3, 2]), normal(1, 2, 2, 2))
    x = m.Trunc(m.ReduceMean(x, [2]), 0.1, 0.0, 8.0, 0.2, 4.0, rounding_mode="round")
    x = m.Reshape(x, m.Concat(m.Gather(m.Shape(x), [0]), [-1], axis=0))
    x = m.Gemm(x, normal(3, 10), m.ConstantOfShape([3]), transB=1)
    m.TopK(m.Softmax(x), [1], outputs=2)
    m.output_type = TensorProto.INT64
    return m


def onnx_runtime():
    """With the other operators that are more than one step."""
    m, grid, microsoft = (
        Onnx((1, 2, 4, 4), opset=21),
        (0.1, np.uint8(9)),
        {"domain": "com.microsoft"},
    )
    weights = (np.ones((2, 2, 1, 1), np.int8), [0.1, 0.2], np.zeros(2, np.int8))
    x = m.QuantizeLinear(m.Gather(normal(9), m.Cast("x", to=TensorProto.INT64)), *grid)
    y = m.QLinearConv(x, *grid, *weights, *grid, np.ones(2, np.int32), strides=[1, 1])
    x = m.QLinearConcat(
        *grid, m.QLinearAdd(x, *grid, y, *grid, *grid, **microsoft), *grid, axis=1, **microsoft
    )
    x = m.Resize(x, "", [1.0, 1.0, 0.75, 1.5], mode="cubic", antialias=1)
    x = m.DequantizeLinear(x, normal(1, 1, 3, 6), block_size=2)
    x = m.Add(m.Sub(m.Sign(x), x), x)
    x = m.GroupNormalization(m.LRN(m.Mul(x, m.Sigmoid(x)), size=3), *norm(2)[:2], num_groups=2)
    x = m.ConvTranspose(x, normal(2, 1, 2, 2), group=2, dilations=[2, 1], output_shape=[4, 6])
    x = m.Im2Col(m.ScatterND(x, [[0, 1]], normal(1, 4, 6)), kernel_size=[2, 2], stride=[1, 2])
    codes, scale, zero = m.DynamicQuantizeLinear(m.XnorPopcountMatMul(x, normal(24, 8)), outputs=3)
    x = m.Mul(m.MatMulInteger(m.Flatten(codes), np.ones((16, 16), np.int8), zero), scale)
    sizes = {"K": 16, "N": 2, "bits": 4, "block_size": 16}
    m.MatMulNBits(x, np.ones((2, 1, 8), np.uint8), normal(2), **sizes, **microsoft)
    return m


def blueoil():
    m = Frozen((1, 4, 4, 2))
    m.function("QTZ_linear_mid_tread_half", "Round")
    m.function("BinaryMeanScalingQuantizer", "SelectV2")
    x = m.add(
        "QTZ_linear_mid_tread_half", m.add("Pad", "x", [[0, 0], [1, 1], [1, 1], [0, 0]]), 2, 2.0
    )
    weights = m.add("BinaryMeanScalingQuantizer", normal(2, 2, 2, 4))
    x = m.add("Conv2D", x, weights, strides=[1, 1, 1, 1], padding=b"SAME")
    x = m.add("FusedBatchNorm", x, *norm(4), is_training=False, epsilon=0.001)
    halves = m.add("Split", 3, m.add("SpaceToDepth", x, block_size=2), num_split=2)
    x = m.add("ConcatV2", f"{halves}:1", m.add("Relu", halves), 3)
    x = m.add("AvgPool", x, ksize=[1, 2, 2, 1], strides=[1, 2, 2, 1], padding=b"SAME")
    x = m.add("ResizeNearestNeighbor", m.add("DepthToSpace", x, block_size=2), [8, 8])
    x = m.add("StridedSlice", x, [0, 1], [0, 5], [1, 2], begin_mask=1, end_mask=1)
    x = m.add("Reshape", m.add("Mean", x, [2]), [1, -1])
    m.add("Softmax", m.add("BiasAdd", m.add("MatMul", x, normal(8, 3)), normal(3)))
    return m


def larq():
    m = Lite((1, 4, 4, 2), "int8", (0.1, 3))
    x = m.add("DEQUANTIZE", m.x)
    x = m.add(
        "CONV_2D", x, normal(3, 2, 2, 2), normal(3), options="Conv2DOptions", StrideH=1, StrideW=1
    )
    words = np.arange(12, dtype=np.int32).reshape(3, 2, 2, 1) % 8
    bits = m.add("LceQuantize", x, dtype="int32")
    thresholds = (None, None, [5, 6, 7])
    bits = m.add("LceBconv2d", bits, words, *thresholds, dtype="int32", channels_in=3, **BCONV)
    window = {"filter_height": 2, "filter_width": 2, "stride_height": 1, "stride_width": 1}
    bits = m.add("LceBMaxPool2d", bits, dtype="int32", padding=0, **window)
    y = m.add("LceBconv2d", bits, words, normal(3), normal(3), None, channels_in=3, **BCONV)
    x = m.add("ADD", x, y, options="AddOptions", FusedActivationFunction=1)
    x = m.add("PAD", x, [[0, 0], [1, 0], [0, 1], [0, 1]])
    x = m.add("RESHAPE", m.add("MEAN", x, [1]), [1, -1])
    x = m.add("FULLY_CONNECTED", x, normal(3, 20), None)
    x = m.add("SOFTMAX", x, options="SoftmaxOptions", Beta=1.0)
    m.add("QUANTIZE", x, dtype="int8", grid=(1 / 256, -128))
    return m


SEEDS = {"qonnx": qonnx, "onnx_runtime": onnx_runtime, "blueoil": blueoil, "larq": larq}
