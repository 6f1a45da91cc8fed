"""Runs a convolution: for each group of pixels, one step for each entry of the tap table.

This is the only place where the array's pipeline stalls; all after it has a fixed latency.
"""

from amaranth import Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import layouts, ports, post_process
from hw.core.pixels import PixelCounter
from hw.lib.loops import Loops
from hw.lib.ram import Ram
from hw.lib.streams import Flow, delay, fires

STALLS = data.StructLayout({"weights": 1, "results": 1})


class ConvSequencer(wiring.Component):
    """Runs conv commands. `window` and the ring's address describe the same cycle."""

    commands: stream.Interface
    """Each is taken once its last step has been issued."""
    tables: Flow
    """Writes to the tap table."""
    ring: ports.RingAccess
    """Waits for weights, reads them and frees them."""
    result_room: ports.Room
    """A group's last step waits for this."""
    window: ports.Window
    """What the feature buffer and the array do in each cycle."""
    stalls: data.View
    """Why no step is taken in this cycle, for the counters."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "commands": In(stream.Signature(layouts.of(isa.Conv))),
                "tables": In(ports.TABLES),
                "ring": Out(ports.ring_access(config)),
                "result_room": In(ports.ROOM),
                "window": Out(ports.window(config)),
                "stalls": Out(STALLS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, c = self._config, self.commands.payload
        m.submodules.pixels = pixels = PixelCounter(config)
        m.d.comb += pixels.command.eq(c)

        group = Signal.like(pixels.groups.payload, reset_less=True)
        schedule = Signal(layouts.schedule(config))
        stepping = Signal()
        takes_step = Signal()
        ends_group = Signal()
        opens_block = Signal()
        opens_command = Signal()
        tap = Signal(range(config.tap_words), reset_less=True)
        steps = Loops(m, [c.last_step])

        # The post-processor needs time to drain a group, and to take up a block's thresholds.
        drain_cycles = Mux(c.output.is_int32, isa.WIDE_BEATS * config.rows, config.rows)
        drained = self._timer(m, ends_group, drain_cycles)
        channels_free = self._timer(m, ends_group & opens_block, post_process.channel_gap(config))
        m.d.comb += [
            takes_step.eq(stepping & (~steps.last | drained & self.result_room.available)),
            ends_group.eq(takes_step & steps.last),
            schedule.step.eq(takes_step),
            schedule.last.eq(ends_group),
            schedule.group.valid.eq(group.valid),
            schedule.group.ends_window.eq(group.ends_window),
            schedule.group.opens_block.eq(opens_block),
            schedule.group.opens_command.eq(opens_command),
            schedule.group.resume.eq(c.resume),
            schedule.group.output.eq(c.output),
            steps.start.eq(~stepping),
            steps.advance.eq(takes_step),
            self.stalls.results.eq(stepping & ~takes_step),
        ]
        with m.If(~stepping | ends_group):
            m.d.sync += [
                stepping.eq(fires(pixels.groups)),
                group.eq(pixels.groups.payload),
                tap.eq(c.taps),
            ]
        with m.Elif(takes_step):
            m.d.sync += tap.eq(tap + 1)
        with m.If(ends_group):
            m.d.sync += [opens_block.eq(0), opens_command.eq(0)]

        block = Signal(layouts.ring_position(config))
        block_end = Signal(layouts.ring_position(config))
        ahead = Signal(layouts.ring_position(config))
        m.d.sync += [block_end.eq(block + c.block_words), ahead.eq(self.ring.head - block_end)]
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
                    m.d.comb += schedule.channels.eq(1)
                    m.d.sync += opens_block.eq(1)
                    m.next = "GROUPS"
            with m.State("GROUPS"):
                m.d.comb += pixels.groups.ready.eq(~stepping | ends_group & ~group.ends_block)
                with m.If(ends_group & group.ends_block):
                    m.d.sync += block.eq(block_end)
                    with m.If(c.release):
                        m.d.sync += self.ring.tail.eq(block_end)
                    with m.If(group.ends_command):
                        m.next = "RETIRE"
                    with m.Else():
                        m.next = "SIZE"
            with m.State("RETIRE"):
                m.d.comb += self.commands.ready.eq(1)
                m.next = "IDLE"

        self._look_up_taps(m, tap, group, schedule, block)
        return m

    def _look_up_taps(
        self, m: Module, tap: Signal, group: data.View, schedule: data.View, block: Signal
    ) -> None:
        m.submodules.taps = table = Ram(layouts.STEP.size, self._config.tap_words)
        m.d.comb += [
            table.write.eq(self.tables.valid & (self.tables.payload.target == isa.Target.TAPS)),
            table.write_address.eq(self.tables.payload.address),
            table.write_data.eq(self.tables.payload.data),
            table.address.eq(tap),
        ]
        scheduled = delay(m, schedule, Ram.LATENCY, reset_less=False)
        step, c = layouts.STEP(table.data), self.commands.payload
        m.d.comb += [
            self.window.pixels.eq(delay(m, group.pixels, Ram.LATENCY)),
            self.window.width.eq(delay(m, c.width, Ram.LATENCY)),
            self.window.height.eq(delay(m, c.height, Ram.LATENCY)),
            self.window.a.eq(step.a),
            self.window.b.eq(step.b),
            *(self.window.control[name].eq(scheduled[name]) for name, _ in scheduled.shape()),
            self.window.control.carry.eq(step.carry),
            self.ring.address.eq(
                delay(m, block, Ram.LATENCY) + Mux(scheduled.channels, 0, step.word)
            ),
        ]

    def _timer(self, m: Module, start: Value, cycles: ValueLike) -> Signal:
        """High from `cycles` after `start` on."""
        left = Signal(6)
        expired = Signal(init=1)
        with m.If(start):
            m.d.sync += [left.eq(cycles), expired.eq(0)]
        with m.Elif(~expired):
            # `left` starts a cycle after `start`, and `expired` follows it by another.
            m.d.sync += [left.eq(left - 1), expired.eq(left <= 2)]
        return expired
