"""The post-processor: bias or kept sums, then thresholds and pooling, or plain int32.

A pixel spends one cycle in each `Stage`:

    PICK     the drain picks a row; its kept sums are addressed
    SELECT   that row's sums are selected from the array's
    ADD      they are added to the bias, or to the kept sums
    COMPARE  the totals meet the thresholds and are kept; as int32, a beat is selected
    POOL     the codes join their window's maximum; as int32, the beat is halved if need be
    EMIT     the flipped codes, or the beat, go to the queue
"""

from enum import IntEnum

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import array, layouts, ports
from hw.lib import bitslice
from hw.lib.ram import Ram
from hw.lib.streams import Queue, delay, join

QUEUE_DEPTH = 256
_PIPELINE_RESULTS = 48
"""A round bound on the cycles from the sequencer to the queue's level and back through `room`.

Each may bring a result. sim_tests/formal/test_queues.py proves that the queue cannot overflow.
"""
_PIXEL = data.StructLayout(
    {"valid": 1, "ends_window": 1, "opens_block": 1, "resume": 1, "output": layouts.OUTPUT}
)


class Stage(IntEnum):
    """Cycles since a pixel was picked."""

    PICK = 0
    SELECT = 1
    ADD = 2
    COMPARE = 3
    POOL = 4
    EMIT = 5


def channel_gap(config: Config) -> int:
    """Cycles after a block's first group in which the next block's thresholds must not come."""
    to_pick = array.latency(config) - array.DONE_LEAD + 1  # the drain registers `done`
    return to_pick + Stage.POOL  # the last stage to copy a field of the channels


