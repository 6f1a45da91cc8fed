"""The arguments that several subcommands share."""

from __future__ import annotations

import argparse
import math
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import host
from host import inputs
from host.cli import terminal
from hw import isa
from hw.config import SHIPPED

if TYPE_CHECKING:
    from host.api.model import LoadedModel


def at_least(least: int, most: int = (1 << 32) - 1) -> Callable[[str], int]:
    """The `type` of an argument that is a whole number."""

    def parse(text: str) -> int:
        if not text.isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of {least} or more")
        if int(text) > most:
            raise argparse.ArgumentTypeError(f"{text} is over the limit of {most:,}")
        return int(text)

    return parse


def _numbers(text: str) -> float | tuple[float, ...]:
    try:
        values = tuple(float(part) for part in text.split(","))
    except ValueError:
        values = (math.nan,)
    if not all(map(math.isfinite, values)):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number, or numbers with commas")
    return values[0] if len(values) == 1 else values


def add_model(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", type=Path, help="a .onnx, .onnx.gz, .pb, .tflite or .xnr file"
    )
    pixels = parser.add_argument_group(
        "pixels",
        "The model's input is (pixel - mean) / std. Each is one number, or one per channel with"
        " commas. A .xnr file has its own.",
    )
    pixels.add_argument("--mean", type=_numbers, help="default: 0")
    pixels.add_argument("--std", type=_numbers, help="default: 255")


def add_device(parser: argparse.ArgumentParser, default: str = "sim") -> None:
    parser.add_argument(
        "--device",
        choices=("sim", "numpy", "board"),
        default=default,
        help=f"the simulated RTL, its fast NumPy model, or the DE10-Nano (default: {default})",
    )


def add_inputs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "inputs",
        metavar="INPUT",
        type=Path,
        nargs="+",
        help="a picture, a folder of pictures, or a .npy file with the samples on its first axis",
    )


def add_batch(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument(
        "--samples",
        metavar="N",
        type=at_least(1, 100_000),
        help=f"samples in the run (default: {default})",
    )


def bandwidth(text: str) -> int:
    """The `type` of DDR's speed in MB/s. The bus itself carries no more than a beat a cycle."""
    return at_least(100, isa.BEAT_BYTES * SHIPPED.clock_mhz)(text)


def add_report(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--report", metavar="R.json", type=Path, help="write the report as JSON")


def add_save_replay(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--save-replay",
        metavar="FILE",
        type=Path,
        help="if the device goes wrong, save the run for `xnorite replay`",
    )


def load_model(args: argparse.Namespace) -> LoadedModel:
    """Loads MODEL and prints the mean and deviation, since wrong ones give wrong classes."""
    model = host.load(args.model, mean=args.mean, std=args.std)
    shape = "x".join(map(str, model.input_shape))
    terminal.say(
        f"{args.model.name}: input {shape}, mean {_commas(model.mean)}, std {_commas(model.std)}"
    )
    return model


def open_samples(args: argparse.Namespace, model: LoadedModel) -> inputs.Samples:
    samples = inputs.open_samples(args.inputs, model, terminal.notice)
    if others := samples.not_pixels():
        terminal.say(
            f"{others[0].name} is not uint8, so it is the model's own input, with no mean or std."
        )
    return samples


def _commas(values: Any) -> str:
    return ",".join(f"{value:.10g}" for value in np.ravel(values))
