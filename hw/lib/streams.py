"""Queues and pipeline registers. All outputs come straight from flip-flops."""

from typing import Any, TypeVar

from amaranth import Module, ShapeLike, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

_T = TypeVar("_T")


def fires(port: Any) -> Value:
    """Whether a stream moves its payload in this cycle."""
    return port.valid & port.ready


def join(sinks: Any, sources: Any) -> list[Any]:
    """Assigns nested lists of signals, each to each."""
    if not isinstance(sinks, list):
        return [sinks.eq(sources)]
    assert len(sinks) == len(sources)
    return [line for pair in zip(sinks, sources) for line in join(*pair)]


def delay(m: Module, value: _T, cycles: int, *, reset_less: bool = True) -> _T:
    """`value` as it was `cycles` ago. Give flags `reset_less=False`, so that a reset drops them."""
    late: Any = value
    for _ in range(cycles):  # `src_loc_at` gives waveforms the caller's name for it
        early = late
        late = Signal(late.shape(), reset_less=reset_less, src_loc_at=1)
        m.d.sync += late.eq(early)
    return late


class Queue(wiring.Component):
    """A FIFO in block RAM: three cycles from `i` to `o`, one payload a cycle.

    `level` leaves out the two payloads that the read pipeline may hold. It falls a cycle late,
    which keeps its adder off the path from `o.ready`.
    """

    i: Any
    o: Any
    level: Signal
    empty: Signal

    def __init__(self, shape: ShapeLike, depth: int) -> None:
        assert depth & (depth - 1) == 0, "the pointers wrap by overflowing"
        self._shape, self.depth = shape, depth
        super().__init__(
            {
                "i": In(stream.Signature(shape)),
                "o": Out(stream.Signature(shape)),
                "level": Out(range(depth + 1)),
                "empty": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = len(Value.cast(self.i.payload))
        m.submodules.memory = memory = Memory(shape=width, depth=self.depth, init=[])
        write, read = memory.write_port(), memory.read_port()
        head = Signal(width, reset_less=True)
        head_valid = Signal()
        fetched = Signal()
        just_read = delay(m, read.en, 1, reset_less=False)
        unread = self.level[1:].any() | self.level[0] & ~just_read
        head_free = ~head_valid | self.o.ready

        m.d.comb += [
            self.i.ready.eq(~self.level[-1]),
            write.en.eq(fires(self.i)),
            write.data.eq(self.i.payload),
            read.en.eq(unread & (~fetched | head_free)),
            self.o.valid.eq(head_valid),
            self.o.payload.eq(head),
            self.empty.eq((self.level == 0) & ~fetched & ~head_valid),
        ]
        with m.If(write.en):
            m.d.sync += write.addr.eq(write.addr + 1)
        with m.If(read.en):
            m.d.sync += read.addr.eq(read.addr + 1)
        with m.If(write.en != just_read):
            m.d.sync += self.level.eq(self.level + (just_read.replicate(len(self.level)) | 1))
        m.d.sync += fetched.eq(read.en | fetched & ~head_free)
        with m.If(head_free):
            m.d.sync += [head.eq(read.data), head_valid.eq(fetched)]
        return m


class SkidBuffer(wiring.Component):
    """Registers `ready` too, so that no path crosses it. Latency 1, one payload a cycle."""

    i: Any
    o: Any

    def __init__(self, shape: ShapeLike) -> None:
        signature = stream.Signature(shape)
        super().__init__({"i": In(signature), "o": Out(signature)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        spare = Signal.like(self.i.payload, reset_less=True)
        spare_valid = Signal()
        m.d.comb += self.i.ready.eq(~spare_valid)
        with m.If(~spare_valid):
            m.d.sync += spare.eq(self.i.payload)
        with m.If(~self.o.valid | self.o.ready):
            m.d.sync += [self.o.valid.eq(spare_valid | self.i.valid), spare_valid.eq(0)]
            with m.If(spare_valid):
                m.d.sync += self.o.payload.eq(spare)
            with m.Else():
                m.d.sync += self.o.payload.eq(self.i.payload)
        with m.Elif(self.i.valid):
            m.d.sync += spare_valid.eq(1)
        return m
