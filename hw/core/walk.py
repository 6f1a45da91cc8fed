"""The kn2row walk: for each group of pixels, one step for each entry of the tap table.

This is the only place where the array's pipeline stalls; all after it has a fixed latency.
"""

from typing import Any

from amaranth import Module, Mux, Signal
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import finish, layouts
from hw.core.pixels import PixelCounter
from hw.lib.loops import Loops
from hw.lib.ram import Ram
from hw.lib.streams import delay, fires, flow

STALLS = data.StructLayout({"weights": 1, "results": 1})


def ring_position(config: Config) -> range:
    """Counts words modulo twice the ring's size, which tells a full ring from an empty one."""
    return range(2 * config.weight_words)


def issued(config: Config) -> data.StructLayout:
    """One cycle of work for the buffers and the array."""
    return data.StructLayout(
        {
            "pixels": data.ArrayLayout(layouts.PIXEL, config.rows),
            "a": layouts.of(isa.Tap),
            "b": layouts.of(isa.Tap),
            "width": isa.COORDINATE_BITS - 1,
            "height": isa.COORDINATE_BITS - 1,
        }
    )


class Walk(wiring.Component):
    """Runs conv commands. `window`, `pace` and `weight_address` describe the same cycle."""

    commands: Any
    tables: Any
    ring_head: Signal
    ring_tail: Signal
    result_room: Signal
    window: Any
    pace: Any
    weight_address: Signal
    stalls: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(stream.Signature(layouts.of(isa.Conv))),
                "tables": In(flow(layouts.TABLE_WRITE)),
                "ring_head": In(ring_position(config)),
                "ring_tail": Out(ring_position(config)),
                "result_room": In(1),
                "window": Out(issued(config)),
                "pace": Out(layouts.pace(config)),
                "weight_address": Out(range(config.weight_words)),
                "stalls": Out(STALLS),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config, c = self._config, self.commands.payload
        m.submodules.pixels = pixels = PixelCounter(config)
        m.d.comb += pixels.command.eq(c)

        group = Signal.like(pixels.groups.payload, reset_less=True)
        pace = Signal(layouts.pace(config))
        stepping = Signal()
        opens_block = Signal()
        opens_command = Signal()
        tap = Signal(range(config.tap_words), reset_less=True)
        steps = Loops(m, [c.last_step])

        # The finish stage needs time to drain a group, and to take up a block's thresholds.
        wide = c.output[1]
        drained = self._timer(m, pace.last, Mux(wide, isa.WIDE_BEATS * config.rows, config.rows))
        channels_free = self._timer(m, pace.last & opens_block, finish.channel_gap(config))
        m.d.comb += [
            pace.step.eq(stepping & (~steps.last | drained & self.result_room)),
            pace.last.eq(pace.step & steps.last),
            pace.group.real.eq(group.real),
            pace.group.ends_window.eq(group.ends_window),
            pace.group.opens_block.eq(opens_block),
            pace.group.opens_command.eq(opens_command),
            pace.group.resume.eq(c.resume),
            pace.group.output.eq(c.output),
            steps.start.eq(~stepping),
            steps.step.eq(pace.step),
            self.stalls.results.eq(stepping & ~pace.step),
        ]
        with m.If(~stepping | pace.last):
            m.d.sync += [
                stepping.eq(fires(pixels.groups)),
                group.eq(pixels.groups.payload),
                tap.eq(c.taps),
            ]
        with m.Elif(pace.step):
            m.d.sync += tap.eq(tap + 1)
        with m.If(pace.last):
            m.d.sync += [opens_block.eq(0), opens_command.eq(0)]

        block = Signal(ring_position(config))
        block_end = Signal(ring_position(config))
        ahead = Signal(ring_position(config))
        m.d.sync += [block_end.eq(block + c.block_words), ahead.eq(self.ring_head - block_end)]
        arrived = ~ahead[-1]
        with m.FSM():
            with m.State("IDLE"):
                m.d.comb += pixels.start.eq(self.commands.valid)
                m.d.sync += [block.eq(c.ring), opens_command.eq(1)]
                with m.If(self.commands.valid):
                    m.next = "SIZE"
            with m.State("SIZE"):
                m.next = "COMPARE"
            with m.State("COMPARE"):
                m.next = "CHANNELS"
            with m.State("CHANNELS"):
                m.d.comb += self.stalls.weights.eq(~arrived)
                with m.If(arrived & channels_free):
                    m.d.comb += pace.channels.eq(1)
                    m.d.sync += opens_block.eq(1)
                    m.next = "GROUPS"
            with m.State("GROUPS"):
                m.d.comb += pixels.groups.ready.eq(~stepping | pace.last & ~group.ends_block)
                with m.If(pace.last & group.ends_block):
                    m.d.sync += block.eq(block_end)
                    with m.If(c.release):
                        m.d.sync += self.ring_tail.eq(block_end)
                    with m.If(group.ends_command):
                        m.next = "RETIRE"
                    with m.Else():
                        m.next = "SIZE"
            with m.State("RETIRE"):
                m.d.comb += self.commands.ready.eq(1)
                m.next = "IDLE"

        self._look_up_taps(m, tap, group, pace, block)
        return m

    def _look_up_taps(self, m: Module, tap: Signal, group: Any, pace: Any, block: Signal) -> None:
        m.submodules.taps = table = Ram(layouts.STEP.size, self._config.tap_words)
        m.d.comb += [
            table.write.eq(self.tables.valid & (self.tables.payload.target == isa.Target.TAPS)),
            table.write_address.eq(self.tables.payload.address),
            table.write_data.eq(self.tables.payload.data),
            table.address.eq(tap),
        ]
        step, c = layouts.STEP(table.data), self.commands.payload
        m.d.comb += [
            self.window.pixels.eq(delay(m, group.pixels, Ram.LATENCY)),
            self.window.width.eq(delay(m, c.width, Ram.LATENCY)),
            self.window.height.eq(delay(m, c.height, Ram.LATENCY)),
            self.window.a.eq(step.a),
            self.window.b.eq(step.b),
            self.pace.eq(delay(m, pace, Ram.LATENCY, reset_less=False)),
            self.pace.carry.eq(step.carry),
            self.weight_address.eq(
                delay(m, block, Ram.LATENCY) + Mux(self.pace.channels, 0, step.word)
            ),
        ]

    def _timer(self, m: Module, start: Any, cycles: Any) -> Signal:
        """High from `cycles` after `start` on."""
        left = Signal(6)
        expired = Signal(init=1)
        with m.If(start):
            m.d.sync += [left.eq(cycles), expired.eq(0)]
        with m.Elif(~expired):
            m.d.sync += [left.eq(left - 1), expired.eq(left <= 2)]
        return expired
