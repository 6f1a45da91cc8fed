"""What stream.c does, in Python."""

import contextlib
import itertools
import os
import sys
from pathlib import Path

import numpy as np

import host
from host.runtime import board_checks

_MOST_FILES = 16


def main(root: str, model: str, frames: str, *shape: str) -> None:
    board_checks.ROOT = Path(root)
    frame = np.fromfile("frame", np.uint8).reshape([int(side) for side in shape])
    with host.open_device("board") as device:
        for other in range(sys.stderr.fileno() + 1, _MOST_FILES):
            with contextlib.suppress(OSError):
                os.lseek(other, 0, os.SEEK_END)
        output = np.empty(0)
        for result in device.stream(host.load(model), itertools.repeat(frame, int(frames))):
            output = result.output
    output.tofile("output")


if __name__ == "__main__":
    main(*sys.argv[1:])
