"""Decides which unit's burst goes to DDR next."""

from typing import Any

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.core import dma, layouts
from hw.lib.streams import delay, flow

READERS = ("fetch", "load", "weights")


class Arbiter(wiring.Component):
    """Commands come first. Of features and weights, those that are due sooner come next.

    A change of direction idles DDR, so writes wait until reads pause, the store unit's queue is
    half full or a command waits for them; then they all go.
    """

    fetch: Any
    load: Any
    weights: Any
    writer: Any
    stores_awaited: Signal
    reading: Signal
    bursts: Any
    write_data: Any
    read_data: Any

    def __init__(self) -> None:
        super().__init__(
            {
                **{name: In(layouts.READER) for name in READERS},
                "writer": In(layouts.WRITER),
                "stores_awaited": In(1),
                "reading": In(1),
                "bursts": Out(stream.Signature(dma.BURST)),
                "write_data": Out(stream.Signature(layouts.WRITE_DATA)),
                "read_data": In(flow(dma.TAGGED_DATA)),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        wiring.connect(m, wiring.flipped(self.writer.data), wiring.flipped(self.write_data))
        readers = [getattr(self, name) for name in READERS]
        for tag, reader in enumerate(readers):
            m.d.comb += [
                reader.response.valid.eq(
                    self.read_data.valid & (self.read_data.payload.tag == tag)
                ),
                reader.response.payload.eq(self.read_data.payload.beat),
            ]

        fetch, load, weights = (reader.request for reader in readers)
        write = self.writer.request
        writing = Signal()
        # A reader pauses for a few cycles between its bursts, which must not cost it its turn.
        load_asked, weights_asked = (self._lately(m, request) for request in (load, weights))
        load_first = delay(m, self.load.deadline <= self.weights.deadline, 1)
        quiet = ~(self.reading | fetch.valid | load_asked | weights_asked)
        m.d.sync += writing.eq(
            write.valid & (writing | quiet | self.writer.crowded | self.stores_awaited)
        )

        def grant(request: Any, tag: int) -> None:
            burst = self.bursts.payload
            m.d.sync += [
                self.bursts.valid.eq(1),
                burst.address.eq(request.payload.address),
                burst.beats.eq(request.payload.beats),
                burst.write.eq(request is write),
                burst.tag.eq(tag),
                request.ready.eq(1),
            ]

        # A request is acknowledged a cycle after it was copied, while the copy bars the next.
        m.d.sync += [request.ready.eq(0) for request in (fetch, load, weights, write)]
        with m.If(self.bursts.valid):
            m.d.sync += self.bursts.valid.eq(~self.bursts.ready)
        with m.Elif(writing & write.valid):
            grant(write, 0)
        with m.Elif(fetch.valid):
            grant(fetch, 0)
        with m.Elif(load.valid & (load_first | ~weights_asked)):
            grant(load, 1)
        with m.Elif(weights.valid & (~load_first | ~load_asked)):
            grant(weights, 2)
        return m

    def _lately(self, m: Module, request: Any) -> Any:
        history = Signal(3)
        asked = Signal()
        m.d.sync += [
            history.eq(history << 1 | request.valid),
            asked.eq(request.valid | history.any()),
        ]
        return asked
