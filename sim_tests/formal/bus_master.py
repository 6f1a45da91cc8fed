"""The Avalon rules, the DMA window and the write fence, whatever software and the units do.

Software may start, abort and write registers in any cycle. An abort is also the soft reset. The
only assumption is that DDR sends no read data that it does not owe.
"""

from types import SimpleNamespace

from amaranth import Array, Cat, Mux, Signal
from amaranth.asserts import AnyConst

from hw import registers
from hw.core import dma
from hw.core.register_file import RegisterFile
from hw.core.supervisor import Supervisor
from hw.lib import avalon
from sim_tests.formal.shipped import core_with

MOST_PENDING_READS = 14
FIELDS = {"left": 8, "address": 28, "beats": 8, "unfenced": 1}


class BusProof:
    """Follows the commands on the bus as a slave would, and holds the master to what it sees."""

    def __init__(self, *also_real):
        self.p = p = core_with(RegisterFile, Supervisor, dma.Dma, *also_real)
        self.bus, self.dma, self.pins = p.unit("").bus, p.unit("dma"), p.unit("dma.pins")
        self.status, self.window = p.unit("supervisor").run.status, self.dma.window
        self.spare, self.spare_valid = (p.signal(f"dma.pins.{n}") for n in ("spare", "spare_valid"))
        self.spare = self.pins.i.payload.shape()(self.spare)
        # Any one window on the bus, and so each. As a constant it is far easier on the solver.
        self.low, self.high = (p.wire(AnyConst(avalon.ADDRESS_BITS + 1)) for _ in range(2))
        self.window_is_ours = p.wire(
            (self.window.base == self.low)
            & (self.window.base + self.window.size == self.high)
            & (self.high <= 1 << avalon.ADDRESS_BITS)
        )
        bus = self.bus
        self.command = SimpleNamespace(
            read=bus.read, write=bus.write, address=bus.address, beats=bus.burstcount
        )
        self.active = bus.read | bus.write

        # The latest write burst: its beats still to come, and whether it is yet to be read back.
        self.seen = SimpleNamespace(**{name: Signal(width) for name, width in FIELDS.items()})
        after = self.after(self.seen, self.command, self.active & ~bus.waitrequest)
        p.m.d.sync += [getattr(self.seen, name).eq(getattr(after, name)) for name in FIELDS]

    def state_all(self):
        self.commands()
        self.settling()
        self.reads()
        self.pipeline()

    def after(self, seen, command, taken):
        wire, writes = self.p.wire, taken & command.write
        reads_back = taken & command.read & (command.address == self.last_beat(seen))
        left = Mux(seen.left == 0, command.beats, seen.left) - 1
        return SimpleNamespace(
            left=wire(Mux(writes, left[:8], seen.left)),
            address=wire(Mux(writes, command.address, seen.address)),
            beats=wire(Mux(writes, command.beats, seen.beats)),
            unfenced=wire(writes | seen.unfenced & ~reads_back),
        )

    def last_beat(self, burst):
        return (burst.address + (burst.beats - 1)[:7])[: avalon.ADDRESS_BITS]

    def inside(self, address, beats):
        return ~self.window_is_ours | (address >= self.low) & (address + beats <= self.high)

    def legal(self, seen, command):
        goes_on = command.write & (command.address == seen.address) & (command.beats == seen.beats)
        return Cat(
            command.read ^ command.write,
            (command.beats >= 1) & (command.beats <= avalon.MAX_BURST),
            (seen.left == 0) | goes_on,
            self.inside(command.address, command.beats),
        ).all()

    def commands(self):
        p, bus = self.p, self.bus
        p.promise(self.legal(self.seen, self.command), when=self.active)
        p.promise(bus.byteenable.all(), when=bus.read)
        pins = Cat(bus.read, bus.write, bus.address, bus.burstcount, bus.byteenable, bus.writedata)
        p.promise(pins == p.past(pins), when=p.past(self.active & bus.waitrequest))
        # That covers the time from power-up to the first start, and from the interrupt on.
        p.promise(
            ~self.active & (self.seen.left == 0) & ~self.seen.unfenced, when=~self.status.busy
        )

        p.reach(bus.write & bus.waitrequest & (self.seen.left != 0))
        p.reach(self.dma.stop & bus.write & (bus.byteenable == 0) & (self.seen.left != 0))
        p.reach(self.dma.stop & p.past(self.seen.unfenced) & ~self.seen.unfenced)
        p.reach(self.status.interrupt & (self.status.fault == registers.Fault.OUTSIDE_WINDOW))

    def settling(self):
        p, quiet = self.p, Signal(range(registers.SETTLE_CYCLES + 1), init=registers.SETTLE_CYCLES)
        wrote = p.past(self.bus.write & ~self.bus.waitrequest)
        p.m.d.sync += quiet.eq(Mux(wrote, 0, quiet + (quiet < registers.SETTLE_CYCLES)))
        p.promise(~wrote & (quiet == registers.SETTLE_CYCLES), when=~self.status.busy)
        p.lemma((quiet == p.signal("dma.since_write")) & (quiet <= registers.SETTLE_CYCLES))

    def reads(self):
        """DDR's own list of the bursts that it owes is the master's list, a cycle or two apart."""
        p, bus, depth = self.p, self.bus, dma.PENDING_READS
        lengths = Array(Signal(8) for _ in range(depth))
        newest, oldest, owed, sent = Signal(3), Signal(3), Signal(4), Signal(8)
        asks = bus.read & ~bus.waitrequest
        ends = bus.readdatavalid & (sent + 1 == lengths[oldest])
        p.m.d.sync += [
            owed.eq(owed + asks - ends),
            newest.eq((newest + asks) % depth),
            oldest.eq((oldest + ends) % depth),
            sent.eq(Mux(ends, 0, sent + bus.readdatavalid)),
        ]
        with p.m.If(asks):
            p.m.d.sync += lengths[newest].eq(bus.burstcount)
        p.assume(owed != 0, when=bus.readdatavalid)

        p.promise(owed <= min(depth, MOST_PENDING_READS))
        p.promise(owed == 0, when=~self.status.busy)
        data = self.dma.read_data
        p.promise(data.valid == p.past(bus.readdatavalid, 2))
        p.promise(data.payload.beat.last == p.past(ends, 2), when=data.valid)
        p.reach(data.valid & data.payload.beat.last & (owed == 2))

        fifo, count = p.unit("dma.pending"), p.signal("dma.count")
        produce, consume = (p.signal(f"dma.pending.{name}") for name in ("produce", "consume"))
        listed = Array(row[:7] for row in p.rows("dma.pending.storage"))
        leaving, spare_read = p.wire(fifo.r_en), self.spare_valid & self.spare.read
        p.lemma((oldest < depth) & (consume < depth) & (fifo.level <= depth))
        p.lemma(newest == (oldest + owed) % depth)
        p.lemma(oldest == (consume + leaving) % depth)
        p.lemma(produce == (consume + fifo.level) % depth)
        p.lemma(fifo.level == leaving + owed + bus.read + spare_read)
        p.lemma(sent + 1 == Mux(leaving, 1, count + p.past(bus.readdatavalid)))
        p.lemma(Mux(owed == 0, sent == 0, sent < lengths[oldest]))
        for row in range(depth):
            same = (lengths[row] == listed[row]) & (listed[row] != 0)
            p.lemma(same, when=(row + depth - oldest)[:4] % depth < owed)
        p.lemma(listed[newest] == bus.burstcount, when=bus.read)
        p.lemma(listed[(newest + bus.read) % depth] == self.spare.beats, when=spare_read)

    def pipeline(self):
        """What waits in each stage will be legal when its turn comes."""
        p, pins, cycle = self.p, self.pins, self.pins.i.payload
        p.lemma(pins.o.valid == self.active)
        p.lemma((p.signal("dma.pins.empty") != pins.o.valid) & (pins.i.ready != self.spare_valid))
        seen = self.after(self.seen, self.command, self.active)
        p.lemma(pins.o.valid & self.legal(seen, self.spare), when=self.spare_valid)
        p.lemma(self.spare.payload.mask.all(), when=self.spare_valid & self.spare.read)
        seen = self.after(seen, self.spare, self.spare_valid)

        left, is_read, unfenced, last_write = (
            p.signal(f"dma.{name}") for name in ("left", "is_read", "unfenced", "last_write")
        )
        coming = SimpleNamespace(
            read=is_read, write=left != 0, address=cycle.address, beats=cycle.beats
        )
        p.lemma(p.signal("dma.is_write") == (left != 0))
        p.lemma(self.legal(seen, coming), when=is_read | (left != 0))
        p.lemma(left == Mux(seen.left == 0, Mux(left != 0, cycle.beats, 0), seen.left))
        p.lemma(unfenced & (last_write == self.last_beat(coming)), when=left != 0)
        p.lemma(self.inside(last_write, 1), when=unfenced)
        will_fence = unfenced & (last_write == self.last_beat(seen))
        fencing = is_read & (cycle.address == self.last_beat(seen))
        p.lemma(will_fence | fencing, when=seen.unfenced & (left == 0))

        burst, end, judging, valid = (
            p.signal(f"dma.{name}") for name in ("burst", "end", "judging", "valid")
        )
        address, beats = burst[: avalon.ADDRESS_BITS], burst[avalon.ADDRESS_BITS :][:7]
        p.lemma(~valid, when=judging)
        p.lemma(
            self.inside(address, beats), when=judging & (end <= self.window.size) & (beats != 0)
        )
        p.lemma(self.inside(address, beats) & (beats != 0), when=valid)
        at_rest = self.dma.stop & ~Cat(judging, valid, left, is_read, unfenced).any()
        p.lemma(at_rest & (p.unit("dma.pending").level == 0), when=~self.status.busy)
