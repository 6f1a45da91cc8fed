"""Drives streams in Amaranth's simulator, with random stalls at both ends."""

import random

from amaranth.sim import Simulator


def simulate(dut, bench, *background, cycles=5000):
    """Fails unless `bench` ends in time: a simulation that runs out of it returns quietly."""
    ended = []

    async def timed(ctx):
        await bench(ctx)
        ended.append(True)

    simulator = Simulator(dut)
    simulator.add_clock(1)
    simulator.add_testbench(timed)
    for other in background:
        simulator.add_testbench(other, background=True)
    for deadline in range(10, cycles, 10):
        simulator.run_until(deadline)
        if ended:
            return
    raise AssertionError("the bench hangs")


def sender(port, payloads, pause=0.3):
    async def send(ctx):
        rng = random.Random(1)
        for payload in payloads:
            while rng.random() < pause:
                await ctx.tick()
            ctx.set(port.payload, payload)
            ctx.set(port.valid, 1)
            await (ctx.tick().until(port.ready) if hasattr(port, "ready") else ctx.tick())
            ctx.set(port.valid, 0)

    return send


async def receive(ctx, port, count, pause=0.3):
    rng, payloads = random.Random(2), []
    while len(payloads) < count:
        ready = not hasattr(port, "ready") or rng.random() >= pause
        if hasattr(port, "ready"):
            ctx.set(port.ready, ready)
        *_, valid, payload = await ctx.tick().sample(port.valid, port.payload)
        if valid and ready:
            payloads.append(payload)
    return payloads


def word(values, width):
    """Numbers side by side, the first lowest."""
    return sum((int(value) % (1 << width)) << width * i for i, value in enumerate(values))
