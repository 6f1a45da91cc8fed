"""Counts through the pixels of a conv command, and hands them out a group at a time."""

from amaranth import Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import layouts
from hw.lib.loops import Loops
from hw.lib.streams import fires

_LOOPS_IN_WINDOW = 2
_LOOPS_IN_BLOCK = 5


class PixelCounter(wiring.Component):
    """One group in `rows` + 1 cycles. Groups run across lines and images, but not across blocks.

    The command must hold still from `start` until the last group has been taken.
    """

    command: data.View
    """The `isa.Conv` whose loops are counted."""
    start: Signal
    """Pulses to begin at its first pixel."""
    groups: stream.Interface
    """A pixel for each row, with marks for what ends there."""

    def __init__(self, config: Config) -> None:
        self._rows = config.rows
        group = {
            "pixels": data.ArrayLayout(layouts.PIXEL, config.rows),
            "valid": config.rows,
            "ends_window": config.rows,
            "ends_block": 1,
            "ends_command": 1,
        }
        super().__init__(
            {
                "command": In(layouts.of(isa.Conv)),
                "start": In(1),
                "groups": Out(stream.Signature(data.StructLayout(group))),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        c, group = self.command, self.groups.payload
        loops = Loops(
            m, [c.last_pool_x, c.last_pool_y, c.last_x, c.last_y, c.last_image, c.last_block]
        )
        pixel = Signal(layouts.PIXEL, reset_less=True)
        counting = Signal()
        filled = Signal(range(self._rows))

        # Once a block's pixels have run out, its last group is filled up with invalid ones.
        shift = ~self.groups.valid & (counting | group.ends_block)
        m.d.comb += [
            loops.start.eq(self.start),
            loops.advance.eq(~self.groups.valid & counting & ~group.ends_block),
        ]
        with m.If(shift):
            m.d.sync += [
                group.pixels.eq(Cat(*list(group.pixels)[1:], pixel)),
                group.valid.eq(Cat(group.valid[1:], loops.advance)),
                group.ends_window.eq(Cat(group.ends_window[1:], loops.ends(_LOOPS_IN_WINDOW))),
                filled.eq(filled + 1),
            ]
            with m.If(filled == self._rows - 1):
                m.d.sync += [self.groups.valid.eq(1), filled.eq(0)]
        with m.If(fires(self.groups)):
            m.d.sync += [self.groups.valid.eq(0), group.ends_block.eq(0)]
        with m.If(loops.advance):
            m.d.sync += [
                group.ends_block.eq(loops.ends(_LOOPS_IN_BLOCK)),
                group.ends_command.eq(loops.last),
                counting.eq(~loops.last),
            ]
        with m.If(self.start):
            m.d.sync += counting.eq(1)

        jump = loops.choose([c.jump_pool_x, c.jump_pool_y, c.jump_x, c.jump_y, c.jump_image])
        with m.If(self.start | loops.advance):
            rewind = self.start | loops.ends(_LOOPS_IN_BLOCK)
            m.d.sync += pixel.address.eq(Mux(rewind, c.origin, pixel.address + jump))

        def follow(
            position: Value, first: Value, stride: Value, output_stride: Value, inner: int
        ) -> None:
            """`inner` is this axis's loop in a pooling window; the outer one is two further."""
            window = Signal.like(position, reset_less=True, name="window")
            with m.If(self.start | loops.advance & loops.ends(inner + 3)):
                m.d.sync += [window.eq(first), position.eq(first)]
            with m.Elif(loops.advance & loops.ends(inner + 2)):
                m.d.sync += [window.eq(moved := window + output_stride), position.eq(moved)]
            with m.Elif(loops.advance & loops.ends(inner + 1)):
                m.d.sync += position.eq(window)
            with m.Elif(loops.advance & loops.ends(inner)):
                m.d.sync += position.eq(position + stride)

        follow(pixel.x, c.left, c.stride_x, c.output_stride_x, 0)
        follow(pixel.y, c.top, c.stride_y, c.output_stride_y, 1)
        return m
