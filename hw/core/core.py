"""Joins the units.

DDR -> fetch -> load -> features -+-> array -> finish -> store (vector, search) -> DDR
             -> weights ----------+                                             -> features
"""

from typing import Any

from amaranth import ClockDomain, ClockSignal, DomainRenamer, Module, ResetSignal, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, connect, flipped

from hw import registers
from hw.config import Config
from hw.core import array, features
from hw.core.arbiter import Arbiter
from hw.core.dma import Dma
from hw.core.fetch import Fetch
from hw.core.finish import Finish
from hw.core.load import Load
from hw.core.monitor import Monitor
from hw.core.register_file import RegisterFile
from hw.core.store import Store
from hw.core.supervisor import Supervisor
from hw.core.walk import Walk
from hw.core.weights import WeightRing
from hw.lib import avalon
from hw.lib.streams import delay, fires, join


class Core(wiring.Component):
    """The accelerator, on one clock. It touches the bus only between a start and `irq`."""

    bus: Any
    registers: Any
    irq: Signal

    def __init__(self, config: Config) -> None:
        self.config = config
        super().__init__(
            {
                "bus": Out(avalon.BURST_PORT),
                "registers": In(avalon.register_port(registers.SPAN)),
                "irq": Out(1),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        config = self.config
        m.submodules.register_file = register_file = RegisterFile(config)
        m.submodules.supervisor = supervisor = Supervisor()
        m.submodules.monitor = monitor = Monitor()
        m.submodules.dma = dma = Dma()

        halt = Signal(init=1)
        m.d.sync += halt.eq(supervisor.halt)
        # `halt` covers the power-on reset too, so one flip-flop is the units' whole reset.
        m.domains.run = ClockDomain(local=True)
        m.d.comb += [ClockSignal("run").eq(ClockSignal()), ResetSignal("run").eq(halt)]

        def unit(name: str, component: Any) -> Any:
            """Adds a unit that is held in reset outside a run."""
            m.submodules[name] = DomainRenamer("run")(component)
            return component

        arbiter = unit("arbiter", Arbiter())
        fetch = unit("fetch", Fetch())
        load = unit("load", Load())
        weights = unit("weight_ring", WeightRing(config))
        walk = unit("walk", Walk(config))
        buffer = unit("features", features.FeatureBuffer(config))
        pes = unit("array", array.Array(config))
        finish = unit("finish", Finish(config))
        store = unit("store", Store())

        for source, *sinks in (
            (flipped(self.registers), register_file.port),
            (dma.bus, flipped(self.bus)),
            (arbiter.bursts, dma.bursts),
            (arbiter.write_data, dma.write_data),
            (dma.read_data, arbiter.read_data),
            (fetch.reader, arbiter.fetch),
            (load.reader, arbiter.load),
            (weights.reader, arbiter.weights),
            (store.writer, arbiter.writer),
            (fetch.loads, load.commands),
            (fetch.weights, weights.commands),
            (fetch.convs, walk.commands),
            (fetch.stores, store.commands),
            (load.features, buffer.loaded),
            (load.tables, walk.tables, store.tables),
            (load.operands, store.operands),
            (pes.done, finish.done),
            (finish.results, store.results),
            (store.features, buffer.stored),
        ):
            connect(m, source, *sinks)

        pace = delay(m, walk.pace, features.LATENCY)
        m.d.comb += [
            walk.ring_head.eq(weights.head),
            walk.result_room.eq(finish.room),
            weights.tail.eq(walk.ring_tail),
            weights.address.eq(walk.weight_address),
            buffer.window.eq(walk.window),
            pes.pace.eq(pace),
            *join(pes.weights, weights.word),
            *join(pes.codes, buffer.codes),
            *join(finish.sums, pes.sums),
            *join(finish.weights, weights.word),
            finish.take_channels.eq(delay(m, pace.channels, array.WEIGHT_LAG)),
            fetch.list_address.eq(register_file.list_address),
            fetch.list_length.eq(register_file.list_length),
            fetch.progress.eq(monitor.progress),
            arbiter.stores_awaited.eq(fetch.stores_awaited),
            arbiter.reading.eq(dma.reading),
            dma.window.eq(register_file.window),
            dma.stop.eq(supervisor.halt),
        ]

        events, pending = monitor.events, supervisor.pending
        loads_queued, weights_queued, convs_queued, stores_queued = fetch.pending
        m.d.comb += [
            supervisor.control.eq(register_file.control),
            supervisor.bad_command.eq(fetch.fault),
            supervisor.outside_window.eq(dma.outside),
            supervisor.settled.eq(dma.settled),
            supervisor.moving.eq(
                events.array_busy | events.vector_busy | events.read_beats | events.write_beats
            ),
            pending.bus_pending.eq(dma.busy),
            pending.fetch_pending.eq(fetch.fetching),
            pending.load_pending.eq(loads_queued | load.busy),
            pending.weights_pending.eq(weights_queued),
            pending.conv_pending.eq(convs_queued),
            pending.store_pending.eq(stores_queued | store.busy),
            self.irq.eq(supervisor.status.interrupt),
            monitor.clear.eq(supervisor.starting),
            monitor.mark.eq(store.mark),
            monitor.finished.loads.eq(load.done),
            monitor.finished.convs.eq(delay(m, fires(walk.commands), 1)),
            monitor.finished.stores.eq(store.done),
            events.cycles.eq(supervisor.status.busy),
            events.array_busy.eq(walk.pace.step),
            events.feature_stall.eq(fetch.conv_blocked),
            events.weight_stall.eq(walk.stalls.weights),
            events.result_stall.eq(walk.stalls.results),
            events.vector_busy.eq(store.vector_working),
            events.read_beats.eq(dma.read_data.valid),
            events.write_beats.eq(dma.wrote),
            monitor.log_address.eq(register_file.log_address),
            register_file.log_data.eq(monitor.log_data),
            register_file.status.eq(supervisor.status),
            register_file.progress.eq(monitor.progress),
            register_file.counters.eq(monitor.counters),
        ]
        return m
