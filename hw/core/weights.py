"""The weight ring, which refills itself from DDR as the sequencer frees it, across layers too."""

from amaranth import Cat, Module, Mux, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import array, features, layouts, ports
from hw.lib.ram import Ram
from hw.lib.streams import delay, fires, join

LATENCY = features.LATENCY + array.WEIGHT_LAG
"""Cycles from `address` to `word`."""
_LANE_BEATS = isa.WEIGHT_GROUP_PES * isa.QWORD_BYTES // isa.BEAT_BYTES
"""Each group of PEs has a memory, a lane of the ring, which is this wide."""


class WeightRing(wiring.Component):
    """Appends words at its head while the sequencer's tail leaves room. Reads never stall."""

    commands: stream.Interface
    """Each is taken once its last word has been asked for."""
    reader: ports.Reader
    """Reads the words."""
    access: ports.RingAccess
    """The ends of the ring, and the address to read."""
    word: ports.RingWord
    """The word at that address, `LATENCY` later."""

    def __init__(self, config: Config) -> None:
        self._config = config
        self._groups = config.num_pe // isa.WEIGHT_GROUP_PES
        super().__init__(
            {
                "commands": In(stream.Signature(layouts.of(isa.Weights))),
                "reader": Out(ports.READER),
                "access": In(ports.ring_access(config)),
                "word": Out(ports.ring_word(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        self._request(m)

        lanes = [
            Ram(_LANE_BEATS * layouts.BEAT, self._config.weight_words) for _ in range(self._groups)
        ]
        writing, written = self._receive(m)
        address = delay(m, self.access.address, LATENCY - Ram.LATENCY)
        for index, lane in enumerate(lanes):
            m.submodules[f"lane{index}"] = lane
            m.d.comb += [
                lane.write.eq(writing[index]),
                lane.write_address.eq(self.access.head),
                lane.write_data.eq(written),
                lane.address.eq(address),
            ]
        beats = [
            lane.data.word_select(i, layouts.BEAT) for lane in lanes for i in range(_LANE_BEATS)
        ]
        m.d.comb += join(self.word.beats, beats)
        return m

    def _receive(self, m: Module) -> tuple[Signal, Signal]:
        """Gathers a group's beats: (the lane to write them to, one-hot; the beats)."""
        response = self.reader.response
        next_beat = Signal(self._config.weight_beats, init=1)
        writing = Signal(self._groups)
        beats = Signal(_LANE_BEATS * layouts.BEAT, reset_less=True)
        m.d.sync += writing.eq(0)
        with m.If(response.valid):
            m.d.sync += [
                beats.eq(Cat(beats[layouts.BEAT :], response.payload.data)),
                writing.eq(next_beat[_LANE_BEATS - 1 :: _LANE_BEATS]),
                next_beat.eq(Mux(response.payload.last, 1, next_beat << 1)),
            ]
        with m.If(delay(m, response.valid & response.payload.last, 1, reset_less=False)):
            m.d.sync += self.access.head.eq(self.access.head + 1)
        return writing, beats

    def _request(self, m: Module) -> None:
        """One burst for each word. A freed word is read long before its refill can arrive."""
        c, request = self.commands.payload, self.reader.request
        requested = Signal.like(self.access.head)
        claimed = Signal.like(self.access.head)
        count = Signal.like(c.words)
        m.d.sync += claimed.eq(requested - self.access.tail)
        m.d.comb += self.reader.deadline.eq(c.deadline)
        last_group = c.last_group[: (self._groups - 1).bit_length()]
        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [
                    request.payload.address.eq(c.address[1:]),
                    request.payload.beats.eq((last_group + 1) * _LANE_BEATS),
                    count.eq(0),
                ]
                with m.If(self.commands.valid):
                    m.next = "COUNT"
            with m.State("COUNT"):
                m.next = "REQUEST"
                with m.If(count == c.words):
                    m.next = "RETIRE"
            with m.State("REQUEST"):
                m.d.comb += request.valid.eq(~claimed[-1])
                with m.If(fires(request)):
                    m.d.sync += [
                        request.payload.address.eq(request.payload.address + request.payload.beats),
                        requested.eq(requested + 1),
                        count.eq(count + 1),
                    ]
                    m.next = "COUNT"
            with m.State("RETIRE"):
                m.d.comb += self.commands.ready.eq(1)
                m.next = "IDLE"
