"""The Avalon-MM burst master: the only logic that touches DDR, so the one that keeps it safe."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.fifo import SyncFIFO
from amaranth.lib.wiring import In, Out

from hw import registers
from hw.core import layouts, ports
from hw.lib import avalon
from hw.lib.streams import SkidBuffer, delay, fires, flow

PENDING_READS = 6
_FENCE_TAG = 3
_BEATS = range(layouts.WRITE_BURST + 1)
BURST = data.StructLayout({"address": layouts.BEAT_ADDRESS, "beats": _BEATS, "write": 1, "tag": 2})
"""`address` counts beats from the start of the window. A read's data comes back with its `tag`."""
TAGGED_DATA = data.StructLayout({"beat": layouts.READ_DATA, "tag": 2})
_PENDING = data.StructLayout({"beats": _BEATS, "tag": 2})
_CYCLE = data.StructLayout(
    {
        "address": avalon.ADDRESS_BITS,
        "beats": _BEATS,
        "read": 1,
        "write": 1,
        "payload": layouts.WRITE_DATA,
    }
)


class Dma(wiring.Component):
    """Passes on the bursts that lie inside the window, and raises `outside` at any other.

    While `stop` is high it takes no new burst, ends an open write with no bytes enabled, lets the
    pending reads come back, reads back the last write, and then reports `settled`. Nothing but the
    power-on reset may reset it: a bus cut in mid-burst stays corrupt.
    """

    window: In(ports.DMA_WINDOW)
    """The part of DDR that bursts may touch."""
    stop: In(1)
    """No run is on: drain the bus."""
    bursts: In(stream.Signature(BURST))
    """Reads and writes to make."""
    write_data: In(stream.Signature(layouts.WRITE_DATA))
    """The beats of the writes."""
    read_data: Out(flow(TAGGED_DATA))
    """The beats of the reads."""
    bus: Out(avalon.BURST_PORT)
    """To DDR."""
    outside: Out(1)
    """Pulses for a burst that was refused."""
    reading: Out(1)
    """A read is yet to be answered in full."""
    busy: Out(1)
    """Any burst is unfinished."""
    settled: Out(1)
    """Stopped, with every write in DDR."""
    wrote: Out(1)
    """DDR took a beat in the cycle before."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.pins = pins = SkidBuffer(_CYCLE)
        m.submodules.pending = pending = SyncFIFO(width=_PENDING.size, depth=PENDING_READS)
        self._drive(m, pins.o)
        self._receive(m, pending)
        checked, checked_valid, checked_ready = self._check(m)

        cycle = pins.i.payload
        read = Signal(_PENDING)
        left = Signal(_BEATS)
        unfenced = Signal()
        last_write = Signal.like(cycle.address)
        is_read = Signal()
        fence = Signal()
        is_write = Signal()
        m.d.comb += [
            cycle.read.eq(is_read & pending.w_rdy),
            cycle.write.eq(is_write & (self.write_data.valid | self.stop)),
            cycle.payload.data.eq(self.write_data.payload.data),
            cycle.payload.mask.eq(
                Mux(is_write, Mux(self.stop, 0, self.write_data.payload.mask), 3)
            ),
            pins.i.valid.eq(cycle.read | cycle.write),
            self.write_data.ready.eq(is_write & pins.i.ready),
            read.beats.eq(cycle.beats),
            pending.w_data.eq(read),
            pending.w_en.eq(is_read & pins.i.ready),
            checked_ready.eq(~is_read & ~is_write),
            fence.eq(self.stop & unfenced & checked_ready),
        ]
        tag = Signal.like(read.tag)
        m.d.comb += read.tag.eq(tag)
        with m.If(fires(pins.i)):
            m.d.sync += is_read.eq(0)
            with m.If(is_write):
                m.d.sync += [left.eq(left - 1), is_write.eq(left != 1)]
        with m.If(fence):
            m.d.sync += [
                cycle.address.eq(last_write),
                cycle.beats.eq(1),
                tag.eq(_FENCE_TAG),
                is_read.eq(1),
                unfenced.eq(0),
            ]
        with m.Elif(checked_valid & checked_ready & ~self.stop):
            m.d.sync += [
                cycle.address.eq(checked.address),
                cycle.beats.eq(checked.beats),
                tag.eq(checked.tag),
                is_read.eq(~checked.write),
                is_write.eq(checked.write),
            ]
            with m.If(checked.write):
                m.d.sync += [
                    left.eq(checked.beats),
                    last_write.eq(checked.address + (checked.beats - 1)[: len(left)]),
                    unfenced.eq(1),
                ]

        since_write = Signal(range(registers.SETTLE_CYCLES + 1), init=registers.SETTLE_CYCLES)
        aged = since_write == registers.SETTLE_CYCLES
        with m.If(self.wrote):
            m.d.sync += since_write.eq(0)
        with m.Elif(~aged):
            m.d.sync += since_write.eq(since_write + 1)
        m.d.comb += [
            self.reading.eq(pending.r_rdy | is_read),
            self.busy.eq(
                self.reading | is_write | pins.o.valid | checked_valid | self.bursts.valid
            ),
            self.settled.eq(self.stop & ~self.busy & ~unfenced & ~self.wrote & aged),
        ]
        return m

    def _check(self, m: Module) -> tuple[data.View, Signal, Signal]:
        """Two stages, which take a burst every other cycle: (burst, valid, ready)."""
        asked = self.bursts.payload
        fields = {"address": avalon.ADDRESS_BITS, "beats": _BEATS, "write": 1, "tag": 2}
        burst = Signal(data.StructLayout(fields), reset_less=True)
        end = Signal(layouts.BEAT_ADDRESS + 1, reset_less=True)
        judging = Signal()
        valid = Signal()
        ready = Signal()
        m.d.comb += self.bursts.ready.eq(~judging & ~valid)
        with m.If(self.bursts.ready):
            m.d.sync += [
                burst.address.eq(self.window.base + asked.address),
                burst.beats.eq(asked.beats),
                burst.write.eq(asked.write),
                burst.tag.eq(asked.tag),
                end.eq(asked.address + asked.beats),
            ]
        inside = (end <= self.window.size) & (burst.beats != 0)
        m.d.sync += [
            judging.eq(fires(self.bursts) & ~self.stop),
            valid.eq((judging & inside | valid & ~ready) & ~self.stop),
            self.outside.eq(judging & ~inside),
        ]
        return burst, valid, ready

    def _drive(self, m: Module, pins: stream.Interface) -> None:
        cycle = pins.payload
        m.d.comb += [
            self.bus.read.eq(cycle.read),
            self.bus.write.eq(cycle.write),
            self.bus.address.eq(cycle.address),
            self.bus.burstcount.eq(cycle.beats),
            self.bus.writedata.eq(cycle.payload.data),
            self.bus.byteenable.eq(Cat(half.replicate(8) for half in cycle.payload.mask)),
            pins.ready.eq(~self.bus.waitrequest),
        ]
        m.d.sync += self.wrote.eq(self.bus.write & ~self.bus.waitrequest)

    def _receive(self, m: Module, pending: SyncFIFO) -> None:
        valid = delay(m, self.bus.readdatavalid, 1, reset_less=False) & pending.r_rdy
        oldest = _PENDING(pending.r_data)
        count = Signal(_BEATS, init=1)
        last = count == oldest.beats
        m.d.comb += [
            pending.r_en.eq(valid & last),
            self.read_data.payload.beat.data.eq(delay(m, self.bus.readdata, 2)),
            self.read_data.payload.beat.last.eq(delay(m, last, 1)),
            self.read_data.payload.tag.eq(delay(m, oldest.tag, 1)),
        ]
        m.d.sync += self.read_data.valid.eq(valid)
        with m.If(valid):
            m.d.sync += count.eq(Mux(last, 1, count + 1))
