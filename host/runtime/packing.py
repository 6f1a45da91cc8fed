"""Between NHWC integers and the layouts in DDR, with no loop over pixels."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.target.layout import Form, TensorLayout, ceil_div
from hw import isa

_LANES = isa.QWORD_LANES


def pack(x: NDArray[Any], layout: TensorLayout, num_pe: int) -> NDArray[np.uint8]:
    if layout.form is Form.WIDE:
        return to_blocks(x, num_pe, "<i4").view(np.uint8).ravel()
    codes = x.astype(np.uint8) - np.uint8(layout.offset % 256)
    if layout.form is Form.CODES:
        return to_planes(to_blocks(codes, num_pe, np.uint8), 2 * layout.digits).ravel()
    samples, height, width, channels = x.shape
    top, _, left, _ = layout.margins
    picture = np.zeros((samples, layout.height, layout.width, isa.PICTURE_PIXEL_BYTES), np.uint8)
    if any(layout.margins):
        picture[..., :channels] = layout.margin_value - layout.offset
    for channel in range(channels):
        picture[:, top : top + height, left : left + width, channel] = codes[..., channel]
    return picture.ravel()


def unpack(
    data: NDArray[np.uint8], layout: TensorLayout, samples: int, num_pe: int
) -> NDArray[np.int32]:
    """`data` may run on past the tensor's end. The result shares no memory with it."""
    shape = (layout.blocks(num_pe), samples, *layout.shape[:2])
    data = data[: samples * layout.sample_qwords(num_pe) * isa.QWORD_BYTES]
    if layout.form is Form.WIDE:
        blocks = data.view("<i4").reshape(*shape, _LANES)
    else:
        blocks = from_planes(data.reshape(*shape, 2 * layout.digits, _LANES // 8))
    return np.add(from_blocks(blocks, num_pe, layout.shape[2]), layout.offset, dtype=np.int32)


def to_blocks(x: NDArray[Any], channels: int, dtype: Any) -> NDArray[Any]:
    """[..., C] to [block][...][32], with so many channels in a block and 0 in the other lanes."""
    blocks = np.zeros((ceil_div(x.shape[-1], channels), *x.shape[:-1], _LANES), dtype)
    for index, block in enumerate(blocks):
        part = x[..., index * channels : (index + 1) * channels]
        block[..., : part.shape[-1]] = part
    return blocks


def from_blocks(blocks: NDArray[Any], channels: int, total: int) -> NDArray[Any]:
    last = blocks.ndim - 1
    joined = blocks[..., :channels].transpose(*range(1, last), 0, last)
    return joined.reshape(*joined.shape[:-2], -1)[..., :total]


def to_planes(codes: NDArray[np.uint8], bits: int) -> NDArray[np.uint8]:
    """[..., 32] to [...][bit][4 bytes]."""
    planes = [np.packbits(codes.ravel() & np.uint8(1 << b), bitorder="little") for b in range(bits)]
    words = np.stack([plane.view("<u4") for plane in planes], axis=-1)
    return words.view(np.uint8).reshape(*codes.shape[:-1], bits, _LANES // 8)


def from_planes(planes: NDArray[np.uint8]) -> NDArray[np.uint8]:
    codes = np.zeros((*planes.shape[:-2], _LANES), np.uint8)
    for bit in range(planes.shape[-2]):
        plane = np.unpackbits(planes[..., bit, :].ravel(), bitorder="little")
        codes |= plane.reshape(codes.shape) << np.uint8(bit)
    return codes
