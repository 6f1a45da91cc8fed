"""Classifies raw frames from standard input, as ffmpeg or a webcam gives them.

    ffmpeg -loglevel error -i /dev/video0 -s 28x28 -pix_fmt gray -f rawvideo - |
        python classify_frames.py fashion_mnist.xnr 28x28x1 --device board

For colour, use `-pix_fmt rgb24` and 3 channels.
"""

from __future__ import annotations

import argparse
import math
import sys
from collections.abc import Iterator

import numpy as np

import xnorite


def frames(shape: list[int]) -> Iterator[np.ndarray]:
    size = math.prod(shape)
    while data := sys.stdin.buffer.read(size):
        if len(data) < size:
            raise xnorite.XnoriteError(f"the last frame has {len(data)} bytes, not {size}")
        yield np.frombuffer(data, np.uint8).reshape(shape)


def main() -> None:
    parser = argparse.ArgumentParser(description="Classifies raw frames from standard input.")
    parser.add_argument("model")
    parser.add_argument("shape", metavar="HEIGHTxWIDTHxCHANNELS", type=sizes)
    parser.add_argument("--device", default="sim")
    args = parser.parse_args()

    try:
        model = xnorite.load(args.model)
        with xnorite.open_device(args.device) as device:
            for number, result in enumerate(device.stream(model, frames(args.shape))):
                print(f"frame {number}: class {result.output.argmax()}", flush=True)
    except xnorite.XnoriteError as error:
        sys.exit(str(error))


def sizes(text: str) -> list[int]:
    return [int(size) for size in text.split("x")]


if __name__ == "__main__":
    main()
