"""Pairs a kernel's cells into steps, and writes their tap table and their words of the ring."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.compiler.jobs import ArrayJob, ThresholdPool
from host.compiler.kernel import Kernel
from host.compiler.thresholds import distances
from host.target.layout import Form, ceil_div
from hw import isa
from hw.config import Config
from hw.record import Record

NO_CELL = -1


@dataclass(frozen=True, eq=False)
class Chunk:
    """As many steps as one conv command can take."""

    pairs: NDArray[Any]
    """[pair][2]: cells, of which the second may be `NO_CELL`."""
    offsets: NDArray[Any]
    """The same shape: each cell's place in the window."""


def pair_count(offsets: NDArray[Any]) -> int:
    odd = int(np.count_nonzero(offsets & 1))
    return max(odd, len(offsets) - odd)


def pair_limit(kernel: Kernel, digits: int, ring_words: int, config: Config) -> int:
    """The most pairs in a chunk, given the ring, the tap table and the accumulators."""
    planes = len(kernel.exponents)
    largest = isa.PAIR_MAX * config.num_pe * _weight(kernel.exponents) * _digit_weight(digits)
    by_sum = ((1 << isa.ACCUMULATOR_BITS) - 1) // largest
    by_taps = config.tap_words // 2 // (planes * digits)
    return max(1, min((ring_words - 1) // planes, by_taps, by_sum))


def chunks(cells: NDArray[Any], offsets: NDArray[Any], limit: int) -> list[Chunk]:
    """An even offset goes with an odd one, since the feature buffer has a bank for each."""
    sides = sorted((np.flatnonzero(offsets & 1 == parity) for parity in (0, 1)), key=len)[::-1]
    pairs = np.full((len(sides[0]), 2), NO_CELL, np.int64)
    places = np.repeat(offsets[sides[0], None] + 1, 2, axis=1)
    for column, side in enumerate(sides):
        pairs[: len(side), column], places[: len(side), column] = cells[side], offsets[side]
    parts = ceil_div(len(pairs), limit)
    return [Chunk(*part) for part in zip(*(np.array_split(a, parts) for a in (pairs, places)))]


def tap_table(job: ArrayJob, kernel: Kernel, chunk: Chunk) -> bytes:
    """Horner's rule: the products of digits and planes, from the heaviest down."""
    terms = sorted(
        (
            (2 * digit + exponent, digit, plane)
            for digit in range(job.sources[0].digits)
            for plane, exponent in enumerate(kernel.exponents)
        ),
        reverse=True,
    )
    count = len(chunk.pairs)
    exponent, digit, plane = np.repeat(np.array(terms, np.int64), count, axis=0).T
    pair = np.tile(np.arange(count), len(terms))
    carry = isa.Carry.KEEP - np.diff(exponent, prepend=exponent[0])
    carry[0] = isa.Carry.CLEAR

    padded = any(job.conv.padding) and job.sources[0].form is not Form.PICTURE
    pad = job.conv.pad_value
    codes = [0 if pad is None else pad - job.sources[source].offset for source, _ in kernel.planes]
    taps = {}
    for side, cell, offset in zip("ab", chunk.pairs[pair].T, chunk.offsets[pair].T):
        taps[side] = {
            "offset": offset + digit,
            "dx": kernel.x[cell] * padded,
            "dy": kernel.y[cell] * padded,
            "pad": np.array(codes, np.int64)[kernel.plane[cell]] >> 2 * digit,
            "lanes": np.where(cell == NO_CELL, 0, kernel.lanes[cell]),
        }
    fields = {side: _words(_bits(isa.Tap, tap)) for side, tap in taps.items()}
    steps = _bits(isa.Step, {**fields, "word": 1 + plane * count + pair, "carry": carry})
    return _bytes(np.pad(steps, ((0, 0), (0, 8 * isa.BEAT_BYTES - steps.shape[1]))))


def ring_words(
    job: ArrayJob, kernel: Kernel, chunks: list[Chunk], block: int, num_pe: int
) -> list[bytes]:
    """For each chunk, a block's `isa.Channel` word and its weights."""
    first = (block - kernel.blocks.start) * num_pe
    outputs = slice(first, first + num_pe)
    excess, weights = np.zeros(num_pe, np.int64), []
    for chunk in chunks:
        planes = []
        for exponent, minus in zip(kernel.exponents, kernel.signs(outputs, chunk.pairs)):
            a, b = minus[:, :, 0], minus[:, :, 1]
            for (wa, wb), amount in isa.PAIR_EXCESS.items():
                alike = (a == (wa < 0)) & (b == (wb < 0))
                excess += alike.sum(axis=(1, 2), dtype=np.int64) * (amount << exponent)
            word = np.zeros((len(chunk.pairs), num_pe, 2, isa.QWORD_LANES), np.bool_)
            word[..., :num_pe] = np.stack([a, a != b]).transpose(2, 1, 0, 3)
            planes.append(_bytes(word))
        weights.append(b"".join(planes))
    bias = kernel.constant[outputs] - excess * _digit_weight(job.sources[0].digits)
    channels = _channel_word(job, kernel, bias, block * num_pe)
    return [channels + part for part in weights]


def _channel_word(job: ArrayJob, kernel: Kernel, bias: NDArray[Any], first: int) -> bytes:
    fields = {name: np.zeros_like(bias) for name in isa.Channel.widths()}
    if isinstance(levels := job.finish, ThresholdPool):
        rows = slice(first, first + len(bias))
        found = distances(
            levels.table[rows], levels.negate[rows], job.conv.bounds, 1 + kernel.doubled
        )
        assert found is not None, "the job was made only because they fit"
        centre, below, above = found
        for name, values in zip(fields, (-centre, below, above, levels.flip[rows])):
            fields[name][: len(values)] = values
    fields["bias"] += bias
    return _bytes(_bits(isa.Channel, fields))


def _weight(exponents: tuple[int, ...]) -> int:
    return sum(1 << exponent for exponent in exponents)


def _digit_weight(digits: int) -> int:
    return _weight(tuple(range(0, 2 * digits, 2)))


def _bits(record: type[Record], fields: dict[str, NDArray[Any]]) -> NDArray[Any]:
    """[item][bit] of many records. Each field is taken modulo its range."""
    columns = [
        fields[name][:, None] >> np.arange(width, dtype=np.int64) & 1
        for name, width in record.widths().items()
    ]
    return np.concatenate(columns, axis=1)


def _words(bits: NDArray[Any]) -> NDArray[Any]:
    return (bits << np.arange(bits.shape[1], dtype=np.int64)).sum(axis=1)


def _bytes(bits: NDArray[Any]) -> bytes:
    return np.packbits(bits.astype(np.bool_, copy=False), bitorder="little").tobytes()
