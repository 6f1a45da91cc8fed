"""Blueoil's quantisers. Each is a library function, whose body tells how it treats ties."""

from __future__ import annotations

import numpy as np

from host.importers import elementwise
from host.importers.blueoil.attributes import Attributes
from host.importers.builder import Builder
from host.importers.elementwise import chain, clip, rounded
from host.importers.problems import require
from host.importers.source import Handler
from host.importers.variable import Value, constant, scalar
from host.ir import graph as g


def _calls(a: Attributes, operator: str) -> bool:
    require(a.body is not None, "its function is not in the file, which may be cut short")
    return operator in (a.body or ())


def _mean_scaling(per_channel: bool) -> Handler:
    def handler(b: Builder, a: Attributes, weights: Value) -> Value:
        kernel = constant(weights, "input")
        signs = elementwise.apply(b, g.Sign, kernel, at_zero=0 if _calls(a, "Sign") else 1)
        require(kernel.size, "its input is empty")
        axes = tuple(range(kernel.ndim - 1)) if per_channel else None
        return chain(
            b, signs, ("mul", np.asarray(np.abs(kernel).mean(axes, np.float64), np.float32))
        )

    return handler


def _linear_mid_tread_half(b: Builder, a: Attributes, x: Value, bits: Value, top: Value) -> Value:
    width, largest = scalar(bits, "bit width"), scalar(top, "range")
    require(1 <= width <= 32 and 0 < largest < np.inf, f"it has {width} bits for 0..{largest}")
    steps = 2**width - 1
    x = chain(b, clip(b, x, 0, largest), ("div", largest), ("mul", steps))
    if _calls(a, "Round"):
        x = rounded(b, x, "half_even")
    else:
        x = rounded(b, chain(b, x, ("add", 0.5)), "floor")
    return chain(b, x, ("div", steps), ("mul", largest))


HANDLERS: dict[str, Handler] = {
    "QTZ_binary_mean_scaling": _mean_scaling(per_channel=False),
    "BinaryMeanScalingQuantizer": _mean_scaling(per_channel=False),
    "QTZ_binary_channel_wise_mean_scaling": _mean_scaling(per_channel=True),
    "BinaryChannelWiseMeanScalingQuantizer": _mean_scaling(per_channel=True),
    "QTZ_linear_mid_tread_half": _linear_mid_tread_half,
    "LinearMidTreadHalfQuantizer": _linear_mid_tread_half,
}
