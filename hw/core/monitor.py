"""Counters of what the units do, and the log that samples them at the end of each layer."""

from typing import Any

from amaranth import Array, Module, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import registers
from hw.core import layouts
from hw.lib.ram import Ram
from hw.lib.streams import delay

EVENTS = data.StructLayout({counter.name.lower(): 1 for counter in registers.Counter})
COUNTERS = data.ArrayLayout(32, len(registers.Counter))
FINISHED = data.StructLayout({unit: 1 for unit, _ in layouts.PROGRESS})
LOG_WORDS = registers.LOG_MARKS * len(registers.Counter)


class Monitor(wiring.Component):
    """All counts keep their values after a run, until `clear` starts the next one.

    The log takes a counter a cycle, so counter n is sampled n cycles after the first.
    """

    clear: Signal
    events: Any
    finished: Any
    mark: Signal
    counters: Any
    progress: Any
    log_address: Signal
    log_data: Signal

    def __init__(self) -> None:
        super().__init__(
            {
                "clear": In(1),
                "events": In(EVENTS),
                "finished": In(FINISHED),
                "mark": In(1),
                "counters": Out(COUNTERS),
                "progress": Out(layouts.PROGRESS),
                "log_address": In(range(LOG_WORDS)),
                "log_data": Out(32),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()

        def tally(event: Any, width: int) -> Signal:
            count = Signal(width, reset_less=True)
            with m.If(self.clear):
                m.d.sync += count.eq(0)
            with m.Elif(event):
                m.d.sync += count.eq(count + 1)
            return count

        for counter in registers.Counter:
            event = self.events[counter.name.lower()]
            if counter is not registers.Counter.CYCLES:
                event = delay(m, event, 1)
            m.d.comb += self.counters[counter].eq(tally(event, 32))
        for unit, field in layouts.PROGRESS:
            m.d.comb += self.progress[unit].eq(tally(self.finished[unit], field.width))

        m.submodules.log = log = Ram(32, LOG_WORDS)
        logging = Signal()
        word = tally(logging, len(self.log_address) + 1)
        marks = tally(self.mark, registers.LOG_MARKS.bit_length())
        index = word[: len(word) - len(marks)]
        m.d.comb += [
            logging.eq(word[len(index) :] != marks),
            log.write.eq(delay(m, logging, 1)),
            log.write_address.eq(delay(m, word, 1)),
            log.write_data.eq(delay(m, Array(self.counters)[index], 1)),
            log.address.eq(self.log_address),
            self.log_data.eq(log.data),
        ]
        return m
