"""The control registers of `hw.registers`."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw import isa, registers
from hw.config import Config
from hw.core import ports
from hw.lib import avalon
from hw.lib.ram import Ram
from hw.lib.streams import delay
from hw.registers import Register

READ_LATENCY = 1 + Ram.LATENCY + 1
"""A register on the request, the log's memory, and a register on the answer."""
_BEAT_SHIFT = (isa.BEAT_BYTES - 1).bit_length()


class RegisterFile(wiring.Component):
    """Answers every read after `READ_LATENCY` cycles; an unused address reads as 0."""

    port: avalon.RegisterPort
    """The Avalon-MM slave."""
    run: ports.Run
    """The control and status registers."""
    window: ports.DmaWindow
    """The window registers."""
    command_list: ports.CommandList
    """The list registers."""
    progress: ports.Progress
    """What the `*_DONE` registers read as."""
    readout: ports.Readout
    """What the counters and the log read as."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "port": In(avalon.register_port(registers.SPAN)),
                "run": Out(ports.RUN),
                "window": Out(ports.DMA_WINDOW),
                "command_list": Out(ports.COMMAND_LIST),
                "progress": In(ports.PROGRESS),
                "readout": In(ports.READOUT),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        address, value, enables = (
            delay(m, signal, 1)
            for signal in (self.port.address, self.port.writedata, self.port.byteenable)
        )
        write = delay(m, self.port.write, 1, reset_less=False)

        def setting(register: Register, target: Signal, shift: int) -> Value:
            """Makes `target` the bits of a register from `shift` up, and gives the register."""
            held = Signal.like(target, name=register.name.lower())
            with m.If(write & ~self.run.status.busy & (address == register // 4)):
                for byte, enabled in enumerate(enables):
                    low, high = max(8 * byte, shift), 8 * byte + 8
                    with m.If(enabled):
                        m.d.sync += held[low - shift : high - shift].eq(value[low:high])
            m.d.comb += target.eq(held)
            return held.shift_left(shift)

        m.d.sync += self.run.control.eq(
            Mux(write & enables[0] & (address == Register.CONTROL // 4), value, 0)
        )
        array, buffers = registers.encode_config(self._config)
        readable = {
            Register.IDENTITY: Const(registers.MAGIC),
            Register.REVISION: Const(isa.REVISION),
            Register.ARRAY: Const(array),
            Register.BUFFERS: Const(buffers),
            Register.STATUS: self.run.status.as_value(),
            Register.WINDOW_BASE: setting(Register.WINDOW_BASE, self.window.base, _BEAT_SHIFT),
            Register.WINDOW_SIZE: setting(Register.WINDOW_SIZE, self.window.size, _BEAT_SHIFT),
            Register.LIST_OFFSET: setting(
                Register.LIST_OFFSET, self.command_list.address, _BEAT_SHIFT
            ),
            Register.LIST_LENGTH: setting(Register.LIST_LENGTH, self.command_list.length, 0),
            Register.LOADS_DONE: self.progress.loads,
            Register.CONVS_DONE: self.progress.convs,
            Register.STORES_DONE: self.progress.stores,
            **{Register.COUNTERS + 4 * i: self.readout.counters[i] for i in registers.Counter},
        }
        near = (max(readable) // 4).bit_length()
        chosen = Signal(32, reset_less=True)
        m.d.sync += chosen.eq(0)
        with m.Switch(address[:near]):
            for offset, source in readable.items():
                with m.Case(offset // 4):
                    m.d.sync += chosen.eq(source)
        is_register, is_log = delay(
            m, Cat(address[near:] == 0, address >= registers.LOG_OFFSET // 4), Ram.LATENCY
        )
        m.d.comb += [
            self.readout.log_address.eq(address),
            self.port.readdatavalid.eq(delay(m, self.port.read, READ_LATENCY, reset_less=False)),
        ]
        m.d.sync += self.port.readdata.eq(
            Mux(is_log, self.readout.log_data, Mux(is_register, delay(m, chosen, 1), 0))
        )
        return m
