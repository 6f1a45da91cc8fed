"""A small model of large maps: six 32-channel layers at 1920x1080, an average and a dense layer."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

CHANNELS = 32
_LAYERS = 6
_CLASSES = 10
_DOMAIN = "qonnx.custom_op.general"


def write(path: Path, bits: int | None, size: tuple[int, int] = (1080, 1920)) -> Path:
    """Writes it as QONNX, with binary weights and activations of `bits`, or float ones."""
    import onnx
    from onnx import helper, numpy_helper

    random = np.random.default_rng(0)
    nodes, constants = [], []

    def constant(value: Any) -> str:
        name = f"constant{len(constants)}"
        constants.append(numpy_helper.from_array(np.asarray(value, np.float32), name))
        return name

    def node(op: str, *operands: Any, **attributes: Any) -> str:
        name = f"{op}{len(nodes)}"
        inputs = [x if isinstance(x, str) else constant(x) for x in operands]
        domain = _DOMAIN if "Quant" in op else ""
        nodes.append(helper.make_node(op, inputs, [name], name, domain=domain, **attributes))
        return name

    def weights(*shape: int) -> str:
        return node("BipolarQuant", random.normal(size=shape), np.prod(shape[1:]) ** -0.5)

    x = "x"
    for depth in [3] + [CHANNELS] * (_LAYERS - 1):
        x = node("Conv", x, weights(CHANNELS, depth, 3, 3), kernel_shape=[3, 3], pads=[1] * 4)
        gamma, variance = random.uniform(0.5, 1.5, (2, CHANNELS))
        beta, mean = random.normal(0, 0.2, (2, CHANNELS))
        x = node("BatchNormalization", x, gamma, beta, mean, variance)
        if bits is None:
            x = node("Relu", x)
        elif bits == 1:
            x = node("BipolarQuant", x, 1)
        else:
            x = node("Quant", x, 3 / 2**bits, 0, bits, signed=0, narrow=0, rounding_mode="ROUND")
    x = node("Flatten", node("GlobalAveragePool", x))
    y = node("Gemm", x, weights(_CLASSES, CHANNELS), transB=1)

    graph = helper.make_graph(
        nodes,
        "full_hd",
        inputs=[helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, (1, 3, *size))],
        outputs=[helper.make_tensor_value_info(y, onnx.TensorProto.FLOAT, (1, _CLASSES))],
        initializer=constants,
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid(_DOMAIN, 1)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), path)
    return path
