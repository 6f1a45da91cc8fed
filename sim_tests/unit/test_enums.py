"""The gateware's enumerations agree with the plain ones that they come from."""

import pytest
from amaranth import Module, Signal
from amaranth.sim import Simulator

from hw import isa
from hw.core import enums


@pytest.mark.parametrize(
    ("kind", "predicate"),
    [(isa.Source, "comes_in_beats"), (isa.Source, "uses_vector_unit")],
)
def test_a_signal_acts_as_the_member_that_it_holds(kind, predicate):
    signal = Signal(enums.shape(kind))

    async def bench(ctx):
        for member in kind:
            ctx.set(signal, member)
            assert ctx.get(getattr(signal, predicate)) == getattr(member, predicate)
            assert [other for other in kind if ctx.get(signal == other)] == [member]

    simulator = Simulator(Module())
    simulator.add_testbench(bench)
    simulator.run()


def test_a_signal_selects_the_case_of_its_member():
    signal = Signal(enums.shape(isa.Carry))
    selected = signal.select({member: 10 + member for member in isa.Carry})

    async def bench(ctx):
        for member in isa.Carry:
            ctx.set(signal, member)
            assert ctx.get(selected) == 10 + member

    simulator = Simulator(Module())
    simulator.add_testbench(bench)
    simulator.run()


def test_bits_and_other_enumerations_are_refused():
    signal = Signal(enums.shape(isa.Source))
    with pytest.raises(TypeError):
        signal[1]
    with pytest.raises(TypeError, match="not a member of Source"):
        _ = signal == isa.Output.SUMS
    with pytest.raises(AttributeError, match="no predicate 'is_wide'"):
        _ = signal.is_wide
