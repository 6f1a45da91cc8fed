"""A pipelined signed multiplier, which any vendor's DSP blocks can keep up with."""

from amaranth import Cat, Module, Signal, Value, signed
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from hw.lib.streams import delay


class Multiplier(wiring.Component):
    """One DSP block, unless the platform has `multiplier_bits` that are too few for an operand.

    Then the first cycle makes four partial products, and the second adds them up.
    """

    LATENCY = 2

    a: Signal
    """The first operand."""
    b: Signal
    """The second."""
    product: Signal
    """Their product, `LATENCY` cycles later."""

    def __init__(self, width: int) -> None:
        operand = In(signed(width))
        super().__init__({"a": operand, "b": operand, "product": Out(signed(2 * width))})

    def elaborate(self, platform: object) -> Module:
        m = Module()
        if len(self.a) <= getattr(platform, "multiplier_bits", len(self.a)):
            product = delay(m, self.a * self.b, 1)
        else:
            product = self._from_halves(m)
        m.d.comb += self.product.eq(delay(m, product[: len(self.product)], 1))
        return m

    def _from_halves(self, m: Module) -> Value:
        split = len(self.a) // 2
        a_low, a_high = self.a[:split], self.a[split:].as_signed()
        b_low, b_high = self.b[:split], self.b[split:].as_signed()
        low, high = delay(m, a_low * b_low, 1), delay(m, a_high * b_high, 1)
        crossed = delay(m, a_low * b_high, 1) + delay(m, a_high * b_low, 1)
        return Cat(low[:split], Cat(low[split:], high).as_signed() + crossed)
