"""Holds a model, on a device, to an executor that shares no code with ours."""

import numpy as np
import onnxruntime
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx

import host


def by_onnx_runtime(proto, x):
    """One sample at a time, and with the operators that the file names."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(proto.SerializeToString(), options)
    name = session.get_inputs()[0].name
    return np.concatenate([session.run(None, {name: sample[None]})[0] for sample in x])


def by_qonnx(model: ModelWrapper, x):
    source, result = model.graph.input[0].name, model.graph.output[0].name
    return np.concatenate([execute_onnx(model, {source: sample[None]})[result] for sample in x])


def on_numpy(proto, x, folder, **scaling):
    path = folder / "model.onnx"
    path.write_bytes(proto.SerializeToString())
    with host.open_device("numpy") as device:
        return device.run(host.load(path, **scaling), x)


def host_macs(result):
    return sum(row["macs"] for row in result.report["layers"] if row["where"] == "host")


def assert_close(y, expected):
    np.testing.assert_allclose(y, expected, rtol=0, atol=2e-5 * np.abs(expected).max(), strict=True)
