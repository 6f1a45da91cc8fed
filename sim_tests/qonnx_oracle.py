"""Writes small QONNX models, and runs them in qonnx's own executor."""

import warnings

import numpy as np
import onnx
from onnx import helper, numpy_helper
from qonnx.core.modelwrapper import ModelWrapper
from qonnx.core.onnx_exec import execute_onnx
from qonnx.transformation.infer_shapes import InferShapes

DOMAIN = "qonnx.custom_op.general"
SAME = dict(kernel_shape=[3, 3], pads=[1] * 4)
_CUSTOM = {"Quant", "BipolarQuant", "MultiThreshold", "Trunc"}


class Sketch:
    """A model whose first input is `x`. Operands are tensor names, or constants."""

    def __init__(self, *shape):
        self.shape, self.nodes, self.constants = shape, [], []
        self.more_inputs = {}
        """The shape of each further input, by its name."""
        self.more_outputs = []
        """The tensors that are outputs too, after the last node's."""
        self.version = 2
        """Of the quantisers' domain."""

    def node(self, op, *operands, **attributes):
        name = f"{op}_{len(self.nodes)}"
        inputs = [x if isinstance(x, str) else self._constant(x) for x in operands]
        domain = DOMAIN if op in _CUSTOM else ""
        self.nodes.append(helper.make_node(op, inputs, [name], name, domain=domain, **attributes))
        return name

    def quant(self, x, scale, bits, signed=True, narrow=False, zero=0, mode="ROUND"):
        flags = dict(signed=int(signed), narrow=int(narrow), rounding_mode=mode)
        return self.node("Quant", x, scale, zero, bits, **flags)

    def bipolar(self, x, scale=1):
        return self.node("BipolarQuant", x, scale)

    def conv(self, x, weights, *bias, **attributes):
        return self.node("Conv", x, weights, *bias, **attributes)

    def binary_conv(self, x, *shape, **attributes):
        """With seeded weights of -1 and +1, in OIHW `shape`."""
        weights = np.random.default_rng([len(self.nodes), *shape]).normal(size=shape)
        return self.conv(x, self.bipolar(weights), **attributes)

    def batch_norm(self, x, gamma, beta, mean, variance, epsilon=1e-5):
        return self.node("BatchNormalization", x, gamma, beta, mean, variance, epsilon=epsilon)

    def save(self, path):
        """The last node gives the output."""
        onnx.save(self._wrapped().model, path)
        return path

    def execute(self, x, **more_inputs):
        """Every tensor by its name, and the first output as `y`."""
        inputs = {name: each.astype(np.float32) for name, each in {"x": x, **more_inputs}.items()}
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            values = execute_onnx(self._wrapped(), inputs, True)
        return {**values, "y": values[self.nodes[-1].name]}

    def _constant(self, value):
        # Lists are shapes and indices; everything else is float.
        array = np.asarray(value, np.int64 if isinstance(value, list) else np.float32)
        self.constants.append(numpy_helper.from_array(array, f"c{len(self.constants)}"))
        return self.constants[-1].name

    def _wrapped(self):
        def floats(name, shape=None):
            return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

        inputs = [floats(*each) for each in {"x": self.shape, **self.more_inputs}.items()]
        outputs = [floats(name) for name in (self.nodes[-1].name, *self.more_outputs)]
        graph = helper.make_graph(self.nodes, "sketch", inputs, outputs, self.constants)
        opsets = [helper.make_opsetid("", 13), helper.make_opsetid(DOMAIN, self.version)]
        model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
        return ModelWrapper(model).transform(InferShapes())
