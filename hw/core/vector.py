"""The vector unit's arithmetic: scale, bias, add, maximum and ReLU of int32, on the DSPs."""

from amaranth import Cat, Const, Module, Mux, Signal, Value, signed
from amaranth.lib import data, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.core import layouts, ports
from hw.lib.loops import Loops
from hw.lib.ram import Ram
from hw.lib.streams import Queue, SkidBuffer, delay, fires

LANES = data.ArrayLayout(signed(32), isa.VECTOR_LANES)
QUEUE_DEPTH = 64
_MULTIPLY_LATENCY = 3
_SHIFT_LATENCY = 2


class Vector(wiring.Component):
    """Takes one beat of one term a cycle. Its inputs stall while its queue is half full."""

    job: In(ports.VECTOR_JOB)
    """The command, its sums from the array, and its results."""
    tables: In(ports.TABLES)
    """Writes to the multipliers and the biases."""
    operands: In(ports.BEATS)
    """The terms that come from DDR."""
    working: Out(1)
    """It took a beat in the cycle before."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        c = self.job.command
        m.submodules.operands = operands = SkidBuffer(layouts.BEAT)
        wiring.connect(m, wiring.flipped(self.operands), operands.i)
        m.submodules.queue = queue = Queue(layouts.BEAT, QUEUE_DEPTH)
        wiring.connect(m, queue.o, wiring.flipped(self.job.items))

        loops = Loops(m, [Const(isa.WIDE_BEATS - 1), c.last_term, c.last_item])
        beat = Signal(range(isa.WIDE_BEATS))
        first_term = Signal(init=1)
        goes_on = Signal()
        array_is_next = Signal()
        running = delay(m, goes_on, 1, reset_less=False)
        from_array = delay(m, array_is_next, 1)
        room = delay(m, queue.level < QUEUE_DEPTH // 2, 1, reset_less=False)
        ends_term = loops.advance & loops.ends(1)
        m.d.comb += [
            loops.start.eq(~running),
            loops.advance.eq(fires(self.job.sums) | fires(operands.o)),
            goes_on.eq(self.job.start | running & ~(loops.advance & loops.last)),
            array_is_next.eq(c.from_array & Mux(ends_term, loops.ends(2), first_term)),
        ]
        m.d.sync += [
            self.job.sums.ready.eq(goes_on & room & array_is_next),
            operands.o.ready.eq(goes_on & room & ~array_is_next),
            self.working.eq(loops.advance),
        ]
        with m.If(loops.advance):
            m.d.sync += beat.eq(beat + 1)
        with m.If(ends_term):
            m.d.sync += first_term.eq(loops.ends(2))

        operand = Mux(from_array, self.job.sums.payload, operands.o.payload)
        values = LANES(delay(m, operand, Ram.LATENCY))
        multipliers = self._table(
            m, isa.Target.MULTIPLIERS, Cat(beat, ~first_term, c.slot), isa.MULTIPLIER_BITS
        )
        to_shifter = Ram.LATENCY + _MULTIPLY_LATENCY
        to_adder = to_shifter + _SHIFT_LATENCY
        biases = self._table(
            m, isa.Target.BIASES, Cat(delay(m, beat, to_adder - Ram.LATENCY), c.slot), 32
        )
        shift = delay(m, Mux(delay(m, first_term, to_shifter - 1), c.first_shift, c.other_shift), 1)
        valid = delay(m, loops.advance, to_adder, reset_less=False)
        first = delay(m, first_term, to_adder)

        results = []
        for lane, (multiplier, bias) in enumerate(zip(multipliers, biases)):
            term = _shift_right(m, _multiply(m, values[lane], multiplier), shift)
            # The running results of an item's beats go round, so each meets its next term.
            ring = [Signal(signed(32), reset_less=True, name="sum") for _ in range(isa.WIDE_BEATS)]
            so_far = Mux(first, bias, ring[-1])
            merged = Mux(c.maximum, Mux(so_far < term, term, so_far), so_far + term)
            with m.If(valid):
                m.d.sync += [later.eq(earlier) for later, earlier in zip(ring, [merged, *ring])]
            results.append(Mux(c.relu & (ring[0] < 0), 0, ring[0])[:32])
        last_term = delay(m, loops.on_last_turn(1), to_adder)
        m.d.sync += [
            queue.i.valid.eq(delay(m, valid & last_term, 1, reset_less=False)),
            queue.i.payload.eq(Cat(results)),
        ]
        return m

    def _table(self, m: Module, target: isa.Target, address: Value, width: int) -> list[Value]:
        """A signed coefficient for each lane."""
        table, write = Ram(width * isa.VECTOR_LANES, 1 << len(address)), self.tables.payload
        m.submodules[target.name.lower()] = table
        m.d.comb += [
            table.write.eq(self.tables.valid & (write.target == target)),
            table.write_address.eq(write.address),
            table.write_data.eq(Cat(lane[:width] for lane in LANES(write.data))),
            table.address.eq(address),
        ]
        return [table.data.word_select(i, width).as_signed() for i in range(isa.VECTOR_LANES)]


def _multiply(m: Module, a: Value, b: Value) -> Value:
    """In halves, each of which fits any vendor's multiplier."""
    a_split, b_split = len(a) // 2, len(b) // 2
    b_low, b_high = b[:b_split], b[b_split:].as_signed()
    halves = []
    for half in (a[:a_split], a[a_split:].as_signed()):
        low, high = delay(m, half * b_low, 1), delay(m, half * b_high, 1)
        halves.append(delay(m, _add_shifted(low, high, b_split), 1))
    return delay(m, _add_shifted(halves[0], halves[1], a_split), 1)


def _add_shifted(low: Value, high: Value, shift: int) -> Value:
    """low + (high << shift), with no adder on the bits that only `low` has."""
    return Cat(low[:shift], low.shift_right(shift) + high).as_signed()


def _shift_right(m: Module, value: Value, shift: Value) -> Value:
    """By whole bytes, and then by the seven bits at most that remain."""
    coarse = delay(m, (value >> Cat(Const(0, 3), shift[3:]))[: 32 + 7], 1)
    return delay(m, (coarse >> delay(m, shift[:3], 1))[:32].as_signed(), 1)
