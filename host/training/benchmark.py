"""The figures that `xnorite bench` shows for training and for Winograd. Private to the package."""

from __future__ import annotations

import timeit
from typing import TYPE_CHECKING

import numpy as np

from host import training
from host.numerics import im2col, winograd

if TYPE_CHECKING:
    from host.api.device import Device

BACKWARD_TARGET_CYCLES = 85_000
WINOGRAD_TARGET_SPEEDUP = 1.5


def backward_cycles(device: Device) -> int:
    """Cycles for dx and dw at 8 bits: one 32x32 sample through a padded 64 to 64, 3x3 layer."""
    rng = np.random.default_rng(0)
    x = rng.integers(0, 4, (1, 32, 32, 64), np.int8)
    w = rng.integers(0, 2, (64, 3, 3, 64), np.int8) * 2 - 1
    dy = rng.integers(-128, 128, (1, 32, 32, 64), np.int8)
    before = device.cycles
    training.conv2d_backward(x, w, dy, padding=1, device=device)
    return device.cycles - before


def winograd_seconds() -> dict[str, float]:
    """Seconds of `im2col` and of `winograd`, and the `speedup`: 32x32, 128 to 128, padded 3x3.

    Winograd has 6x6 tiles, and its time includes all three transforms. Each time is the best of
    ten turns of five calls, on one thread, so that it depends little on the machine's other work.
    """
    from threadpoolctl import threadpool_limits

    rng = np.random.default_rng(0)
    x = rng.standard_normal((1, 32, 32, 128), np.float32)
    w = rng.standard_normal((128, 3, 3, 128), np.float32)
    methods = (
        lambda: im2col.conv2d(x, w, padding=(1, 1, 1, 1)),
        lambda: winograd.conv2d(x, w, (6, 6), 1),
    )
    with threadpool_limits(1):
        turns = [[timeit.timeit(method, number=5) / 5 for method in methods] for _ in range(10)]
    slow, fast = map(min, zip(*turns))
    return {"im2col": slow, "winograd": fast, "speedup": slow / fast}
