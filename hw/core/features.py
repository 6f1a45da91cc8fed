"""The feature buffer: one copy for each row of the array, all written together."""

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import data, stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import layouts, ports
from hw.lib import bitslice
from hw.lib.ram import Ram
from hw.lib.streams import Flow, delay, fires, flow

_TO_BANKS = 2
"""A cycle to add each tap's offset, and one to give each bank the address of its parity."""
_TO_MASKING = _TO_BANKS + Ram.LATENCY
LATENCY = _TO_MASKING + 1
"""Cycles from `window` to `outputs`."""


class FeatureBuffer(wiring.Component):
    """Each copy has a bank of even and a bank of odd qwords, and so gives two taps a cycle.

    Writes from the store unit never wait; those from the load unit give way to them.
    """

    loaded: stream.Interface
    """Writes from the load unit."""
    stored: Flow
    """Writes from the store unit."""
    window: ports.Window
    """The pixels and taps to read."""
    outputs: ports.ArrayInputs
    """Their codes, with padding filled in, `LATENCY` later."""

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "loaded": In(stream.Signature(layouts.LOCAL_WRITE)),
                "stored": In(flow(layouts.LOCAL_WRITE)),
                "window": In(ports.window(config)),
                "outputs": Out(ports.array_inputs(config)),
            }
        )

    def elaborate(self, platform: object) -> Module:
        m = Module()
        m.d.comb += self.outputs.control.eq(delay(m, self.window.control, LATENCY))
        writes = self._bank_writes(m)
        taps = (self.window.a, self.window.b)
        masks = [self._lane_mask(m, tap) for tap in taps]
        for row, codes in enumerate(self.outputs.codes):
            pixel = self.window.pixels[row]
            a, b = (delay(m, (pixel.address + tap.offset)[: isa.LOCAL_BITS], 1) for tap in taps)
            banks = [
                self._bank(m, f"row{row}_bank{parity}", write, Mux(a[0] == parity, a[1:], b[1:]))
                for parity, write in enumerate(writes)
            ]
            for side, (tap, odd, mask) in enumerate(zip(taps, (a[0], ~a[0]), masks)):
                padded = self._is_padding(m, pixel, tap)
                odd, pad = delay(m, odd, 1), delay(m, tap.pad, _TO_BANKS)
                planes = []
                for plane in range(2):
                    # One select line serves as the bank or as the padding bit, to save LUT inputs.
                    select = delay(m, Mux(padded, pad[plane], odd), Ram.LATENCY)
                    even_bits, odd_bits = (bank.word_select(plane, len(mask)) for bank in banks)
                    padding, stored = Mux(select, mask, 0), Mux(select, odd_bits, even_bits) & mask
                    planes.append(Mux(delay(m, padded, Ram.LATENCY), padding, stored))
                m.d.comb += codes[side].eq(delay(m, Cat(planes), 1))
        return m

    def _bank(self, m: Module, name: str, write: tuple[Value, ...], address: Value) -> Value:
        """The qword at `address`. Each half has a memory, as deep ones waste bits of an M10K."""
        enable, write_address, qword = write
        address = delay(m, address, 1)
        halves = [Ram(layouts.QWORD, self._config.feature_words // 4) for _ in range(2)]
        half_bit = len(halves[0].address)
        for index, half in enumerate(halves):
            m.submodules[f"{name}_half{index}"] = half
            m.d.comb += [
                half.write.eq(enable & (write_address[half_bit] == index)),
                half.write_address.eq(write_address),
                half.write_data.eq(qword),
                half.address.eq(address),
            ]
        upper = delay(m, address[half_bit], Ram.LATENCY)
        return bitslice.name(m, Mux(upper, halves[1].data, halves[0].data))

    def _bank_writes(self, m: Module) -> list[tuple[Value, Value, Value]]:
        """(enable, address, qword) for the even and the odd bank."""
        write = Signal(layouts.LOCAL_WRITE, reset_less=True)
        m.d.sync += self.loaded.ready.eq(~self.stored.valid)
        stored = delay(m, self.stored.payload, 1)
        with m.If(delay(m, self.stored.valid, 1, reset_less=False)):
            m.d.sync += write.eq(stored)
        with m.Else():
            m.d.sync += [
                write.eq(self.loaded.payload),
                write.mask.eq(Mux(fires(self.loaded), self.loaded.payload.mask, 0)),
            ]
        crossed, qwords = write.address[0], layouts.TAP_PAIR(write.data)
        addresses = (write.address[1:] + crossed, write.address[1:])
        return [
            (
                delay(m, Mux(crossed, write.mask[1 - bank], write.mask[bank]), 1),
                delay(m, addresses[bank], 1),
                delay(m, Mux(crossed, qwords[1 - bank], qwords[bank]), 1),
            )
            for bank in range(2)
        ]

    def _lane_mask(self, m: Module, tap: data.View) -> Value:
        lanes = delay(m, tap.lanes, _TO_MASKING - 1)
        skipped = delay(m, tap.skipped, _TO_MASKING - 1)
        beyond = (Const(-1, isa.QWORD_LANES) << lanes)[: isa.QWORD_LANES]
        return delay(m, ~(beyond | Cat(bit.replicate(isa.LANE_GROUP) for bit in skipped)), 1)

    def _is_padding(self, m: Module, pixel: data.View, tap: data.View) -> Value:
        """`_TO_BANKS` cycles late. A negative coordinate reads as a large one."""
        x, y = (
            delay(m, (base + offset)[: isa.COORDINATE_BITS], 1)
            for base, offset in ((pixel.x, tap.dx), (pixel.y, tap.dy))
        )
        width, height = delay(m, self.window.width, 1), delay(m, self.window.height, 1)
        return delay(m, (x >= width) | (y >= height), 1)
