"""The picture packer, which fills the lanes of a layer with few channels with neighbouring taps.

A word passes four registers, which all move or all wait:

    fetched   it is cut from its beat, while the line memory reads the beat above
    paired    the word above is cut from that
    planes    both are shifted into the lanes
    cell      after every few words the lanes are copied, and sent two digits at a time
"""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.memory import Memory
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.core import layouts
from hw.lib.streams import fires

WORD_BITS = 8 * isa.PICTURE_WORD_BYTES
BEAT_WORDS = layouts.BEAT // WORD_BITS
STYLE = data.StructLayout(
    {
        "last_word": isa.Load.widths()["last_word"],
        "tall": 1,
        "is_upper_line": 1,  # the first turn of a tall load, which only fills the line memory
    }
)
PARCEL = data.StructLayout({"write": layouts.LOCAL_WRITE, "ends_command": 1})
PICTURE_BEAT = data.StructLayout({"parcel": PARCEL, "opens_run": 1, "style": STYLE})
_WORD = data.StructLayout(
    {
        "data": WORD_BITS,
        "place": range(BEAT_WORDS),  # in its beat
        "address": isa.LOCAL_BITS,  # of the run's first cell, if it `opens_run`
        "style": STYLE,
        "opens_run": 1,
        "ends_command": 1,
    }
)


class PicturePacker(wiring.Component):
    """Does what `isa.Target.PICTURE` says, at a word a cycle and two cycles a cell."""

    i: In(stream.Signature(PICTURE_BEAT))
    """Beats of the picture. Only a run's first has an address that counts."""
    o: Out(stream.Signature(PARCEL))
    """Two digits of one cell at a time. A command that ends in spare words ends with no mask."""
    busy: Out(1)
    """A beat came in the cycle before, or has yet to leave."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        moves = Signal()
        fetched, paired = (Signal(_WORD, reset_less=True, name=n) for n in ("fetched", "paired"))
        is_fetched = Signal()
        is_paired = Signal()
        above = Signal(WORD_BITS, reset_less=True)
        beat_above = self._fetch(m, moves, fetched, is_fetched)
        with m.If(moves):
            m.d.sync += [
                paired.eq(fetched),
                is_paired.eq(is_fetched),
                above.eq(beat_above.word_select(fetched.place, WORD_BITS)),
            ]

        # One plane for each bit of the latest bytes.
        planes = [Signal(isa.QWORD_LANES, reset_less=True, name="plane") for _ in range(8)]
        count = Signal.like(paired.style.last_word)
        address = Signal.like(paired.address, reset_less=True)
        offered = Signal()
        complete = Signal()
        final = Signal()
        words = Mux(paired.opens_run, 0, count)
        completes = words == paired.style.last_word
        with m.If(moves):
            m.d.sync += offered.eq(is_paired & (completes | paired.ends_command))
        with m.If(moves & is_paired):
            m.d.sync += [
                count.eq(Mux(completes, 0, words + 1)),
                complete.eq(completes),
                final.eq(paired.ends_command),
                address.eq(
                    Mux(paired.opens_run, paired.address, address + isa.PICTURE_DIGITS * complete)
                ),
            ]
            for bit, plane in enumerate(planes):
                m.d.sync += plane.eq(_shifted(plane, paired, above, bit))

        has_room = self._send(m, planes, address, offered, complete, final)
        m.d.comb += moves.eq(~offered | has_room)
        m.d.sync += self.busy.eq(self.i.valid | is_fetched | is_paired | offered | self.o.valid)
        return m

    def _fetch(self, m: Module, moves: Value, fetched: data.View, is_fetched: Signal) -> Value:
        """Fills `fetched`, and gives the beat that lay in the same place of the upper line."""
        m.submodules.line = line = Memory(shape=layouts.BEAT, depth=isa.TALL_RUN_BEATS, init=[])
        write, read = line.write_port(), line.read_port()
        beat, parcel = self.i.payload, self.i.payload.parcel
        place = Signal.like(fetched.place)
        beats_before = Signal.like(write.addr)
        index = Mux(beat.opens_run, 0, beats_before)
        m.d.comb += [
            self.i.ready.eq(moves & (beat.style.is_upper_line | place.all())),
            write.en.eq(self.i.valid & beat.style.is_upper_line),
            write.addr.eq(index),
            write.data.eq(parcel.write.data),
            read.en.eq(moves),
            read.addr.eq(index),
        ]
        with m.If(fires(self.i)):
            m.d.sync += beats_before.eq(index + 1)
        has_word = self.i.valid & ~beat.style.is_upper_line
        with m.If(moves):
            m.d.sync += [
                is_fetched.eq(has_word),
                place.eq(place + has_word),
                fetched.data.eq(parcel.write.data.word_select(place, WORD_BITS)),
                fetched.place.eq(place),
                fetched.address.eq(parcel.write.address),
                fetched.style.eq(beat.style),
                fetched.opens_run.eq(beat.opens_run & (place == 0)),
                fetched.ends_command.eq(parcel.ends_command & place.all()),
            ]
        return read.data

    def _send(
        self,
        m: Module,
        planes: list[Signal],
        address: Value,
        offered: Value,
        complete: Value,
        final: Value,
    ) -> Value:
        """Says whether the cell that is `offered` is taken in this cycle."""
        halves = [Signal(layouts.BEAT, reset_less=True, name="cell") for _ in range(2)]
        upper = Signal()
        ends_command = Signal()
        write = self.o.payload.write
        has_room = ~self.o.valid | self.o.ready & upper
        m.d.comb += [
            write.data.eq(Mux(upper, halves[1], halves[0])),
            self.o.payload.ends_command.eq(ends_command & upper),
        ]
        place = Signal.like(address)
        counts = Signal()
        m.d.comb += [write.address.eq(place), write.mask.eq(counts.replicate(2))]
        with m.If(fires(self.o)):
            m.d.sync += [upper.eq(~upper), place.eq(place + 2)]
        with m.If(has_room):
            m.d.sync += [
                self.o.valid.eq(offered),
                halves[0].eq(Cat(planes[:4])),
                halves[1].eq(Cat(planes[4:])),
                place.eq(address),
                counts.eq(complete),
                ends_command.eq(final),
            ]
        return has_room


def _shifted(plane: Value, word: data.View, above: Value, bit: int) -> Value:
    """A plane with one more word in it. If the load is tall, each half takes its own."""
    half, lanes = len(plane) // 2, isa.PICTURE_WORD_BYTES
    crossing = Mux(word.style.tall, above[bit::8], plane[half - lanes : half])
    return Cat(word.data[bit::8], plane[: half - lanes], crossing, plane[half:-lanes])
