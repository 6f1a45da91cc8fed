"""The AXI3 slave, between a restless master and a register file."""

import random

import pytest
from amaranth.sim import Simulator

from boards.de10_nano.lightweight import LightweightSlave

SPAN = 0x100
FIXED, INCR, WRAP = range(3)


def addresses(addr, len, size, burst, **_):
    """Of each beat, as the AXI specification words it."""
    step, beats = 1 << size, len + 1
    if burst == FIXED:
        return [addr] * beats
    if burst == INCR:
        return [addr, *(addr // step * step + n * step for n in range(1, beats))]
    low = addr // (step * beats) * step * beats
    return [low + (addr - low + n * step) % (step * beats) for n in range(beats)]


def random_burst(rng):
    burst, size = rng.choice([FIXED, INCR, WRAP]), rng.randrange(3)
    addr = rng.choice([0, 0, 0, SPAN - 32, 0x1000, 0x1F_F000]) + rng.randrange(128)
    length = rng.choice([1, 3, 7, 15]) if burst == WRAP else rng.randrange(16)
    addr = addr >> size << size if burst == WRAP else addr
    return {"id": rng.getrandbits(12), "addr": addr, "len": length, "size": size, "burst": burst}


class Bench:
    def __init__(self, seed):
        self.slave, self.rng = LightweightSlave(SPAN), random.Random(seed)
        self.reads, self.writes = [], []
        self.answers, self.write_answers = [], []

    async def send(self, ctx, channel, beats):
        pin = lambda name: getattr(self.slave.axi, channel + name)  # noqa: E731
        for beat in beats:
            for _ in range(self.rng.choice([0, 0, 1, 30])):
                await ctx.tick()
            for name, value in {**beat, "valid": 1}.items():
                ctx.set(pin(name), value)
            await ctx.tick().until(pin("ready"))
            for name in beat:
                ctx.set(pin(name), self.rng.getrandbits(len(pin(name))))
            ctx.set(pin("valid"), 0)

    async def receive(self, ctx, channel, names, count, into):
        pins = [getattr(self.slave.axi, channel + name) for name in ("valid", "ready", *names)]
        held = None
        while len(into) < count:
            ctx.set(pins[1], self.rng.getrandbits(1))
            _, _, valid, ready, *payload = await ctx.tick().sample(*pins)
            assert held is None or (valid and payload == held)
            held = payload if valid and not ready else None
            if valid and ready:
                into.append(tuple(payload))

    async def registers(self, ctx):
        """Reads give the word's address plus one, three cycles later, unless a reset comes."""
        port, pipeline = self.slave.registers, [0, 0]
        pins = (port.read, port.write, port.address, port.writedata, port.byteenable)
        async for _, _, offline, read, write, *access in ctx.tick().sample(
            self.slave.offline, *pins
        ):
            if write:
                self.writes.append(tuple(access))
            pipeline = [0, 0, 0] if offline else [*pipeline, read * (access[0] + 1)]
            ctx.set(port.readdatavalid, pipeline[0] != 0)
            ctx.set(port.readdata, pipeline.pop(0) or 0xDEAD)

    def run(self, reads, writes, data, offline):
        async def reset(ctx):
            while True:
                ctx.set(self.slave.offline, offline())
                await ctx.tick()

        def task(method, *arguments):
            async def bench(ctx):
                await method(ctx, *arguments)

            sim.add_testbench(bench)

        sim = Simulator(self.slave)
        sim.add_clock(1e-8)
        sim.add_testbench(self.registers, background=True)
        sim.add_testbench(reset, background=True)
        task(self.send, "ar", reads)
        task(self.send, "aw", writes)
        task(self.send, "w", data)
        beats = sum(read["len"] + 1 for read in reads)
        task(self.receive, "r", ("id", "resp", "last", "data"), beats, self.answers)
        task(self.receive, "b", ("id", "resp"), len(writes), self.write_answers)
        for _ in range(200_000):
            if not sim.advance():
                return
        pytest.fail("an access was never answered")


@pytest.mark.parametrize("resets", ["never", "always", "at random"])
def test_every_burst_is_answered(resets):
    bench = Bench(seed=1)
    rng = bench.rng
    reads, writes = ([random_burst(rng) for _ in range(40)] for _ in range(2))
    data = [
        {"data": rng.getrandbits(32), "strb": rng.getrandbits(4), "last": beat == write["len"]}
        for write in writes
        for beat in range(write["len"] + 1)
    ]
    chance = {"never": 0, "always": 1, "at random": 0.1}[resets]
    bench.run(reads, writes, data, lambda: rng.random() < chance)

    assert bench.write_answers == [(write["id"], 0) for write in writes]
    expected = [
        (read["id"], 0, beat == read["len"], address // 4 + 1 if address < SPAN else 0)
        for read in reads
        for beat, address in enumerate(addresses(**read))
    ]
    for answer, right in zip(bench.answers, expected):
        in_reset = (*right[:3], 0)
        assert answer in {"never": [right], "always": [in_reset]}.get(resets, [right, in_reset])
    targets = [address for write in writes for address in addresses(**write)]
    assert bench.writes == [
        (address // 4, beat["data"], beat["strb"])
        for address, beat in zip(targets, data)
        if address < SPAN
    ]
