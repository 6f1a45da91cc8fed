"""Trains the model of `xnorite demo`, a W1A2 network for Fashion-MNIST, and exports it as QONNX.

Only this script needs PyTorch:

    pip install torch brevitas qonnx onnxoptimizer
    python examples/train_demo.py host/demo/fashion_mnist.onnx.gz
"""

from __future__ import annotations

import argparse
import gzip
import time
from collections import OrderedDict
from pathlib import Path

import brevitas.nn as qnn
import fashion_mnist
import torch
from brevitas.export import export_qonnx
from brevitas.inject.enum import ScalingImplType
from brevitas.quant import (
    Int8WeightPerTensorFloat,
    SignedBinaryWeightPerTensorConst,
    Uint8ActPerTensorFloat,
)
from torch import nn

BATCH = 128


class Pixels(Uint8ActPerTensorFloat):
    """The grid of pixel / 255, so that the accelerator reads a picture's own bytes."""

    scaling_impl_type = ScalingImplType.CONST
    min_val = 0.0
    max_val = 1.0


class TwoBits(Pixels):
    bit_width = 2
    max_val = 2.25


def network() -> nn.Sequential:
    def block(n: int, inputs: int, outputs: int, kernel: int, stride: int, weights: type) -> dict:
        return {
            f"conv{n}": qnn.QuantConv2d(
                inputs, outputs, kernel, stride, kernel // 2, bias=False, weight_quant=weights
            ),
            f"norm{n}": nn.BatchNorm2d(outputs),
            f"relu{n}": qnn.QuantReLU(act_quant=TwoBits),
        }

    # The classifier sees the whole 7x7 map. An average would hide where things are, which is
    # what it has to relearn when the camera moves.
    layers = OrderedDict(
        pixels=qnn.QuantIdentity(act_quant=Pixels),
        **block(1, 1, 32, 5, 2, Int8WeightPerTensorFloat),
        **block(2, 32, 64, 3, 1, SignedBinaryWeightPerTensorConst),
        pool=nn.MaxPool2d(2),
        **block(3, 64, 64, 3, 1, SignedBinaryWeightPerTensorConst),
        flatten=nn.Flatten(),
        dropout=nn.Dropout(0.3),
        classifier=qnn.QuantLinear(7 * 7 * 64, 10, weight_quant=Int8WeightPerTensorFloat),
    )
    return nn.Sequential(layers)


def tensors(part: str) -> tuple[torch.Tensor, torch.Tensor]:
    pictures, classes = fashion_mnist.read(part)
    return torch.from_numpy(pictures)[:, None] / 255, torch.from_numpy(classes).long()


def train(model: nn.Module, epochs: int) -> None:
    x, classes = tensors("train")
    optimiser = torch.optim.Adam(model.parameters())
    steps = epochs * (len(x) // BATCH)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 4e-3, steps, pct_start=0.15)
    model.train()
    for epoch in range(epochs):
        losses = []
        for batch in torch.randperm(len(x)).split(BATCH)[: steps // epochs]:
            loss = nn.functional.cross_entropy(model(x[batch]), classes[batch])
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            losses.append(loss.item())
        mean = sum(losses) / len(losses)
        print(f"epoch {epoch + 1}: loss {mean:.3f}, {time.process_time():.0f} CPU s", flush=True)


@torch.no_grad()
def accuracy(model: nn.Module) -> float:
    x, classes = tensors("t10k")
    scores = torch.cat([model(batch) for batch in x.split(BATCH)])
    return (scores.argmax(1) == classes).float().mean().item()


@torch.no_grad()
def export(model: nn.Module, path: Path) -> None:
    # Weights that lie on their grid mean the same, and compress to a fraction of the size.
    for layer in model.modules():
        if isinstance(layer, (qnn.QuantConv2d, qnn.QuantLinear)):
            layer.weight.copy_(layer.quant_weight().value)
    example = torch.zeros(1, 1, fashion_mnist.SIDE, fashion_mnist.SIDE)
    proto = export_qonnx(
        model, example, input_names=["picture"], output_names=["scores"], dynamo=False
    )
    for node in proto.graph.node:
        node.doc_string = ""  # stack traces
        if node.op_type in ("Conv", "MaxPool", "Gemm"):
            node.name = node.name.split("/")[1]  # /conv1/Conv -> conv1
    path.write_bytes(gzip.compress(proto.SerializeToString(), mtime=0))


def main() -> None:
    parser = argparse.ArgumentParser(description="Train the model of `xnorite demo`.")
    parser.add_argument("output", type=Path, help="the .onnx.gz file to write")
    parser.add_argument("--epochs", type=int, default=20)
    args = parser.parse_args()

    torch.manual_seed(0)
    torch.set_num_threads(1)
    model = network().to(memory_format=torch.channels_last)
    train(model, args.epochs)
    model.to(memory_format=torch.contiguous_format).eval()
    export(model, args.output)
    print(f"{accuracy(model):.2%} of the test pictures are right")


if __name__ == "__main__":
    main()
