"""A convolution's forward and backward passes, in float32 on the host or on a device's array.

Maps are NHWC and kernels OHWI. `stride` is a number or (height, width), and `padding` a number or
(top, bottom, left, right). `table[i][o]` says whether input channel i feeds output channel o.

On a device, `x` holds whole numbers of up to 8 bits, signed or not, and `w` whole numbers within
-255..255. The array is at its fastest with 2-bit inputs and ±1 weights.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from host.errors import XnoriteError
from host.numerics import geometry
from host.training import _passes
from host.training._products import Array, products_on

if TYPE_CHECKING:
    from host.api.device import Device

__all__ = ["conv2d_backward", "conv2d_forward"]


def conv2d_forward(
    x: Any,
    w: Any,
    bias: Any = None,
    stride: Any = 1,
    padding: Any = 0,
    table: Any = None,
    device: Device | None = None,
) -> Array:
    """`y`, in float32. On a device it is exact, in int64, unless `bias` is float-typed."""
    x, w = geometry.operands(x, w)
    stride, padding = geometry.pair("stride", stride), geometry.sides(padding)
    geometry.output_size(x.shape[1:3], w.shape[1:3], stride, padding=padding)
    if bias is not None:
        bias = _shaped("bias", bias, "O", (len(w),))
    products = products_on(device)
    w = products.weights(np.where(_connected(table, w), w, 0))
    y = products.conv2d(products.inputs(x), w, stride, padding)
    if bias is None:
        return y
    return (y + bias).astype(np.float32) if bias.dtype.kind == "f" else y + bias.astype(y.dtype)


def conv2d_backward(
    x: Any,
    w: Any,
    dy: Any,
    stride: Any = 1,
    padding: Any = 0,
    table: Any = None,
    need_dx: bool = True,
    device: Device | None = None,
) -> tuple[Array | None, Array, Array]:
    """`dx` (None unless `need_dx`), `dw` and `db`, in float32. The last two sum over the batch.

    On a device, an integer-typed `dy` within -128..127 gives exact results, in int64. A
    float-typed one is first rounded to multiples of max|dy| / 127.
    """
    x, w = geometry.operands(x, w)
    stride, padding = geometry.pair("stride", stride), geometry.sides(padding)
    size = geometry.output_size(x.shape[1:3], w.shape[1:3], stride, padding=padding)
    dy = _shaped("dy", dy, "NHWC", (len(x), *size, len(w)))
    connected = _connected(table, w)
    products = products_on(device)
    x = products.inputs(x)
    w = products.weights(np.where(connected, w, 0))
    dy, scale = products.gradients(dy)

    def rescaled(sums: Array) -> Array:
        return sums if scale is None else (sums * scale).astype(np.float32)

    dw = _passes.weight_gradient(products, x, dy, w.shape[1:3], stride, padding)
    db = dy.sum(axis=(0, 1, 2), dtype=products.SUMS)
    dx = None
    if need_dx:
        dx = rescaled(_passes.input_gradient(products, w, dy, x.shape[1:3], stride, padding))
    return dx, rescaled(np.where(connected, dw, 0)), rescaled(db)


def _shaped(name: str, value: Any, axes: str, shape: tuple[int, ...]) -> Array:
    array = geometry.numbers(name, value, axes)
    if array.shape != shape:
        raise XnoriteError(f"{name} must have the shape {shape} ({axes}), not {array.shape}")
    return array


def _connected(table: Any, w: Array) -> NDArray[np.bool_]:
    """The table, as a mask that broadcasts against `w`."""
    if table is None:
        return np.array(True)
    table = _shaped("table", table, "IO", (w.shape[3], len(w)))
    if not np.isin(table, (0, 1)).all():
        raise XnoriteError("table must hold only 0 and 1")
    return table.T[:, None, None, :] != 0
