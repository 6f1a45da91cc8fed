"""The finish stage: bias or kept sums, then thresholds and pooling, or plain int32."""

from typing import Any

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import array, layouts
from hw.lib import bitslice
from hw.lib.ram import Ram
from hw.lib.streams import Queue, delay, flow, join

QUEUE_DEPTH = 256
_PIXEL = data.StructLayout(
    {"real": 1, "ends_window": 1, "opens_block": 1, "resume": 1, "output": 2}
)


def channel_gap(config: Config) -> int:
    """Cycles after a block's first group in which the next block's thresholds must not come."""
    return array.latency(config) + 3


class Finish(wiring.Component):
    """Drains one pixel a cycle, or one in eight cycles as int32. It never stalls.

    The walk spaces the groups out accordingly, and ends one only while `room` is high.
    """

    sums: Any
    done: Any
    weights: Any
    take_channels: Signal
    room: Signal
    results: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "sums": layouts.sums(config).flip().array(config.rows),
                "done": In(flow(layouts.group_marks(config))),
                "weights": layouts.ring_word(config).flip(),
                "take_channels": In(1),
                "room": Out(1),
                "results": Out(stream.Signature(layouts.BEAT)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self._config
        m.submodules.queue = queue = Queue(layouts.BEAT, QUEUE_DEPTH)
        wiring.connect(m, queue.o, wiring.flipped(self.results))
        in_flight = 2 * isa.WIDE_BEATS * config.rows + 48
        m.d.sync += self.room.eq(queue.level < QUEUE_DEPTH - in_flight)

        # pixel[n] is the pixel that the drain picked n cycles ago.
        row, index, picked = self._drain(m)
        pixel = [picked]
        for _ in range(5):
            pixel.append(delay(m, pixel[-1], 1, reset_less=False))

        coming = [
            Signal(layouts.of(isa.Channel), reset_less=True, name="next") for _ in self.sums[0]
        ]
        with m.If(self.take_channels):
            m.d.sync += join(coming, layouts.fields(self.weights, layouts.QWORD))

        def current(field: str, stage: int) -> list[Value]:
            """A field of every channel, for the block of the pixel at `stage`."""
            held = [Signal.like(channel[field], reset_less=True, name=field) for channel in coming]
            with m.If(pixel[stage - 1].opens_block):
                m.d.sync += [now.eq(channel[field]) for now, channel in zip(held, coming)]
            return list(held)

        totals = self._add(m, row, index, pixel, current("bias", 2))
        beat, beat_valid = self._serialise(m, totals, pixel[3])
        codes = self._threshold(m, totals, current("below", 3), current("above", 3))
        pooled = self._pool(m, codes, pixel[4])
        flip = Cat(delay(m, Cat(current("flip", 4)), 1))
        qword = Cat(_fill(plane ^ flip, isa.QWORD_LANES) for plane in pooled)
        qword_valid = pixel[5].real & pixel[5].ends_window & (pixel[5].output == isa.Output.CODES)
        m.d.sync += [
            queue.i.valid.eq(beat_valid | qword_valid),
            queue.i.payload.eq(
                Cat(Mux(qword_valid, qword, beat[: len(qword)]), beat[len(qword) :])
            ),
        ]
        return m

    def _drain(self, m: Module) -> tuple[Value, Value, Any]:
        """Picks the rows in turn: (row, index among the kept sums, `_PIXEL`)."""
        group = Signal.like(self.done.payload, reset_less=True)
        row = Signal(range(max(self._config.rows, 2)), reset_less=True)
        turn = Signal(range(isa.WIDE_BEATS), reset_less=True)
        index = Signal(range(self._config.partial_pixels), reset_less=True)
        pixel = Signal(_PIXEL)
        draining = Signal()
        m.d.comb += [
            pixel.real.eq(draining & group.real[0] & (turn == 0)),
            pixel.ends_window.eq(group.ends_window[0]),
            pixel.opens_block.eq(pixel.real & group.opens_block),
            pixel.resume.eq(group.resume),
            pixel.output.eq(group.output),
        ]
        with m.If(group.output[1]):
            m.d.sync += turn.eq(turn + 1)
        with m.If(pixel.real):
            m.d.sync += [index.eq(index + 1), group.opens_block.eq(0)]
        with m.If(~group.output[1] | turn.all()):
            m.d.sync += [
                row.eq(row + 1),
                group.real.eq(group.real >> 1),
                group.ends_window.eq(group.ends_window >> 1),
            ]
        with m.If(self.done.valid):
            m.d.sync += [group.eq(self.done.payload), draining.eq(1), row.eq(0), turn.eq(0)]
            with m.If(self.done.payload.opens_command):
                m.d.sync += index.eq(0)
        return row, index, pixel

    def _add(
        self, m: Module, row: Value, index: Value, pixel: list[Any], biases: list[Value]
    ) -> list[Value]:
        """Each channel's whole sum at stage 3, where it holds until the next pixel's."""
        totals, row, written = [], delay(m, row, 1), delay(m, index, 3)
        for pe, bias in enumerate(biases):
            m.submodules[f"kept{pe}"] = kept = Ram(isa.SUM_BITS, self._config.partial_pixels)
            term = delay(m, Array(sums[pe] for sums in self.sums)[row], 1)
            total = Signal(isa.SUM_BITS, reset_less=True)
            start = Mux(pixel[2].resume, kept.data, bias)
            m.d.sync += total.eq(Mux(pixel[2].real, start + term, total))
            m.d.comb += [
                kept.address.eq(index),
                kept.write.eq(pixel[3].real),
                kept.write_address.eq(written),
                kept.write_data.eq(total),
            ]
            totals.append(total)
        return totals

    def _serialise(self, m: Module, totals: list[Value], pixel: Any) -> tuple[Value, Value]:
        """(beat, valid), at stage 5 for a pixel's first beat."""
        beat = Signal(range(isa.WIDE_BEATS))
        valid = pixel.real & pixel.output[1] | (beat != 0)
        with m.If(valid):
            m.d.sync += beat.eq(beat + 1)
        halve = delay(m, pixel.output == isa.Output.HALF_SUMS, 1)
        lanes = []
        for lane in range(isa.VECTOR_LANES):
            total = delay(m, Array(totals[lane :: isa.VECTOR_LANES])[beat], 1)
            lanes.append(Mux(halve, total[1:], total[:-1]))
        return delay(m, Cat(lanes), 1), delay(m, valid, 2, reset_less=False)

    def _threshold(
        self, m: Module, totals: list[Value], below: list[Value], above: list[Value]
    ) -> tuple[Value, Value]:
        """The planes of the codes, at stage 4. The sign is the middle threshold's verdict."""
        low, high = [], []
        for total, under, over in zip(totals, below, above):
            negative, size = total[-1], len(under)
            distance = Mux(negative, under, over)
            magnitude = Mux(negative, ~total, total)
            beyond = ~distance.all() & (magnitude[size:].any() | (magnitude[:size] >= distance))
            low.append(delay(m, beyond ^ negative, 1))
            high.append(~negative)
        return bitslice.name(m, Cat(low)), delay(m, Cat(high), 1)

    def _pool(self, m: Module, codes: tuple[Value, Value], pixel: Any) -> tuple[Value, Value]:
        """The running maximum over a window's pixels, at stage 5."""
        low, high = (Signal.like(plane, reset_less=True, name="best") for plane in codes)
        inside = Signal()
        old_low, old_high = Mux(inside, low, 0), Mux(inside, high, 0)
        new_low, new_high = codes
        with m.If(pixel.real):
            m.d.sync += [
                high.eq(old_high | new_high),
                low.eq(old_low & (old_high | ~new_high) | new_low & (new_high | ~old_high)),
                inside.eq(~pixel.ends_window),
            ]
        return low, high


def _fill(value: Value, width: int) -> Value:
    return Cat(value, [0] * (width - len(value)))
