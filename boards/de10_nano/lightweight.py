"""The slave on the lightweight bridge, which turns AXI3 bursts into single register accesses."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out, Signature

from hw.lib.avalon import register_port

_ID_BITS, _ADDRESS_BITS = 12, 21
_FIXED, _WRAP = 0, 2
_ADDRESS_CHANNEL = {
    "id": Out(_ID_BITS),
    "addr": Out(_ADDRESS_BITS),
    "len": Out(4),
    "size": Out(3),
    "burst": Out(2),
    "valid": Out(1),
    "ready": In(1),
}
_RESPONSE = {"id": In(_ID_BITS), "resp": In(2), "valid": In(1), "ready": Out(1)}
_CHANNELS = {
    "aw": _ADDRESS_CHANNEL,
    "w": {"data": Out(32), "strb": Out(4), "last": Out(1), "valid": Out(1), "ready": In(1)},
    "b": _RESPONSE,
    "ar": _ADDRESS_CHANNEL,
    "r": {**_RESPONSE, "data": In(32), "last": In(1)},
}
AXI3 = Signature(
    {channel + name: member for channel, pins in _CHANNELS.items() for name, member in pins.items()}
)
"""The bridge's pins as its master sees them, less those that a slave may ignore."""


class LightweightSlave(wiring.Component):
    """Serves one burst at a time, of any type and size.

    An access that is left unanswered freezes Linux, and an error response kills the process. So
    all get OKAY: outside the span, or while `offline` says that the registers are in reset, reads
    give 0 and writes are dropped.
    """

    axi: Any
    registers: Any
    offline: Signal

    def __init__(self, span: int) -> None:
        self._span = span
        super().__init__({"axi": In(AXI3), "registers": Out(register_port(span)), "offline": In(1)})

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        axi, registers = self.axi, self.registers

        burst_id = Signal(_ID_BITS)
        address = Signal(_ADDRESS_BITS)
        beats_left = Signal(4)
        size = Signal(2)
        moving = Signal(12)  # the address bits that count; no burst crosses 4 KiB
        inside = address < self._span
        m.d.comb += [axi.bid.eq(burst_id), axi.rid.eq(burst_id)]

        def take(channel: str) -> None:
            pin = {name: getattr(axi, channel + name) for name in _ADDRESS_CHANNEL}
            wrap = Cat(Const(0b11, 2), pin["len"]) << pin["size"][:2] >> 2
            m.d.sync += [
                pin["ready"].eq(0),
                burst_id.eq(pin["id"]),
                address.eq(pin["addr"]),
                beats_left.eq(pin["len"]),
                size.eq(pin["size"]),
                moving.eq(Mux(pin["burst"] == _WRAP, wrap, Mux(pin["burst"] == _FIXED, 0, -1))),
            ]

        low = address[: len(moving)]
        advance = low.eq(low & ~moving | (low + (1 << size)) & moving)
        m.d.sync += [registers.read.eq(0), registers.write.eq(0)]

        with m.FSM():
            with m.State("IDLE"):
                # The last burst's direction goes second, so that neither starves the other.
                wrote_last = Signal()
                with m.If(axi.awvalid & ~(axi.arvalid & wrote_last)):
                    m.d.sync += [axi.awready.eq(1), wrote_last.eq(1)]
                    m.next = "WRITE_ADDRESS"
                with m.Elif(axi.arvalid):
                    m.d.sync += [axi.arready.eq(1), wrote_last.eq(0)]
                    m.next = "READ_ADDRESS"

            with m.State("WRITE_ADDRESS"):
                take("aw")
                m.d.sync += axi.wready.eq(1)
                m.next = "WRITE_DATA"
            with m.State("WRITE_DATA"), m.If(axi.wvalid):
                m.d.sync += [
                    registers.write.eq(inside),
                    registers.address.eq(address[2:]),
                    registers.writedata.eq(axi.wdata),
                    registers.byteenable.eq(axi.wstrb),
                    advance,
                ]
                with m.If(axi.wlast):
                    m.d.sync += [axi.wready.eq(0), axi.bvalid.eq(1)]
                    m.next = "WRITE_RESPONSE"
            with m.State("WRITE_RESPONSE"), m.If(axi.bready):
                m.d.sync += axi.bvalid.eq(0)
                m.next = "IDLE"

            with m.State("READ_ADDRESS"):
                take("ar")
                m.next = "READ_ASK"
            with m.State("READ_ASK"):
                asked = Signal()
                m.d.sync += [
                    asked.eq(inside & ~self.offline),
                    registers.read.eq(inside & ~self.offline),
                    registers.address.eq(address[2:]),
                    registers.byteenable.eq(0b1111),
                ]
                m.next = "READ_WAIT"
            with m.State("READ_WAIT"), m.If(registers.readdatavalid | self.offline | ~asked):
                m.d.sync += [
                    axi.rdata.eq(Mux(registers.readdatavalid, registers.readdata, 0)),
                    axi.rlast.eq(beats_left == 0),
                    axi.rvalid.eq(1),
                ]
                m.next = "READ_DATA"
            with m.State("READ_DATA"), m.If(axi.rready):
                m.d.sync += [axi.rvalid.eq(0), beats_left.eq(beats_left - 1), advance]
                with m.If(axi.rlast):
                    m.next = "IDLE"
                with m.Else():
                    m.next = "READ_ASK"
        return m
