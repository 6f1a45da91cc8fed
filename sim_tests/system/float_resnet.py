"""timm's float ResNet-18 as an ONNX file, and crops of scikit-image's photographs."""

import importlib.resources

import numpy as np
import onnx
from huggingface_hub import hf_hub_download
from onnx import TensorProto, helper, numpy_helper
from PIL import Image
from safetensors.numpy import load_file

MEAN, STD = (123.675, 116.28, 103.53), (58.395, 57.12, 57.375)
SIDE = 224
PHOTOGRAPHS = (
    *("astronaut.png", "chelsea.png", "coffee.png", "rocket.jpg", "motorcycle_left.png"),
    *("camera.png", "coins.png", "brick.png", "clock_motion.png", "grass.png", "retina.jpg"),
    "hubble_deep_field.jpg",
)


def crops(names, count, seed):
    """uint8 [count][3][224][224]"""
    rng, folder, pictures = np.random.default_rng(seed), importlib.resources.files("skimage"), []
    for index in range(count):
        with Image.open(folder / "data" / names[index % len(names)]) as photograph:
            side = int(min(photograph.size) * rng.uniform(0.5, 1))
            left, top = (int(rng.integers(length - side + 1)) for length in photograph.size)
            crop = photograph.convert("RGB").crop((left, top, left + side, top + side))
            pictures.append(np.asarray(crop.resize((SIDE, SIDE))))
    return np.stack(pictures).transpose(0, 3, 1, 2)


def write(path):
    """With each batch norm folded into its convolution, as PyTorch exports it."""
    state = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    nodes, constants = [], []

    def node(op, *inputs, **attributes):
        names = []
        for value in inputs:
            if not isinstance(value, str):
                constants.append(numpy_helper.from_array(np.float32(value), f"c{len(constants)}"))
            names.append(value if isinstance(value, str) else constants[-1].name)
        name = f"{op}_{len(nodes)}"
        nodes.append(helper.make_node(op, names, [name], name, **attributes))
        return name

    def conv(x, layer, norm, stride=1):
        gain = state[f"{norm}.weight"] / np.sqrt(state[f"{norm}.running_var"] + 1e-5)
        weights = state[f"{layer}.weight"] * gain[:, None, None, None]
        bias = state[f"{norm}.bias"] - state[f"{norm}.running_mean"] * gain
        pads = [weights.shape[2] // 2] * 4
        return node("Conv", x, weights, bias, pads=pads, strides=[stride] * 2)

    x = node("Relu", conv("x", "conv1", "bn1", stride=2))
    x = node("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    for block in (f"layer{stage}.{index}" for stage in range(1, 5) for index in range(2)):
        stride = 2 if f"{block}.downsample.0.weight" in state else 1
        body = node("Relu", conv(x, f"{block}.conv1", f"{block}.bn1", stride))
        body = conv(body, f"{block}.conv2", f"{block}.bn2")
        if stride == 2:
            x = conv(x, f"{block}.downsample.0", f"{block}.downsample.1", stride)
        x = node("Relu", node("Add", body, x))
    x = node("Flatten", node("GlobalAveragePool", x))
    y = node("Gemm", x, state["fc.weight"], state["fc.bias"], transB=1)

    inputs = [helper.make_tensor_value_info("x", TensorProto.FLOAT, [1, 3, SIDE, SIDE])]
    outputs = [helper.make_tensor_value_info(y, TensorProto.FLOAT, [1, 1000])]
    graph = helper.make_graph(nodes, "resnet18", inputs, outputs, constants)
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=8), path)
