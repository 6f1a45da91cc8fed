"""Counters of what the units do, and the log that samples them at the end of each layer."""

from amaranth import Array, Module, Signal, Value
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import isa, registers
from hw.core import layouts, ports
from hw.lib.ram import Ram
from hw.lib.streams import delay

EVENTS = data.StructLayout({counter.name.lower(): 1 for counter in registers.Counter})
FINISHED = data.StructLayout(dict.fromkeys(layouts.COUNTED_UNITS, 1))


class Monitor(wiring.Component):
    """All counts keep their values after a run, until `clear` starts the next one.

    The log takes a counter a cycle, so counter n is sampled n cycles after the first.
    """

    clear: In(1)
    """Sets every count to 0, and empties the log."""
    events: In(EVENTS)
    """Each bit adds one to its `registers.Counter`."""
    finished: In(FINISHED)
    """The units that finish a command in this cycle."""
    mark: In(1)
    """Appends the counters to the log."""
    progress: Out(ports.PROGRESS)
    """The counts of `finished`."""
    readout: Out(ports.READOUT)
    """The counters and the log."""

    def elaborate(self, platform: object) -> Module:
        m = Module()

        def tally(event: Value, width: int) -> Signal:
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
            m.d.comb += self.readout.counters[counter].eq(tally(event, 32))
        for unit in layouts.COUNTED_UNITS:
            m.d.comb += getattr(self.progress, unit).eq(tally(self.finished[unit], isa.COUNT_BITS))

        m.submodules.log = log = Ram(32, ports.LOG_WORDS)
        logging = Signal()
        word = tally(logging, len(self.readout.log_address) + 1)
        marks = tally(self.mark, registers.LOG_MARKS.bit_length())
        index = word[: len(word) - len(marks)]
        m.d.comb += [
            logging.eq(word[len(index) :] != marks),
            log.write.eq(delay(m, logging, 1)),
            log.write_address.eq(delay(m, word, 1)),
            log.write_data.eq(delay(m, Array(self.readout.counters)[index], 1)),
            log.address.eq(self.readout.log_address),
            self.readout.log_data.eq(log.data),
        ]
        return m