class PostProcess(wiring.Component):
    """Drains one pixel a cycle, or one in eight cycles as int32. It never stalls.

    The sequencer spaces the groups out accordingly, and ends one only while `room` is high.
    """

    array: ports.ArrayOutputs
    """The groups to drain."""
    weights: ports.RingWord
    """The ring's word, from which it takes each block's `isa.Channel`s."""
    room: ports.Room
    """Whether the sequencer may end another group."""
    results: stream.Interface
    """Beats of int32, or a qword of codes in the low half."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "array": In(ports.array_outputs(config)),
                "weights": In(ports.ring_word(config)),
                "room": Out(ports.ROOM),
                "results": Out(ports.BEATS),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        config = self._config
        m.submodules.queue = queue = Queue(layouts.BEAT, QUEUE_DEPTH)
        wiring.connect(m, queue.o, wiring.flipped(self.results))
        # When `room` falls, one group may be draining and another on its way.
        in_flight = 2 * isa.WIDE_BEATS * config.rows + _PIPELINE_RESULTS
        m.d.sync += self.room.available.eq(queue.level < QUEUE_DEPTH - in_flight)

        # The marks of the pixel in each stage.
        row, index, picked = self._drain(m)
        pixel = [picked]
        for _ in range(Stage.EMIT):
            pixel.append(delay(m, pixel[-1], 1, reset_less=False))

        coming = [
            Signal(layouts.of(isa.Channel), reset_less=True, name="next")
            for _ in range(config.num_pe)
        ]
        with m.If(self.array.take_channels):
            m.d.sync += join(coming, layouts.fields(self.weights.beats, layouts.QWORD))

        def current(field: str, stage: Stage) -> list[Value]:
            """A field of every channel, for the block of the pixel at `stage`."""
            held = [Signal.like(channel[field], reset_less=True, name=field) for channel in coming]
            with m.If(pixel[stage - 1].opens_block):
                m.d.sync += [now.eq(channel[field]) for now, channel in zip(held, coming)]
            return list(held)

        totals = self._add(m, row, index, pixel, current("bias", Stage.ADD))
        beat, beat_valid = self._serialise(m, totals, pixel[Stage.COMPARE])
        codes = self._threshold(
            m, totals, current("below", Stage.COMPARE), current("above", Stage.COMPARE)
        )
        pooled = self._pool(m, codes, pixel[Stage.POOL])
        flip = Cat(delay(m, Cat(current("flip", Stage.POOL)), 1))
        qword = Cat(_fill(plane ^ flip, isa.QWORD_LANES) for plane in pooled)
        leaving = pixel[Stage.EMIT]
        qword_valid = leaving.valid & leaving.ends_window & (leaving.output == isa.Output.CODES)
        m.d.sync += [
            queue.i.valid.eq(beat_valid | qword_valid),
            queue.i.payload.eq(
                Cat(Mux(qword_valid, qword, beat[: len(qword)]), beat[len(qword) :])
            ),
        ]
        return m

    def _drain(self, m: Module) -> tuple[Value, Value, data.View]:
        """Picks the rows in turn: (row, index among the kept sums, `_PIXEL`)."""
        group = Signal.like(self.array.done.payload, reset_less=True)
        row = Signal(range(max(self._config.rows, 2)), reset_less=True)
        turn = Signal(range(isa.WIDE_BEATS), reset_less=True)
        index = Signal(range(self._config.partial_pixels), reset_less=True)
        pixel = Signal(_PIXEL)
        draining = Signal()
        picks = draining & group.valid[0] & (turn == 0)
        m.d.comb += [
            pixel.valid.eq(picks),
            pixel.ends_window.eq(group.ends_window[0]),
            pixel.opens_block.eq(picks & group.opens_block),
            pixel.resume.eq(group.resume),
            pixel.output.eq(group.output),
        ]
        with m.If(group.output.is_int32):
            m.d.sync += turn.eq(turn + 1)
        with m.If(pixel.valid):
            m.d.sync += [index.eq(index + 1), group.opens_block.eq(0)]
        with m.If(~group.output.is_int32 | turn.all()):
            m.d.sync += [
                row.eq(row + 1),
                group.valid.eq(group.valid >> 1),
                group.ends_window.eq(group.ends_window >> 1),
            ]
        with m.If(self.array.done.valid):
            m.d.sync += [group.eq(self.array.done.payload), draining.eq(1), row.eq(0), turn.eq(0)]
            with m.If(self.array.done.payload.opens_command):
                m.d.sync += index.eq(0)
        return row, index, pixel

    def _add(
        self, m: Module, row: Value, index: Value, pixel: list[data.View], biases: list[Value]
    ) -> list[Value]:
        """Each channel's whole sum at `COMPARE`, where it holds until the next pixel's."""
        totals, row, written = [], delay(m, row, Stage.SELECT), delay(m, index, Stage.COMPARE)
        for pe, bias in enumerate(biases):
            m.submodules[f"kept{pe}"] = kept = Ram(isa.SUM_BITS, self._config.partial_pixels)
            term = delay(m, Array(sums[pe] for sums in self.array.sums)[row], 1)
            total = Signal(isa.SUM_BITS, reset_less=True)
            start = Mux(pixel[Stage.ADD].resume, kept.data, bias)
            m.d.sync += total.eq(Mux(pixel[Stage.ADD].valid, start + term, total))
            m.d.comb += [
                kept.address.eq(index),
                kept.write.eq(pixel[Stage.COMPARE].valid),
                kept.write_address.eq(written),
                kept.write_data.eq(total),
            ]
            totals.append(total)
        return totals

    def _serialise(self, m: Module, totals: list[Value], pixel: data.View) -> tuple[Value, Value]:
        """(beat, valid), at `EMIT` for a pixel's first beat."""
        beat = Signal(range(isa.WIDE_BEATS))
        valid = pixel.valid & pixel.output.is_int32 | (beat != 0)
        with m.If(valid):
            m.d.sync += beat.eq(beat + 1)
        halve = delay(m, pixel.output == isa.Output.HALF_SUMS, 1)
        lanes = []
        for lane in range(isa.VECTOR_LANES):
            total = delay(m, Array(totals[lane :: isa.VECTOR_LANES])[beat], 1)
            lanes.append(Mux(halve, total[1:], total[:-1]))
        return delay(m, Cat(lanes), 1), delay(
            m, valid, Stage.EMIT - Stage.COMPARE, reset_less=False
        )

    def _threshold(
        self, m: Module, totals: list[Value], below: list[Value], above: list[Value]
    ) -> tuple[Value, Value]:
        """The planes of the codes, at `POOL`. The sign is the middle threshold's verdict."""
        low, high = [], []
        for total, under, over in zip(totals, below, above):
            negative, size = total[-1], len(under)
            distance = Mux(negative, under, over)
            magnitude = Mux(negative, ~total, total)
            beyond = ~distance.all() & (magnitude[size:].any() | (magnitude[:size] >= distance))
            low.append(delay(m, beyond ^ negative, 1))
            high.append(~negative)
        return bitslice.name(m, Cat(low)), delay(m, Cat(high), 1)

    def _pool(self, m: Module, codes: tuple[Value, Value], pixel: data.View) -> tuple[Value, Value]:
        """The running maximum over a window's pixels, at `EMIT`."""
        low, high = (Signal.like(plane, reset_less=True, name="best") for plane in codes)
        inside = Signal()
        old_low, old_high = Mux(inside, low, 0), Mux(inside, high, 0)
        new_low, new_high = codes
        with m.If(pixel.valid):
            m.d.sync += [
                high.eq(old_high | new_high),
                low.eq(old_low & (old_high | ~new_high) | new_low & (new_high | ~old_high)),
                inside.eq(~pixel.ends_window),
            ]
        return low, high


def _fill(value: Value, width: int) -> Value:
    return Cat(value, [0] * (width - len(value)))
