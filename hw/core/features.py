"""The feature buffer: one copy for each row of the array, all written together."""

from typing import Any

from amaranth import Cat, Const, Module, Mux, Signal, Value
from amaranth.lib import stream, wiring
from amaranth.lib.wiring import In, Out

from hw import isa
from hw.config import Config
from hw.core import layouts, walk
from hw.core.array import TAP_PAIR
from hw.lib.ram import Ram
from hw.lib.streams import delay, fires, flow

LATENCY = 2 + Ram.LATENCY + 1
"""Cycles from `window` to `codes`."""


class FeatureBuffer(wiring.Component):
    """Each copy has a bank of even and a bank of odd qwords, and so gives two taps a cycle.

    Writes from the store unit never wait; those from the load unit give way to them.
    """

    loaded: Any
    stored: Any
    window: Any
    codes: Any

    def __init__(self, config: Config) -> None:
        self._config = config
        super().__init__(
            {
                "loaded": In(stream.Signature(layouts.LOCAL_WRITE)),
                "stored": In(flow(layouts.LOCAL_WRITE)),
                "window": In(walk.issued(config)),
                "codes": Out(TAP_PAIR).array(config.rows),
            }
        )

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        writes = self._bank_writes(m)
        taps = (self.window.a, self.window.b)
        masks = [self._lane_mask(m, tap) for tap in taps]
        for row, (pixel, codes) in enumerate(zip(self.window.pixels, self.codes)):
            a, b = (delay(m, (pixel.address + tap.offset)[: isa.LOCAL_BITS], 1) for tap in taps)
            banks = []
            for parity, (write, address, qword) in enumerate(writes):
                bank = Ram(layouts.QWORD, self._config.feature_words // 2)
                m.submodules[f"row{row}_bank{parity}"] = bank
                m.d.comb += [
                    bank.write.eq(write),
                    bank.write_address.eq(address),
                    bank.write_data.eq(qword),
                    bank.address.eq(delay(m, Mux(a[0] == parity, a[1:], b[1:]), 1)),
                ]
                banks.append(bank.data)
            for tap, odd, mask, result in zip(taps, (a[0], ~a[0]), masks, codes):
                padded = self._is_padding(m, pixel, tap)
                odd, pad = delay(m, odd, 1), delay(m, tap.pad, 2)
                planes = []
                for plane in range(2):
                    # One select line serves as the bank or as the padding bit, to save LUT inputs.
                    select = delay(m, Mux(padded, pad[plane], odd), Ram.LATENCY)
                    even_bits, odd_bits = (bank.word_select(plane, len(mask)) for bank in banks)
                    padding, stored = Mux(select, mask, 0), Mux(select, odd_bits, even_bits) & mask
                    planes.append(Mux(delay(m, padded, Ram.LATENCY), padding, stored))
                m.d.comb += result.eq(delay(m, Cat(planes), 1))
        return m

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
        crossed, qwords = write.address[0], TAP_PAIR(write.data)
        addresses = (write.address[1:] + crossed, write.address[1:])
        return [
            (
                delay(m, Mux(crossed, write.mask[1 - bank], write.mask[bank]), 1),
                delay(m, addresses[bank], 1),
                delay(m, Mux(crossed, qwords[1 - bank], qwords[bank]), 1),
            )
            for bank in range(2)
        ]

    def _lane_mask(self, m: Module, tap: Any) -> Value:
        lanes = delay(m, tap.lanes, LATENCY - 2)
        return delay(m, ~(Const(-1, isa.QWORD_LANES) << lanes)[: isa.QWORD_LANES], 1)

    def _is_padding(self, m: Module, pixel: Any, tap: Any) -> Value:
        """Two cycles late. A negative coordinate reads as a large one."""
        x, y = (
            delay(m, (base + step)[: isa.COORDINATE_BITS], 1)
            for base, step in ((pixel.x, tap.dx), (pixel.y, tap.dy))
        )
        width, height = delay(m, self.window.width, 1), delay(m, self.window.height, 1)
        return delay(m, (x >= width) | (y >= height), 1)
