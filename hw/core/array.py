"""The PE array: `rows` pixels x `num_pe` outputs x two qwords of inputs, every cycle."""

from typing import Any

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import layouts
from hw.lib import bitslice
from hw.lib.streams import delay, flow, join

TAP_PAIR = data.ArrayLayout(layouts.QWORD, 2)
WEIGHT_LAG = 1
"""The weights come this long after the codes, which first go through the pair table."""
DONE_LEAD = 2
"""`Array.done` comes this long before the sums, in time to fetch what they are added to."""


def _term_width(num_pe: int) -> int:
    return (isa.PAIR_MAX * num_pe).bit_length()


def _tree_latency(num_pe: int) -> int:
    return bitslice.latency([num_pe] * 3, _term_width(num_pe))


def latency(config: Config) -> int:
    """Cycles from the codes of a pixel's last step to its sums."""
    return WEIGHT_LAG + _tree_latency(config.num_pe) + 3


class Row(wiring.Component):
    """The PEs of one pixel. Each adds up wa * a + wb * b + `isa.PAIR_EXCESS` over the lanes.

    The row makes a + b and a + 3 - b once. A PE picks one of them and may invert it, which takes
    three 4-input LUTs for two products. `negate` and `differ` have a plane of weights for each
    lane. It never stalls.
    """

    codes: Any
    negate: Any
    differ: Any
    step: Signal
    carry: Signal
    last: Signal
    sums: Any

    def __init__(self, config: Config) -> None:
        self._num_pe = config.num_pe
        super().__init__(
            {
                "codes": In(TAP_PAIR),
                "negate": In(config.num_pe).array(config.num_pe),
                "differ": In(config.num_pe).array(config.num_pe),
                "step": In(1),
                "carry": In(2),
                "last": In(1),
                "sums": layouts.sums(config),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        width = _term_width(self._num_pe)
        columns = bitslice.reduce_to_two(m, self._pair_terms(m), width)
        tree = _tree_latency(self._num_pe)
        step, carry = (delay(m, flag, WEIGHT_LAG + tree + 1) for flag in (self.step, self.carry))
        last = delay(m, self.last, WEIGHT_LAG + tree + 2)
        for pe in range(self._num_pe):
            first, second = (
                Cat(column[i][pe] if len(column) > i else 0 for column in columns) for i in (0, 1)
            )
            term = Signal(width, reset_less=True)
            total = Signal(isa.ACCUMULATOR_BITS, reset_less=True)
            held = Signal(isa.ACCUMULATOR_BITS, reset_less=True)
            m.d.sync += term.eq(first + second)
            # The order is `isa.Carry`'s.
            carried = Mux(
                carry[1],
                Mux(carry[0], total << 2, total << 1)[: len(total)],
                Mux(carry[0], total, 0),
            )
            m.d.sync += total.eq(Mux(step, carried + term, total))
            m.d.sync += held.eq(Mux(last, total, held))
            m.d.comb += self.sums[pe].eq(held)
        return m

    def _pair_terms(self, m: Module) -> bitslice.Columns:
        """Every PE's 3-bit term for each lane, as planes across the PEs."""
        count = self._num_pe
        a, b = ([tap[:count], tap[isa.QWORD_LANES :][:count]] for tap in self.codes)
        alike = [bitslice.register(m, plane) for plane in bitslice.add_two_bit(a, b)]
        unlike = [bitslice.register(m, plane) for plane in bitslice.add_two_bit(a, [~b[0], ~b[1]])]
        columns: bitslice.Columns = [[], [], []]
        for lane, (negate, differ) in enumerate(zip(self.negate, self.differ)):
            for column, plus, minus in zip(columns, alike, unlike):
                chosen = Mux(minus[lane], differ, 0) | Mux(plus[lane], ~differ, 0)
                column.append(bitslice.name(m, chosen ^ negate))
        return columns


class Array(wiring.Component):
    """The rows, which share their weights. Each group's `sums` hold until the next group's."""

    codes: Any
    pace: Any
    weights: Any
    sums: Any
    done: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "codes": In(TAP_PAIR).array(config.rows),
                "pace": In(layouts.pace(config)),
                "weights": layouts.ring_word(config).flip(),
                "sums": layouts.sums(config).array(config.rows),
                "done": Out(flow(layouts.group_marks(config))),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        # A PE's weights lie together in the ring, so its block RAM can be placed beside it.
        halves, count = layouts.fields(self.weights, isa.QWORD_LANES), self._config.num_pe
        negate, differ = (
            bitslice.transpose(m, [half[:count] for half in halves[first::2]]) for first in (0, 1)
        )
        for index, (codes, sums) in enumerate(zip(self.codes, self.sums)):
            m.submodules[f"row{index}"] = row = Row(self._config)
            m.d.comb += [
                row.codes.eq(codes),
                *join([row.negate, row.differ], [negate, differ]),
                row.step.eq(self.pace.step),
                row.carry.eq(self.pace.carry),
                row.last.eq(self.pace.last),
                *join(sums, row.sums),
            ]
        early = latency(self._config) - DONE_LEAD
        m.d.comb += [
            self.done.valid.eq(delay(m, self.pace.last, early, reset_less=False)),
            self.done.payload.eq(delay(m, self.pace.group, early)),
        ]
        return m
