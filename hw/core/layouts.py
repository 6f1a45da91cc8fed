"""The gateware's view of `hw.isa`, and what the units send each other."""

from collections.abc import Sequence

from amaranth import Value
from amaranth.lib import data, stream
from amaranth.lib.wiring import In, Member, Out, Signature

from hw import isa
from hw.config import Config
from hw.lib.streams import flow
from hw.record import Record

BEAT = isa.BEAT_BYTES * 8
QWORD = isa.QWORD_BYTES * 8
BEAT_ADDRESS = isa.ADDRESS_BITS - 1
READ_BURST = 16
"""Short, so that an urgent read soon gets its turn; several are in flight."""
WRITE_BURST = 64


def of(record: type[Record]) -> data.StructLayout:
    return data.StructLayout(record.widths())


STEP = data.StructLayout({**isa.Step.widths(), "a": of(isa.Tap), "b": of(isa.Tap)})

PROGRESS = data.StructLayout(dict.fromkeys(("loads", "convs", "stores"), isa.COUNT_BITS))
"""Commands that each unit has finished."""


READ_REQUEST = data.StructLayout({"address": BEAT_ADDRESS, "beats": range(READ_BURST + 1)})
READ_DATA = data.StructLayout({"data": BEAT, "last": 1})
READER = Signature(
    {
        "request": Out(stream.Signature(READ_REQUEST)),
        "deadline": Out(isa.COUNT_BITS),
        "response": In(flow(READ_DATA)),
    }
)
"""A unit that reads DDR. It asks only for what it has room for."""

WRITE_REQUEST = data.StructLayout({"address": BEAT_ADDRESS, "beats": range(WRITE_BURST + 1)})
WRITE_DATA = data.StructLayout({"data": BEAT, "mask": 2})
WRITER = Signature(
    {
        "request": Out(stream.Signature(WRITE_REQUEST)),
        "data": Out(stream.Signature(WRITE_DATA)),
        "crowded": Out(1),
    }
)
"""A unit that writes DDR. It asks only once it holds all the beats of the burst."""

LOCAL_WRITE = data.StructLayout({"address": isa.LOCAL_BITS, "data": BEAT, "mask": 2})
"""Two consecutive qwords for a buffer on the chip; `mask` says which of them count."""

TABLE_WRITE = data.StructLayout({"target": 3, "address": isa.LOCAL_BITS - 1, "data": BEAT})
"""A beat for one of the tables that `isa.Target` names."""

PIXEL = data.StructLayout(
    {"address": isa.LOCAL_BITS, "x": isa.COORDINATE_BITS, "y": isa.COORDINATE_BITS}
)


def group_marks(config: Config) -> data.StructLayout:
    """What the finish stage must know of a group: the pixels that the rows work on together."""
    return data.StructLayout(
        {
            "real": config.rows,
            "ends_window": config.rows,
            "opens_block": 1,
            "opens_command": 1,
            "resume": 1,
            "output": 2,
        }
    )


def pace(config: Config) -> data.StructLayout:
    """What travels beside the data of one cycle of the array."""
    return data.StructLayout(
        {"step": 1, "carry": 2, "last": 1, "channels": 1, "group": group_marks(config)}
    )


# A simulator slows down on very wide signals, so these two are lists of narrow ones.


def ring_word(config: Config) -> Member:
    return Out(BEAT).array(config.weight_beats)


def sums(config: Config) -> Member:
    """One pixel's accumulators."""
    return Out(isa.ACCUMULATOR_BITS).array(config.num_pe)


def fields(word: Sequence[Value], width: int) -> list[Value]:
    """A `ring_word`, cut into pieces."""
    return [beat[start : start + width] for beat in word for start in range(0, BEAT, width)]
