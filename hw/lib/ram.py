"""The one kind of block RAM that every vendor infers."""

from amaranth import Cat, Module, Signal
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


class WideRam(wiring.Component):
    """A `Ram` of many 32-bit words side by side, since a simulator is slow on one wide signal."""

    BANK_WORDS = 5
    """These fill four block RAMs of 40 bits exactly."""

    write: Signal
    """Stores `write_words` in this cycle."""
    write_address: Signal
    """Where they go."""
    write_words: list[Signal]
    """The words to store."""
    address: Signal
    """The words to read."""
    words: list[Signal]
    """Those words, `Ram.LATENCY` cycles later."""

    def __init__(self, words: int, depth: int) -> None:
        self._depth = depth
        super().__init__(
            {
                "write": In(1),
                "write_address": In(range(depth)),
                "write_words": In(32).array(words),
                "address": In(range(depth)),
                "words": Out(32).array(words),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        for index, first in enumerate(range(0, len(self.words), self.BANK_WORDS)):
            share = slice(first, first + self.BANK_WORDS)
            written = Cat(self.write_words[share])
            m.submodules[f"bank{index}"] = bank = Ram(len(written), self._depth)
            m.d.comb += [
                bank.write.eq(self.write),
                bank.write_address.eq(self.write_address),
                bank.write_data.eq(written),
                bank.address.eq(self.address),
                Cat(self.words[share]).eq(bank.data),
            ]
        return m
