"""Reads Fashion-MNIST, as Debian's `dataset-fashion-mnist` package installs it."""

from __future__ import annotations

import gzip
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FOLDER = Path("/usr/share/datasets/fashion-mnist")
SIDE = 28


def read(part: str, folder: Path = FOLDER) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """The pictures [N][28][28] and the classes [N] of `train` or `t10k`."""

    def payload(name: str, header_bytes: int) -> NDArray[np.uint8]:
        path = folder / f"{part}-{name}-ubyte.gz"
        if not path.is_file():
            raise SystemExit(f"{path} is missing: apt-get install dataset-fashion-mnist")
        return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8)[header_bytes:].copy()

    return payload("images-idx3", 16).reshape(-1, SIDE, SIDE), payload("labels-idx1", 8)
