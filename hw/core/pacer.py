"""Spaces the groups out for the post-processor, which cannot stall."""

from amaranth import Cat, Module, Mux, Signal, Value, ValueLike
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import array, layouts, requantiser
from hw.core.pooling import CODE_DIGITS
from hw.core.stages import Stage
from hw.lib.streams import Flow, delay, flow


def channel_gap(config: Config) -> int:
    """Cycles from the last step of a block's first group to the next block's first channel word."""
    to_pick = array.latency(config) - array.DONE_LEAD + 1  # the drain registers `done`
    return to_pick + requantiser.LAST_COPY - array.WEIGHT_LAG


def flush_cycles(config: Config) -> int:
    """Cycles that a command of another kind must leave after a drain, so as not to overtake it.

    The worst case is a beat of int32 from depthwise steps, after a code's last digit.
    """
    return array.depthwise_lead(config) + Stage.EMIT + CODE_DIGITS - 1 - Stage.MULTIPLY


class Pacer(wiring.Component):
    """Each output is low from the cycle after the group that it waits for."""

    command: data.View
    """The `isa.Conv`. It must have held still for two cycles before an output counts."""
    ended: Flow
    """The marks of each group, with its last step."""
    drained: Signal
    """The next group may end."""
    may_open: Signal
    """If that is a command's first, it may end from the next cycle on."""
    channels_free: Signal
    """The next block's channels may be read from the next cycle on."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "command": In(layouts.of(isa.Conv)),
                "ended": In(flow(layouts.group_marks(config))),
                "drained": Out(1),
                "may_open": Out(1),
                "channels_free": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config, c, ends, group = self._config, self.command, self.ended.valid, self.ended.payload
        split = Mux(c.split[1], 2, c.split)
        longest = layouts.MAX_PARTS * isa.WIDE_BEATS
        pixel_cycles = delay(m, ((c.last_part_cycle + 1) << split)[: longest.bit_length()], 1)
        drain_cycles = pixel_cycles
        for row in range(1, config.rows):
            drain_cycles = Mux(
                group.valid[row], delay(m, pixel_cycles * (row + 1), 1), drain_cycles
            )
        drained = _timer(m, ends, drain_cycles)
        flushed = _timer(m, ends | ~drained, flush_cycles(config))
        channels_free = _timer(m, ends & group.opens_block, channel_gap(config) - 1)

        # A command may follow closely if it takes the same way through the pipeline as the last
        # one, finds none of that one's digits still leaving, and reads nothing that it wrote.
        way = Cat(c.output, c.depthwise)
        last_way = Signal(len(way))
        had_digits = Signal()
        with m.If(ends):
            m.d.sync += [last_way.eq(way), had_digits.eq(c.last_digit != 0)]
        may_follow = delay(m, (way == last_way) & ~had_digits & ~c.adds, 1)
        m.d.comb += [
            self.drained.eq(drained),
            self.may_open.eq(flushed | may_follow),
            self.channels_free.eq(channels_free),
        ]
        return m


def _timer(m: Module, start: Value, cycles: ValueLike) -> Signal:
    """High from `cycles` after `start` on; two at least."""
    left = Signal(len(Value.cast(cycles)))
    expired = Signal(init=1)
    with m.If(start):
        m.d.sync += [left.eq(cycles), expired.eq(0)]
    with m.Elif(~expired):
        # `left` starts a cycle after `start`, and `expired` follows it by another.
        m.d.sync += [left.eq(left - 1), expired.eq(left <= 2)]
    return expired
