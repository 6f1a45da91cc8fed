"""QONNX models after qonnx's own transformations, and as older tools wrote them."""

import numpy as np
import pytest
from qonnx.core.datatype import DataType
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.transformation.bipolar_to_xnor import ConvertBipolarMatMulToXnorPopcount
from qonnx.transformation.channels_last import ConvertToChannelsLastAndClean
from qonnx.transformation.infer_datatypes import InferDataTypes
from qonnx.transformation.lower_convs_to_matmul import LowerConvsToMatMul
from qonnx.util.cleanup import cleanup_model

import host
from sim_tests.host.importers.files import Onnx, load, normal, output
from sim_tests.host.importers.outside import assert_close, by_qonnx, host_macs, on_numpy
from sim_tests.host.importers.seeds import norm


def cleaned(model):
    return cleanup_model(ModelWrapper(model.proto()))


def quant(m, x, scale):
    return m.Quant(x, scale, 0.0, 4.0, signed=1, narrow=0, rounding_mode="ROUND")


def conv(m, x, weights, pads=0, stride=1, dilation=1, group=1):
    size = list(weights.shape[2:])
    lists = {"strides": [stride] * len(size), "dilations": [dilation] * len(size)}
    return m.Conv(x, weights, kernel_shape=size, pads=[pads] * 2 * len(size), group=group, **lists)


@pytest.mark.parametrize("shape", [(3, 8, 6), (6, 5, 4), (3, 12)])
@pytest.mark.parametrize("input_too", [False, True])
def test_channels_last(shape, input_too, tmp_path):
    m, rank = Onnx((1, *shape), opset=13), len(shape) - 1
    x = conv(m, quant(m, "x", 0.3), np.sign(normal(4, shape[0], *[3] * rank)), pads=1)
    x = quant(m, m.BatchNormalization(x, *norm(4)), 0.7)
    x = m.MaxPool(x, kernel_shape=[2] * rank, strides=[2] * rank, pads=[0] * 2 * rank)
    conv(m, x, np.sign(normal(2, 2, *[2] * rank)), group=2)
    model = cleaned(m).transform(ConvertToChannelsLastAndClean(input_too))
    assert any(node.domain.endswith("channels_last") for node in model.graph.node)
    x = normal(2, *model.get_tensor_shape(model.graph.input[0].name)[1:])
    result = on_numpy(model.model, x, tmp_path)
    assert_close(result.output, by_qonnx(model, x))
    assert (result.report["launches"], host_macs(result)) == (1, 0)


@pytest.mark.parametrize(
    ("options", "bipolar"),
    [
        ({"pads": 1, "stride": 2}, False),
        ({"dilation": 2}, False),
        ({"group": 4}, False),
        ({}, True),
    ],
)
def test_a_lowered_convolution_is_a_convolution_again(options, bipolar, tmp_path):
    m, x = Onnx((1, 4, 7, 6), opset=13), normal(2, 4, 7, 6)
    if bipolar:
        levels = {"out_dtype": "BIPOLAR", "out_scale": 2.0, "out_bias": -1.0}
        codes = m.MultiThreshold("x", normal(4, 1), data_layout="NCHW", **levels)
    else:
        codes = m.MultiThreshold("x", np.sort(normal(4, 3)), data_layout="NCHW", out_dtype="UINT2")
    weights = np.sign(normal(4, 4 // options.get("group", 1), 3, 2))
    conv(m, codes, weights, **options)
    model = cleaned(m).transform(LowerConvsToMatMul())
    (product,) = model.get_nodes_by_op_type("MatMul")
    model.set_tensor_datatype(product.input[1], DataType["BIPOLAR" if bipolar else "TERNARY"])
    model = model.transform(InferDataTypes()).transform(ConvertBipolarMatMulToXnorPopcount())
    assert len(model.get_nodes_by_op_type("XnorPopcountMatMul")) == bipolar
    result = on_numpy(model.model, x, tmp_path)
    assert_close(result.output, by_qonnx(model, x))
    macs = [row["macs"] for row in result.report["layers"] if row["op"] == "conv"]
    assert macs == [weights.size * result.output[0, 0].size]


def test_patches_with_no_product_and_a_channels_last_pool(tmp_path):
    m, x = Onnx((1, 5, 6, 3), opset=13), normal(2, 5, 6, 3)
    pooled = m.MaxPoolNHWC("x", kernel_shape=[2, 2], strides=[1, 2], pads=[0] * 4)
    m.Im2Col(pooled, kernel_size=[2, 3], stride=[2, 1], input_shape="(1,4,3,3)")
    model = cleaned(m).transform(InferDataTypes())
    model.set_tensor_datatype(model.graph.node[0].output[0], DataType["INT8"])
    x = np.rint(x * 9)
    assert_close(on_numpy(model.model, x, tmp_path).output, by_qonnx(model, x))


@pytest.mark.parametrize("domain", ["", "finn", "onnx.brevitas", "finn.custom_op.general"])
def test_older_domains_and_default_attributes(domain, tmp_path):
    m, x = Onnx((1, 5)), np.array([[-9, -1.5, 0.4, 2.5, 9]], np.float32)
    m.MultiThreshold(m.Quant("x", 1.0, 0.0, 3.0, domain=domain), [[-3.5, 1, 3]], domain=domain)
    np.testing.assert_array_equal(output(load(m, tmp_path), x), [[0, 1, 1, 2, 3]])


@pytest.mark.parametrize(
    ("producer", "shape", "axis"),
    [
        (lambda m: m.Conv("x", np.eye(6, dtype=np.float32)[..., None]), (6, 6), 1),
        (lambda m: m.MatMul("x", np.eye(6, dtype=np.float32)), (6, 6), 2),
        (lambda m: m.Conv("x", np.eye(5, dtype=np.float32)[..., None]), (5, 6), 2),
        (lambda m: m.MatMul("x", np.eye(5, dtype=np.float32)), (6, 5), 1),
    ],
)
def test_the_axis_of_thresholds_with_no_layout(producer, shape, axis, tmp_path):
    m, x, table = Onnx((1, *shape)), normal(2, *shape), normal(6, 3)
    m.MultiThreshold(producer(m), table)
    expected = (x[..., None] >= (table[:, None] if axis == 1 else table)).sum(axis=-1)
    np.testing.assert_array_equal(output(load(m, tmp_path), x), expected)


@pytest.mark.parametrize("shape", [(5, 7, 3), (6, 6, 2), (5, 4, 4), (5, 3)])
@pytest.mark.parametrize(
    "start",
    [
        lambda m, by_channel: m.Mul("x", by_channel),
        lambda m, by_channel: m.Add("x", m.Relu("x")),
        lambda m, by_channel: m.Concat("x", m.Relu("x"), axis=-1),
    ],
)
def test_the_graph_tells_the_channel_axis(shape, start, tmp_path):
    m, ones = Onnx((1, *shape)), [1] * (len(shape) - 1)
    m.Conv(start(m, normal(shape[0], *ones)), normal(2, shape[0], *ones))
    graph = load(m, tmp_path)
    assert graph.shapes[graph.entries[0].output][2] == shape[0]
    pixels, mean = np.full((1, *shape), 9, np.uint8), np.arange(shape[0])
    with host.open_device("numpy") as device:
        y = device.run(host.load(tmp_path / "model.onnx", mean=mean, std=1), pixels).output
    assert_close(y, output(graph, pixels - mean.reshape(-1, *ones).astype(np.float32)))
