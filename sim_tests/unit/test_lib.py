"""The building blocks of `hw.lib`, and the records."""

import itertools
import random
from types import SimpleNamespace

import numpy as np
import pytest
from amaranth import Cat, Const, Module, Signal
from amaranth.hdl import Fragment

from hw import isa
from hw.lib import bitslice
from hw.lib.loops import Loops
from hw.lib.multiplier import Multiplier
from hw.lib.ram import Ram
from hw.lib.streams import Queue, SkidBuffer
from sim_tests.unit.bench import receive, sender, simulate, word


@pytest.mark.parametrize("pauses", [(0, 0.7), (0.7, 0), (0.3, 0.3)])
@pytest.mark.parametrize(
    "make", [lambda: Queue(8, 128), lambda: SkidBuffer(8)], ids=["queue", "skid"]
)
def test_a_stream_keeps_its_order(make, pauses):
    dut = make()

    async def bench(ctx):
        assert await receive(ctx, dut.o, 100, pauses[1]) == list(range(100))

    simulate(dut, bench, sender(dut.i, range(100), pauses[0]))


@pytest.mark.parametrize(
    "make", [lambda: Queue(8, 128), lambda: SkidBuffer(8)], ids=["queue", "skid"]
)
def test_a_stream_moves_a_payload_a_cycle(make):
    dut = make()
    simulate(dut, lambda ctx: receive(ctx, dut.o, 100, 0), sender(dut.i, range(100), 0), cycles=120)


def test_a_ram_answers_after_its_latency():
    dut = Ram(8, 16)

    async def bench(ctx):
        ctx.set(Cat(dut.write, dut.write_address, dut.write_data), word([1], 1) | 5 << 1 | 77 << 5)
        await ctx.tick()
        ctx.set(dut.address, 5)
        await ctx.tick().repeat(Ram.LATENCY - 1)
        assert ctx.get(dut.data) == 0
        await ctx.tick()
        assert ctx.get(dut.data) == 77

    simulate(dut, bench)


@pytest.mark.parametrize("turns", [(1, 1, 1), (3, 1, 2), (1, 4, 1), (2, 2, 4)])
def test_loops_tell_which_one_advances(turns):
    m = Module()
    loops = Loops(m, [Const(count - 1, 2) for count in turns])
    advancing = loops.choose([Const(depth) for depth in range(3)])
    counts = [turn[::-1] for turn in itertools.product(*map(range, turns[::-1]))]

    async def bench(ctx):
        ctx.set(loops.start, 1)
        await ctx.tick()
        ctx.set(Cat(loops.start, loops.advance), 0b10)
        for now, following in zip(counts, counts[1:]):
            assert not ctx.get(loops.last)
            assert ctx.get(advancing) == np.flatnonzero(np.greater(following, now))[0]
            await ctx.tick()
        assert ctx.get(loops.last)

    simulate(m, bench)


@pytest.mark.parametrize("size", [8, 32])
def test_transpose(size):
    matrix = np.random.default_rng(size).integers(0, 2, (size, size))
    m, running = Module(), Signal()
    m.d.sync += running.eq(1)
    planes = bitslice.transpose(m, [Const(word(row, 1), size) for row in matrix])

    async def bench(ctx):
        assert [ctx.get(plane) for plane in planes] == [word(column, 1) for column in matrix.T]

    simulate(m, bench)


@pytest.mark.parametrize("kind", [isa.Load, isa.Weights, isa.Conv, isa.Store])
def test_a_command_survives_packing_and_refuses_what_does_not_fit(kind):
    rng, widths = random.Random(0), kind.widths()
    command = kind(**{name: rng.getrandbits(width) for name, width in widths.items()})
    encoded = command.encode()
    assert kind.unpack(int.from_bytes(encoded, "little")) == command
    assert np.bitwise_xor.reduce(np.frombuffer(encoded, "<u2")) == isa.CHECKSUM
    assert sum(widths.values()) + isa.CHECKSUM_BITS <= 8 * len(encoded)
    for value in (-1, 1 << isa.COUNT_BITS):
        with pytest.raises(ValueError, match=f"after_loads={value} does not fit"):
            kind(after_loads=value).encode()


@pytest.mark.parametrize("platform", [None, SimpleNamespace(multiplier_bits=18)])
def test_a_multiplier_is_the_same_in_one_piece_or_in_four(platform):
    dut, rng = Multiplier(27), random.Random(0)
    edges = [-(1 << 26), -(1 << 13), -1, 0, (1 << 13) - 1, 1 << 13, (1 << 26) - 1]
    numbers = edges + [rng.randrange(-(1 << 26), 1 << 26) for _ in range(8)]
    pairs = [(a, b) for a in numbers for b in numbers]

    async def bench(ctx):
        products = []
        for a, b in pairs + [(0, 0)] * Multiplier.LATENCY:
            ctx.set(dut.a, a)
            ctx.set(dut.b, b)
            products.append((await ctx.tick().sample(dut.product))[-1])
        assert products[Multiplier.LATENCY :] == [a * b for a, b in pairs]

    simulate(Fragment.get(dut, platform), bench)
