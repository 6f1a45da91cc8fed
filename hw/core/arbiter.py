"""Decides which unit's burst goes to DDR next."""

from amaranth import Module, Signal
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw.core import dma, layouts, ports
from hw.lib.streams import delay, flow

READERS = ("fetch", "load", "weights")
_PAUSE_CYCLES = 3
"""A reader keeps its turn through a pause of this length between its bursts."""


class Arbiter(wiring.Component):
    """Commands come first. Of features and weights, those that are due sooner come next.

    A change of direction idles DDR, so writes wait until reads pause, the store unit's queue is
    half full or a command waits for them; then they all go.
    """

    fetch: In(ports.READER)
    """Reads of commands."""
    load: In(ports.READER)
    """Reads of features and tables."""
    weights: In(ports.READER)
    """Reads for the weight ring."""
    writer: In(ports.WRITER)
    """Writes of the store unit."""
    stores_awaited: In(1)
    """A command waits for a store, so writes are urgent."""
    reading: In(1)
    """The bus master has reads in flight."""
    bursts: Out(stream.Signature(dma.BURST))
    """The bursts, in the order granted."""
    write_data: Out(stream.Signature(layouts.WRITE_DATA))
    """The writer's beats."""
    read_data: In(flow(dma.TAGGED_DATA))
    """Beats from DDR, tagged with their reader's place in `READERS`."""

    def elaborate(self, platform: object) -> Module:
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
        load_asked, weights_asked = (self._lately(m, request) for request in (load, weights))
        load_first = delay(m, self.load.deadline <= self.weights.deadline, 1)
        quiet = ~(self.reading | fetch.valid | load_asked | weights_asked)
        m.d.sync += writing.eq(
            write.valid & (writing | quiet | self.writer.crowded | self.stores_awaited)
        )

        def grant(request: stream.Interface, tag: int = 0) -> None:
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
            grant(write)
        with m.Elif(fetch.valid):
            grant(fetch, READERS.index("fetch"))
        with m.Elif(load.valid & (load_first | ~weights_asked)):
            grant(load, READERS.index("load"))
        with m.Elif(weights.valid & (~load_first | ~load_asked)):
            grant(weights, READERS.index("weights"))
        return m

    def _lately(self, m: Module, request: stream.Interface) -> Signal:
        history = Signal(_PAUSE_CYCLES)
        asked = Signal()
        m.d.sync += [
            history.eq(history << 1 | request.valid),
            asked.eq(request.valid | history.any()),
        ]
        return asked
