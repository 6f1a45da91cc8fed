"""A component with the core's ports that synthesises in seconds, for tests of the flows."""

from amaranth import Module, Signal
from amaranth.lib import memory, wiring
from amaranth.lib.wiring import In, Out

from hw.lib.avalon import BURST_PORT, register_port
from hw.registers import SPAN


class Buffer(wiring.Component):
    """256 words of 80 bits: two M10Ks."""

    address: In(16)
    write: In(1)
    data: In(80)
    word: Out(80)

    def elaborate(self, platform):
        m = Module()
        m.submodules.words = words = memory.Memory(shape=80, depth=256, init=[])
        writer, reader = words.write_port(), words.read_port()
        m.d.comb += [
            writer.addr.eq(self.address[:8]),
            writer.data.eq(self.data),
            writer.en.eq(self.write),
            reader.addr.eq(self.address[8:]),
        ]
        m.d.sync += self.word.eq(reader.data)
        return m


class Arithmetic(wiring.Component):
    """One DSP, in the slowest path."""

    word: In(80)
    total: Out(32)

    def elaborate(self, platform):
        m = Module()
        product = Signal(32)
        m.d.comb += product.eq(self.word[:16] * self.word[64:])
        m.d.sync += self.total.eq(self.total + product)
        return m


class Toy(wiring.Component):
    bus: Out(BURST_PORT)
    registers: In(register_port(SPAN))
    irq: Out(1)

    def elaborate(self, platform):
        m = Module()
        m.submodules.buffer = buffer = Buffer()
        m.submodules.arithmetic = arithmetic = Arithmetic()
        m.d.comb += [
            buffer.address.eq(self.registers.writedata),
            buffer.write.eq(self.bus.readdatavalid),
            buffer.data.eq(self.bus.readdata),
            arithmetic.word.eq(buffer.word),
            self.bus.writedata.eq(buffer.word),
            self.registers.readdata.eq(arithmetic.total),
        ]
        m.d.sync += self.registers.readdatavalid.eq(self.registers.read)
        return m
