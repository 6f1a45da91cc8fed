"""The one kind of block RAM that every vendor infers."""

from amaranth import Module, Signal
from amaranth.lib import wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out


class Ram(wiring.Component):
    """One write port, and one read port with a register after it. Addresses wrap."""

    LATENCY = 2

    write: Signal
    """Stores `write_data` in this cycle."""
    write_address: Signal
    """Where it goes."""
    write_data: Signal
    """The word to store."""
    address: Signal
    """The word to read."""
    data: Signal
    """That word, `LATENCY` cycles later."""

    def __init__(self, width: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_data": In(width),
                "address": In(range(depth)),
                "data": Out(width),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.memory = memory = Memory(shape=len(self.data), depth=self._depth, init=[])
        write, read = memory.write_port(), memory.read_port()
        held = Signal.like(self.data, reset_less=True)
        m.d.sync += held.eq(read.data)
        m.d.comb += [
            write.en.eq(self.write),
            write.addr.eq(self.write_address),
            write.data.eq(self.write_data),
            read.addr.eq(self.address),
            self.data.eq(held),
        ]
        return m
