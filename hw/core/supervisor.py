"""Starts and ends a run: faults, the watchdog, the drain of the bus, the interrupt."""

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import registers
from hw.core import ports
from hw.lib.streams import delay
from hw.registers import Fault

PENDING = data.StructLayout(
    {name: 1 for name in registers.Status.widths() if name.endswith("_pending")}
)
_FLUSH_CYCLES = 4
"""The units' pipelines report no work for a cycle or two as they hand it on."""


class Supervisor(wiring.Component):
    """Outside a run it holds the units in reset, so every run starts from the same state."""

    run: In(ports.RUN)
    """The driver's orders, and the status that it reads."""
    pending: In(PENDING)
    """The units that have work. The run ends when none has."""
    moving: In(1)
    """Data moved in this cycle, which restarts the watchdog."""
    bad_command: In(1)
    """Ends the run with `Fault.BAD_COMMAND`."""
    outside_window: In(1)
    """Ends the run with `Fault.OUTSIDE_WINDOW`."""
    settled: In(1)
    """The bus has drained, so the interrupt may come."""
    starting: Out(1)
    """Pulses as a run starts."""
    halt: Out(1, init=1)
    """Holds the units in reset, and stops the bus master."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        status = self.run.status
        still = Signal(range(registers.WATCHDOG_CYCLES + 1))
        working = Signal(_FLUSH_CYCLES)
        m.d.sync += [
            still.eq(still + 1),
            working.eq(working << 1 | self.pending.as_value().any() | self.halt),
        ]
        with m.If(delay(m, self.moving, 1) | self.halt):
            m.d.sync += still.eq(0)

        with m.If(self.run.control.acknowledge):
            m.d.sync += status.interrupt.eq(0)
        with m.If(~status.busy):
            with m.If(self.run.control.start):
                m.d.comb += self.starting.eq(1)
                m.d.sync += [
                    status.busy.eq(1),
                    status.interrupt.eq(0),
                    status.fault.eq(Fault.NONE),
                    self.halt.eq(0),
                ]
        with m.Elif(self.halt):
            with m.If(self.settled):
                m.d.sync += [status.busy.eq(0), status.interrupt.eq(1)]
        with m.Else():
            m.d.sync += [status[name].eq(self.pending[name]) for name, _ in PENDING]
            with m.If(working == 0):
                m.d.sync += self.halt.eq(1)
            for cause, fault in (
                (still[-1], Fault.STALLED),
                (self.run.control.abort, Fault.ABORTED),
                (self.outside_window, Fault.OUTSIDE_WINDOW),
                (self.bad_command, Fault.BAD_COMMAND),
            ):
                with m.If(cause):
                    m.d.sync += [self.halt.eq(1), status.fault.eq(fault)]
        return m
