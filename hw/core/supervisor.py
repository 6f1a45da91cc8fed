"""Starts and ends a run: faults, the watchdog, the drain of the bus, the interrupt."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import registers
from hw.core import layouts
from hw.lib.streams import delay
from hw.registers import Fault

PENDING = data.StructLayout(
    {name: 1 for name in registers.Status.widths() if name.endswith("_pending")}
)
_FLUSH_CYCLES = 4
"""The units' pipelines report no work for a cycle or two as they hand it on."""


class Supervisor(wiring.Component):
    """Outside a run it holds the units in reset, so every run starts from the same state."""

    control: Any
    pending: Any
    moving: Signal
    bad_command: Signal
    outside_window: Signal
    settled: Signal
    status: Any
    starting: Signal
    halt: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "control": In(layouts.of(registers.Control)),
                "pending": In(PENDING),
                "moving": In(1),
                "bad_command": In(1),
                "outside_window": In(1),
                "settled": In(1),
                "status": Out(layouts.of(registers.Status)),
                "starting": Out(1),
                "halt": Out(1, init=1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        status = self.status
        still = Signal(range(registers.WATCHDOG_CYCLES + 1))
        working = Signal(_FLUSH_CYCLES)
        m.d.sync += [
            still.eq(still + 1),
            working.eq(working << 1 | self.pending.as_value().any() | self.halt),
        ]
        with m.If(delay(m, self.moving, 1) | self.halt):
            m.d.sync += still.eq(0)

        with m.If(self.control.acknowledge):
            m.d.sync += status.interrupt.eq(0)
        with m.If(~status.busy):
            with m.If(self.control.start):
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
                (self.control.abort, Fault.ABORTED),
                (self.outside_window, Fault.OUTSIDE_WINDOW),
                (self.bad_command, Fault.BAD_COMMAND),
            ):
                with m.If(cause):
                    m.d.sync += [self.halt.eq(1), status.fault.eq(fault)]
        return m
