"""Fetches the command list, and queues each command for its unit until it may start."""

from functools import reduce
from operator import xor
from typing import cast

from amaranth import Array, Cat, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.core import enums, layouts, ports
from hw.lib.streams import Flow, Queue, delay, fires, flow

QUEUE_BEATS = 256
_BURST_COMMANDS = layouts.READ_BURST // isa.COMMAND_BEATS
_BURSTS_IN_FLIGHT = 2
_HEAD = layouts.of(isa.Command)
_UNITS = {"loads": isa.Load, "weights": isa.Weights, "convs": isa.Conv, "stores": isa.Store}


class CommandQueue(wiring.Component):
    """Offers each command once the others' `progress` allows it, and holds it until it is taken."""

    beats: Flow
    """The beats of this unit's commands."""
    progress: ports.Progress
    """What the units have finished."""
    commands: stream.Interface
    """The oldest command, once it may start."""
    room: Signal
    """The queue can take all bursts in flight, and one more."""
    pending: Signal
    """A command is queued or running."""
    blocked: Signal
    """The oldest command waits for another unit."""
    awaits_stores: Signal
    """It waits for the store unit."""

    def __init__(self, command: type[isa.Command]) -> None:
        super().__init__(
            {
                "beats": In(flow(layouts.BEAT)),
                "progress": In(ports.PROGRESS),
                "commands": Out(stream.Signature(layouts.of(command))),
                "room": Out(1),
                "pending": Out(1),
                "blocked": Out(1),
                "awaits_stores": Out(1),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.submodules.queue = queue = Queue(layouts.BEAT, QUEUE_BEATS)
        parts = [Signal(layouts.BEAT, reset_less=True) for _ in range(isa.COMMAND_BEATS)]
        filling = Signal(isa.COMMAND_BEATS + 1, init=1)
        whole, c = filling[-1], self.commands.payload
        m.d.comb += [
            queue.i.valid.eq(self.beats.valid),
            queue.i.payload.eq(self.beats.payload),
            queue.o.ready.eq(~whole),
            c.eq(Cat(parts)),
            self.pending.eq(~queue.empty | ~filling[0]),
            self.blocked.eq(whole & ~self.commands.valid),
        ]
        for part, selected in zip(parts, filling):
            with m.If(selected):
                m.d.sync += part.eq(queue.o.payload)
        with m.If(fires(queue.o) | fires(self.commands)):
            m.d.sync += filling.eq(filling.rotate_left(1))

        # The waits lie in the first beat, so they are compared by the time the last has come.
        loads, convs, stores = (
            delay(m, getattr(self.progress, unit) >= c[f"after_{unit}"], 1)
            for unit in layouts.COUNTED_UNITS
        )
        m.d.sync += [
            self.commands.valid.eq(whole & loads & convs & stores & ~fires(self.commands)),
            self.awaits_stores.eq(whole & ~stores),
            self.room.eq(queue.level < QUEUE_BEATS - (_BURSTS_IN_FLIGHT + 1) * layouts.READ_BURST),
        ]
        return m


class Fetch(wiring.Component):
    """Starts when its reset ends. A corrupt command raises `fault` before any unit can see it."""

    command_list: In(ports.COMMAND_LIST)
    """Where the commands are."""
    progress: In(ports.PROGRESS)
    """What the units have finished."""
    reader: Out(ports.READER)
    """Reads the list."""
    loads: Out(stream.Signature(layouts.of(isa.Load)))
    """For the load unit. Like the others, it takes a command once it is done with it."""
    weights: Out(stream.Signature(layouts.of(isa.Weights)))
    """For the weight ring."""
    convs: Out(stream.Signature(layouts.of(isa.Conv)))
    """For the sequencer."""
    stores: Out(stream.Signature(layouts.of(isa.Store)))
    """For the store unit."""
    fault: Out(1)
    """Pulses for a wrong checksum or an unknown opcode."""
    fetching: Out(1)
    """Commands have yet to reach their queues."""
    pending: Out(data.StructLayout(dict.fromkeys(_UNITS, 1)))
    """The queues that hold a command."""
    conv_blocked: Out(1)
    """The next conv waits for another unit."""
    stores_awaited: Out(1)
    """The next load or conv waits for a store."""

    def elaborate(self, platform: object) -> Module:
        m = Module()
        response = self.reader.response
        beat = delay(m, response.payload.data, 1)
        valid = delay(m, response.valid, 1, reset_less=False)
        position = Signal(isa.COMMAND_BEATS, init=1)
        opcode = cast(enums.Choice, Signal(enums.shape(isa.Opcode), init=isa.Opcode.LOAD))
        checksum = Signal(isa.CHECKSUM_BITS)
        with m.If(response.valid):
            pieces = range(layouts.BEAT // len(checksum))
            folded = reduce(
                xor, (response.payload.data.word_select(i, len(checksum)) for i in pieces)
            )
            m.d.sync += [
                position.eq(position.rotate_left(1)),
                checksum.eq(Mux(position[0], 0, checksum) ^ folded),
            ]
            with m.If(position[0]):
                m.d.sync += opcode.eq(_HEAD(response.payload.data[: _HEAD.size]).opcode)
        known = opcode.is_known()
        m.d.sync += self.fault.eq(valid & position[0] & ~(known & (checksum == isa.CHECKSUM)))

        queues = {name: CommandQueue(kind) for name, kind in _UNITS.items()}
        for name, queue in queues.items():
            m.submodules[name] = queue
            wiring.connect(m, queue.commands, wiring.flipped(getattr(self, name)))
            wiring.connect(m, wiring.flipped(self.progress), queue.progress)
            m.d.comb += [
                queue.beats.valid.eq(valid & (opcode == _UNITS[name].OPCODE)),
                queue.beats.payload.eq(beat),
                self.pending[name].eq(queue.pending),
            ]
        m.d.comb += [
            self.conv_blocked.eq(queues["convs"].blocked),
            self.stores_awaited.eq(queues["loads"].awaits_stores | queues["convs"].awaits_stores),
        ]
        self._request(m, Cat(queue.room for queue in queues.values()).all(), valid)
        return m

    def _request(self, m: Module, room: Value, dispatching: Value) -> None:
        request, response = self.reader.request, self.reader.response
        left = Signal.like(self.command_list.length)
        in_flight = Signal(range(_BURSTS_IN_FLIGHT + 1))
        last = Signal()
        m.d.comb += self.reader.deadline.eq(0)  # commands are due before all else
        m.d.sync += in_flight.eq(
            in_flight + fires(request) - (response.valid & response.payload.last)
        )
        with m.FSM() as fsm:
            with m.State("START"):
                m.d.sync += [
                    request.payload.address.eq(self.command_list.address),
                    left.eq(self.command_list.length),
                ]
                m.next = "SIZE"
                with m.If(self.command_list.length == 0):
                    m.next = "END"
            with m.State("SIZE"):
                fits = left <= _BURST_COMMANDS
                sizes = Array(n * isa.COMMAND_BEATS for n in range(_BURST_COMMANDS + 1))
                beats = Mux(fits, sizes[left[:3]], sizes[-1])
                m.d.sync += [request.payload.beats.eq(beats), last.eq(fits)]
                with m.If(room & (in_flight < _BURSTS_IN_FLIGHT)):
                    m.next = "REQUEST"
            with m.State("REQUEST"):
                m.d.comb += request.valid.eq(1)
                with m.If(request.ready):
                    m.d.sync += [
                        request.payload.address.eq(request.payload.address + request.payload.beats),
                        left.eq(left - _BURST_COMMANDS),
                    ]
                    m.next = "SIZE"
                    with m.If(last):
                        m.next = "END"
            with m.State("END"):
                pass
        m.d.comb += self.fetching.eq(~fsm.ongoing("END") | (in_flight != 0) | dispatching)
