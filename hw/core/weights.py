"""The weight ring, which refills itself from DDR as the sequencer frees it, across layers too."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import array, features, layouts, ports
from hw.lib.ram import Ram
from hw.lib.streams import delay, fires, join

LATENCY = features.LATENCY + array.WEIGHT_LAG
"""Cycles from `address` to `word`."""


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

        response = self.reader.response
        next_lane = Signal(self._config.weight_beats, init=1)
        writing = Signal.like(next_lane, init=0)
        m.d.sync += writing.eq(0)
        with m.If(response.valid):
            m.d.sync += [writing.eq(next_lane), next_lane.eq(next_lane.rotate_left(1))]
        with m.If(writing[-1]):
            m.d.sync += self.access.head.eq(self.access.head + 1)

        beat = delay(m, response.payload.data, 1)
        address = delay(m, self.access.address, LATENCY - Ram.LATENCY)
        lanes = [Ram(layouts.BEAT, self._config.weight_words) for _ in range(len(writing))]
        for index, lane in enumerate(lanes):
            m.submodules[f"lane{index}"] = lane
            m.d.comb += [
                lane.write.eq(writing[index]),
                lane.write_address.eq(self.access.head),
                lane.write_data.eq(beat),
                lane.address.eq(address),
            ]
        m.d.comb += join(self.word.beats, [lane.data for lane in lanes])
        return m

    def _request(self, m: Module) -> None:
        """One burst for each word. A freed word is read long before its refill can arrive."""
        c, request = self.commands.payload, self.reader.request
        requested = Signal.like(self.access.head)
        claimed = Signal.like(self.access.head)
        count = Signal.like(c.words)
        m.d.sync += claimed.eq(requested - self.access.tail)
        m.d.comb += [
            request.payload.beats.eq(self._config.weight_beats),
            self.reader.deadline.eq(c.deadline),
        ]
        with m.FSM():
            with m.State("IDLE"):
                m.d.sync += [request.payload.address.eq(c.address[1:]), count.eq(0)]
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
