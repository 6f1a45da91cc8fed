"""Avalon-MM signatures, as their masters see them."""

from amaranth import Signal
from amaranth.lib.wiring import In, Out, PureInterface, Signature

DATA_BITS = 128
ADDRESS_BITS = 28
MAX_BURST = 128

BURST_PORT = Signature(
    {
        "address": Out(ADDRESS_BITS),  # in beats, not bytes
        "burstcount": Out(range(MAX_BURST + 1)),
        "read": Out(1),
        "write": Out(1),
        "writedata": Out(DATA_BITS),
        "byteenable": Out(DATA_BITS // 8),
        "waitrequest": In(1),
        "readdata": In(DATA_BITS),
        "readdatavalid": In(1),
    }
)


class RegisterPort(PureInterface):
    """The members of a `register_port`, for the type checker."""

    address: Signal
    read: Signal
    write: Signal
    writedata: Signal
    byteenable: Signal
    readdata: Signal
    readdatavalid: Signal


def register_port(span: int) -> Signature:
    """Single 32-bit accesses to `span` bytes. The slave never waits, and answers every read."""
    return Signature(
        {
            "address": Out(range(span // 4)),  # in words
            "read": Out(1),
            "write": Out(1),
            "writedata": Out(32),
            "byteenable": Out(4),
            "readdata": In(32),
            "readdatavalid": In(1),
        }
    )
