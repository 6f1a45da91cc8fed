"""Each read that the arbiter accepts goes to DDR in turn, and its beats go to its reader alone.

Reads are numbered as they are accepted, and the proof follows any one number, and so each. The
readers and the writer may do anything. It builds on the proof of the bus master.
"""

from types import SimpleNamespace

from amaranth import Cat, Mux, Signal
from amaranth.asserts import AnyConst
from amaranth.lib import data

from hw.core import arbiter, dma, layouts
from hw.lib import avalon
from sim_tests.formal.bus_master import BusProof

NUMBER_BITS = 4
"""Enough to tell apart all the reads that can be under way."""


class RoutingProof:
    def __init__(self):
        master = BusProof(arbiter.Arbiter)
        p, bus = master.p, master.bus
        self.p, self.bus, self.dma = p, bus, master.dma
        with p.proved_elsewhere():
            master.state_all()
        self.spare, self.spare_read = master.spare, master.spare_valid & master.spare.read
        self.arbiter, halt = p.unit("arbiter"), p.signal("halt")
        self.readers = [getattr(self.arbiter, name) for name in arbiter.READERS]
        self.running = p.wire(~halt)
        self.accepting = p.wire(Cat(reader.request.ready for reader in self.readers))
        self.answering = p.wire(Cat(reader.response.valid for reader in self.readers))
        self.last = self.dma.read_data.payload.beat.last

        # Reads so far in this run, at each stage of their life, and the beats of the next answer.
        self.accepted = self._count(self.accepting.any())
        self.issued = self._count(bus.read & ~bus.waitrequest)
        self.answered = self._count(self.answering.any() & self.last)
        self.beats_given = Signal(8)
        given = Mux(self.answering.any() & self.last, 0, self.beats_given + self.answering.any())
        p.m.d.sync += self.beats_given.eq(Mux(halt, 0, given))

        self.ours = p.wire(AnyConst(NUMBER_BITS))
        self.tag, self.request = Signal(2), Signal(layouts.READ_REQUEST)
        for tag, reader in enumerate(self.readers):
            offered = p.past(reader.request.payload)
            with p.m.If(reader.request.ready & (self.accepted == self.ours)):
                p.m.d.sync += [self.tag.eq(tag), self.request.eq(offered)]
        self.address = p.wire((self.dma.window.base + self.request.address)[: avalon.ADDRESS_BITS])

    def _count(self, event):
        count = Signal(NUMBER_BITS)
        self.p.m.d.sync += count.eq(Mux(self.running, count + event, 0))
        return count

    def promises(self):
        p, bus, running, request = self.p, self.bus, self.running, self.request
        for flags in (self.accepting, self.answering):
            p.promise(flags & (flags - 1) == 0, when=running)
        for reader in self.readers:
            p.promise(p.past(reader.request.valid), when=running & reader.request.ready)
            beat = reader.response.payload
            passed_on = (beat.data == p.past(bus.readdata, 2)) & (beat.last == self.last)
            p.promise(passed_on, when=reader.response.valid)

        p.promise(self.issued != self.accepted, when=running & bus.read)
        as_asked = (bus.address == self.address) & (bus.burstcount == request.beats)
        p.promise(as_asked, when=running & bus.read & (self.issued == self.ours))

        p.promise(self.answering.any() == p.past(bus.readdatavalid, 2), when=running)
        p.promise(self.answered != self.issued, when=running & self.answering.any())
        our_beat = p.wire(running & self.answering.any() & (self.answered == self.ours))
        p.promise(self.answering == 1 << self.tag, when=our_beat)
        p.promise(self.last == (self.beats_given + 1 == request.beats), when=our_beat)

        for reader in self.readers:
            p.reach(our_beat & reader.response.valid & (self.ours == 1) & (self.beats_given == 1))
        p.reach(running & self.dma.outside & (self.issued != self.answered))

    def in_flight(self):
        """The master's list has the reads that it has sent on, in order. Gives the next number."""
        p, bus, running, beat = self.p, self.bus, self.running, self.dma.read_data
        pending, consume = p.unit("dma.pending"), p.signal("dma.pending.consume")
        ending = beat.valid & self.last
        oldest = p.wire((self.answered + ending)[:NUMBER_BITS])
        received = Mux(ending, 0, self.beats_given + beat.valid)
        p.lemma(received + 1 == p.signal("dma.count"), when=running)
        for row, bits in enumerate(p.rows("dma.pending.storage")):
            place = p.wire((row + dma.PENDING_READS - consume)[:4] % dma.PENDING_READS)
            self._holds(dma._PENDING(bits), oldest + place, running & (place < pending.level))

        spare = self.issued + bus.read
        p.lemma(bus.address == self.address, when=running & bus.read & self._is_ours(self.issued))
        ours_waits = running & self.spare_read & self._is_ours(spare)
        p.lemma(self.spare.address == self.address, when=ours_waits)
        following = p.wire((oldest + pending.level)[:NUMBER_BITS])
        p.lemma(following == (spare + self.spare_read)[:NUMBER_BITS], when=running)
        return following

    def on_the_way(self, number):
        """The three stages before that list hold the reads from `number` on."""
        p, cycle, offered = self.p, self.p.unit("dma.pins").i.payload, self.arbiter.bursts
        # A refused read leaves a gap, but the run ends before a later one gets far.
        sound = p.wire(self.running & ~self.dma.outside & ~self.dma.stop)
        fields = dma.BURST.members | {"address": avalon.ADDRESS_BITS}
        checked = data.StructLayout(fields)(p.signal("dma.burst"))
        sending = SimpleNamespace(beats=cycle.beats, tag=p.signal("dma.tag"))
        checking = (p.signal("dma.judging") | p.signal("dma.valid")) & ~checked.write
        for burst, address, reads in (
            (sending, cycle.address, p.signal("dma.is_read")),
            (checked, checked.address, checking),
        ):
            self._holds(burst, number, sound & reads)
            p.lemma(address == self.address, when=sound & reads & self._is_ours(number))
            number = p.wire((number + reads)[:NUMBER_BITS])

        waits = offered.valid & ~offered.payload.write & ~self.accepting.any()
        self._holds(offered.payload, number, sound & waits)
        as_asked = offered.payload.address == self.request.address
        p.lemma(as_asked, when=sound & waits & self._is_ours(number))
        p.lemma(self.accepted == (number + waits)[:NUMBER_BITS], when=sound)

    def _is_ours(self, number):
        return number[:NUMBER_BITS] == self.ours

    def _holds(self, burst, number, when):
        self.p.lemma(burst.tag < len(self.readers), when=when)
        as_asked = (burst.tag == self.tag) & (burst.beats == self.request.beats)
        self.p.lemma(as_asked, when=when & self._is_ours(number))
