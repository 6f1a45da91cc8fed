"""The backward passes, rewritten as forward products. The host and the array share this."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from host.numerics import im2col
from host.numerics.geometry import Pair, Sides
from host.training._products import Array, Products


def weight_gradient(
    products: Products, x: Array, dy: Array, kernel: tuple[int, ...], stride: Pair, padding: Sides
) -> Array:
    """A matrix product of `dy` and the patches, which sums over samples and pixels."""
    view = im2col.windows(x, kernel, stride, padding=padding)
    outputs, taps = dy.shape[3], view[0, 0, 0].size
    dw = np.zeros((outputs, taps), products.SUMS)
    for part in im2col.parts(view):
        dw += products.correlate(dy[part].reshape(-1, outputs), view[part].reshape(-1, taps))
    return dw.reshape(outputs, *view.shape[3:])


def input_gradient(
    products: Products, w: Array, dy: Array, size: tuple[int, ...], stride: Pair, padding: Sides
) -> Array:
    """Convolves `dy` with the kernel turned by 180°, its inputs and outputs swapped.

    At stride s, every s-th pixel is reached by every s-th tap. Taking each such phase on its own
    spares the s² - 1 of s² products that filling `dy` with zeros would waste.
    """
    dx = np.zeros((len(dy), *size, w.shape[3]), products.SUMS)
    phases = map(_phases, size, dy.shape[1:3], w.shape[1:3], stride, padding[::2])
    for down, across in itertools.product(*phases):
        turned = w[:, down.taps, across.taps][:, ::-1, ::-1].transpose(3, 1, 2, 0)
        dx[:, down.dx, across.dx] = products.conv2d(
            dy[:, down.dy, across.dy], turned, (1, 1), (*down.padding, *across.padding)
        )
    return dx


class _Phase(NamedTuple):
    """Along one axis: these `taps`, over this part of `dy` with `padding`, give this of `dx`."""

    taps: slice
    dy: slice
    padding: Pair
    dx: slice


def _phases(inputs: int, outputs: int, kernel: int, stride: int, before: int) -> Iterator[_Phase]:
    for phase in range(min(stride, kernel)):
        # Padded pixel phase + i * stride is read by outputs i - reach to i.
        reach = len(range(phase, kernel, stride)) - 1
        start = len(range(phase, before, stride))
        stop = min(len(range(phase, before + inputs, stride)), outputs + reach)
        if start < stop:
            first = phase + start * stride - before
            yield _Phase(
                taps=slice(phase, None, stride),
                dy=slice(max(0, start - reach), stop),
                padding=(max(0, reach - start), max(0, stop - outputs)),
                dx=slice(first, first + (stop - start) * stride, stride),
            )
