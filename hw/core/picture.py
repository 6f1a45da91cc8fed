"""The picture packer, which fills the lanes of a layer with few channels with neighbouring taps."""

from amaranth import Array, Cat, Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.core import layouts
from hw.lib.streams import complement

PIXEL_BITS = 8 * isa.PICTURE_PIXEL_BYTES
BEAT_PIXELS = layouts.BEAT // PIXEL_BITS
_STARTS = range(0, layouts.BEAT, PIXEL_BITS)
BEAT_QWORDS = BEAT_PIXELS * isa.PICTURE_DIGITS
"""Qwords that one beat of a picture becomes."""
PARCEL = data.StructLayout({"write": layouts.LOCAL_WRITE, "ends_command": 1})


class PicturePacker(wiring.Component):
    """Does what `isa.Target.PICTURE` says, at two cycles a pixel."""

    i: In(stream.Signature(PARCEL))
    """Beats of four pixels, each with the address of its first qword."""
    o: Out(stream.Signature(PARCEL))
    """Two digits of one pixel at a time."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        # One plane for each bit of the latest bytes.
        planes = [Signal(isa.QWORD_LANES, reset_less=True) for _ in range(8)]
        pixel = Signal(range(BEAT_PIXELS))
        upper = Signal()
        final = Signal()
        source, write = self.i.payload, self.o.payload.write

        wants_pixel = ~self.o.valid | self.o.ready & upper
        address = Signal.like(write.address, reset_less=True)
        newest = Signal(PIXEL_BITS)
        m.d.comb += [
            newest.eq(Array(source.write.data[i:][:PIXEL_BITS] for i in _STARTS)[pixel]),
            write.data.eq(Mux(upper, Cat(planes[4:]), Cat(planes[:4]))),
            write.address.eq(address),
            write.mask.eq(0b11),
            self.o.payload.ends_command.eq(final & upper),
            self.i.ready.eq(wants_pixel & pixel.all()),
        ]
        with m.If(self.o.valid & self.o.ready):
            m.d.sync += [upper.eq(~upper), address.eq(address + 2)]
        idle = complement(m, ~wants_pixel | self.i.valid)
        with m.If((idle | self.o.ready & upper) & self.i.valid):
            m.d.sync += [plane.eq(Cat(newest[bit::8], plane)) for bit, plane in enumerate(planes)]
        with m.If(wants_pixel):
            m.d.sync += self.o.valid.eq(self.i.valid)
            with m.If(self.i.valid):
                m.d.sync += [
                    pixel.eq(pixel + 1),
                    final.eq(source.ends_command & pixel.all()),
                ]
                with m.If(pixel == 0):
                    m.d.sync += address.eq(source.write.address)
        return m
