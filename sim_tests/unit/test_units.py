"""The core's arithmetic and addressing units, each alone against its definition in `hw.isa`."""

import itertools

import numpy as np
import pytest

from hw import isa
from hw.config import TINY
from hw.core import array, layouts
from hw.core.picture import PicturePacker
from hw.core.pixels import PixelCounter
from hw.core.threshold_search import ThresholdSearch
from hw.core.vector import Vector
from sim_tests.unit.bench import receive, sender, simulate, word


def qword(codes):
    return word(codes & 1, 1) | word(codes >> 1, 1) << isa.QWORD_LANES


def beats(values):
    return [word(lanes, 32) for lanes in np.reshape(values, (-1, isa.VECTOR_LANES))]


def table_writes(target, values):
    return [{"target": target, "address": i, "data": beat} for i, beat in enumerate(beats(values))]


def test_the_array_multiplies_and_joins_steps():
    dut, rng, lanes = array.Array(TINY), np.random.default_rng(0), TINY.num_pe
    carries = [isa.Carry.CLEAR, isa.Carry.KEEP, isa.Carry.DOUBLE, isa.Carry.QUADRUPLE]
    codes = rng.integers(0, 4, (len(carries), TINY.rows, 2, lanes))
    weights = rng.choice([-1, 1], (len(carries), TINY.num_pe, 2, lanes))
    expected = 0
    for factor, x, w in zip((0, 1, 2, 4), codes, weights):
        excess = [sum(isa.PAIR_EXCESS[pair] for pair in zip(*pe)) for pe in w]
        expected = factor * expected + np.einsum("rtl,ptl->rp", x, w) + excess

    async def feed_weights(ctx):
        await ctx.tick().repeat(array.WEIGHT_LAG)
        for w in weights:
            qwords = [qword((a < 0) + 2 * (a != b)) for a, b in w]
            for index, beat in enumerate(dut.weights.beats):
                ctx.set(beat, word(qwords[2 * index :][:2], layouts.QWORD))
            await ctx.tick()

    async def bench(ctx):
        for carry, x in zip(carries, codes):
            ctx.set(dut.inputs.control, {"step": 1, "carry": carry, "last": carry is carries[-1]})
            for port, taps in zip(dut.inputs.codes, x):
                ctx.set(port, list(map(qword, taps)))
            await ctx.tick()
        ctx.set(dut.inputs.control, {})
        await ctx.tick().repeat(array.latency(TINY) - array.DONE_LEAD - 1)
        assert ctx.get(dut.outputs.done.valid)
        await ctx.tick().repeat(array.DONE_LEAD)
        assert [[ctx.get(total) for total in row] for row in dut.outputs.sums] == expected.tolist()

    simulate(dut, bench, feed_weights)


def test_pixels_come_in_pooling_windows_and_fill_groups_across_lines():
    dut, line = PixelCounter(TINY), 10
    command = isa.Conv(
        **{"origin": 100, "left": 5, "top": 7, "last_block": 1},
        **{"last_pool_x": 2, "stride_x": 1, "jump_pool_x": 1},
        **{"last_y": 2, "output_stride_y": 2, "jump_y": 2 * line - 2},
    )
    block = [(100 + line * y + x, 5 + x, 7 + y, x == 2) for y in (0, 2, 4) for x in range(3)]

    async def bench(ctx):
        ctx.set(dut.command, vars(command))
        ctx.set(dut.start, 1)
        await ctx.tick()
        ctx.set(dut.start, 0)
        groups = await receive(ctx, dut.groups, 10)
        found = [
            (pixel.address, pixel.x, pixel.y, bool(group.ends_window >> row & 1))
            for group in groups
            for row, pixel in enumerate(group.pixels)
            if group.valid >> row & 1
        ]
        assert found == block * 2
        assert [group.ends_block for group in groups] == [0, 0, 0, 0, 1] * 2
        assert [group.ends_command for group in groups] == [0] * 9 + [1]

    simulate(dut, bench)


def test_the_packer_puts_eight_pixels_in_the_lanes():
    dut, pixels = PicturePacker(), np.random.default_rng(0).integers(0, 256, (12, 4))
    parcels = [
        {"write": {"address": 16 * i, "data": word(beat, 8)}, "ends_command": i == 2}
        for i, beat in enumerate(pixels.reshape(3, 16))
    ]
    newest_first = np.vstack([pixels[::-1], np.zeros((8, 4), int)])

    async def bench(ctx):
        found = await receive(ctx, dut.o, 2 * len(pixels))
        for (pixel, half), parcel in zip(itertools.product(range(12), range(2)), found):
            lanes = newest_first[11 - pixel :][:8].ravel()
            digits = [qword(lanes >> 2 * digit & 3) for digit in (2 * half, 2 * half + 1)]
            assert parcel.write.data == word(digits, layouts.QWORD)
            assert parcel.write.address == 4 * pixel + 2 * half
        assert [parcel.ends_command for parcel in found] == [0] * 23 + [1]

    simulate(dut, bench, sender(dut.i, parcels))


@pytest.mark.parametrize(("maximum", "relu"), [(0, 0), (0, 1), (1, 0)])
def test_the_vector_unit(maximum, relu):
    dut, rng, items, shifts = Vector(), np.random.default_rng(0), 3, np.array([[25], [31], [31]])
    values = rng.integers(-(1 << 31), 1 << 31, (items, 3, 32))
    multipliers, bias = rng.integers(-(1 << 23), 1 << 23, (2, 32)), rng.integers(-999, 999, 32)
    values[0, 0, 0], multipliers[0, 0] = -(1 << 31), -(1 << 23)
    terms = values * multipliers[[0, 1, 1]] >> shifts
    expected = np.maximum(terms.max(axis=1), bias) if maximum else terms.sum(axis=1) + bias
    expected = np.maximum(expected, 0) if relu else expected
    command = isa.Store(last_item=items - 1, last_term=2, from_array=1, maximum=maximum, relu=relu)
    command.first_shift, command.other_shift = 25, 31
    tables = table_writes(isa.Target.MULTIPLIERS, multipliers)
    tables += table_writes(isa.Target.BIASES, bias)

    async def bench(ctx):
        await sender(dut.tables, tables)(ctx)
        ctx.set(dut.job.command, vars(command))
        ctx.set(dut.job.start, 1)
        await ctx.tick()
        ctx.set(dut.job.start, 0)
        assert await receive(ctx, dut.job.items, items * isa.WIDE_BEATS) == beats(expected)

    sources = sender(dut.job.sums, beats(values[:, 0])), sender(dut.operands, beats(values[:, 1:]))
    simulate(dut, bench, *sources)


@pytest.mark.parametrize("digits", [1, 2, 3])
def test_the_search_counts_the_thresholds_that_an_item_reaches(digits):
    dut, rng = ThresholdSearch(), np.random.default_rng(digits)
    table = np.sort(rng.integers(-20, 20, (4**digits, 32)), axis=0)
    items = rng.integers(-22, 22, (3, 32))
    codes = (items[:, None] >= table[1:]).sum(axis=1)

    async def feed(ctx):
        ctx.set(dut.job.command, {"last_digit": digits - 1})
        ctx.set(dut.job.room, 1)
        await sender(dut.tables, table_writes(isa.Target.THRESHOLDS, table), 0)(ctx)
        await sender(dut.job.items, beats(items))(ctx)

    async def bench(ctx):
        expected = [qword(item >> 2 * digit & 3) for item in codes for digit in range(digits)]
        assert await receive(ctx, dut.job.qwords, len(expected)) == expected

    simulate(dut, bench, feed)
