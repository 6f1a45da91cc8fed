"""The core has no undriven or doubly driven signal, no latch and no loop."""

import subprocess

import pytest
from amaranth import Cat, ClockSignal, Module, ResetSignal, Signal
from amaranth.back import rtlil
from amaranth.hdl import Fragment, MemoryInstance
from amaranth.hdl._ast import SignalSet
from amaranth.hdl._xfrm import LHSMaskCollector
from amaranth.lib.wiring import In, PureInterface

from hw.config import SHIPPED, TINY
from hw.core import Core
from hw.flow.tools import write_verilog

CHECKS = ("UNDRIVEN", "MULTIDRIVEN", "LATCH", "UNOPTFLAT")


def lint(source):
    """Verilator's complaints."""
    command = ["verilator", "--lint-only", "-Wno-lint", "-Wno-style", "-Wno-fatal"]
    command += [f"-Wwarn-{check}" for check in CHECKS]
    ran = subprocess.run([*command, source], capture_output=True, text=True, timeout=600)
    assert ran.returncode == 0, ran.stderr
    starts = tuple(f"%Warning-{check}" for check in CHECKS)
    return [line for line in ran.stderr.splitlines() if line.startswith(starts)]


def undriven(design, inputs):
    """Names and bits. Amaranth ties them to constants, so Verilator cannot see them."""
    driven, used = LHSMaskCollector(), SignalSet()

    def visit(fragment):
        if isinstance(fragment, MemoryInstance):
            for port in fragment._read_ports:
                driven.visit_value(port._data, ~0)
                used.update(port._addr._rhs_signals())
            for port in fragment._write_ports:
                used.update(Cat(port._addr, port._data, port._en)._rhs_signals())
        for statements in fragment.statements.values():
            driven.visit_stmt(statements)
            used.update(read_by(statements))
        for inner, *_ in fragment.subfragments:
            visit(inner)

    def read_by(statements):
        for statement in statements:
            # The clock and the reset of a domain are no signals yet.
            if not isinstance(getattr(statement, "lhs", None), (ClockSignal, ResetSignal)):
                yield from statement._rhs_signals()

    visit(Fragment.get(design, None))
    driven.visit_value(Cat(inputs), ~0)
    used.update(signal for signal in driven.lhs if isinstance(signal, Signal))
    missing = ((s.name, ~driven.lhs.get(s, 0) & (1 << len(s)) - 1) for s in used)
    return sorted(f"{name} {bits:#b}" for name, bits in missing if bits)


@pytest.mark.parametrize(
    "config", [TINY, pytest.param(SHIPPED, marks=pytest.mark.long)], ids=["tiny", "shipped"]
)
def test_the_core_is_clean(config, tmp_path):
    write_verilog(rtlil.convert(Core(config)), tmp_path / "top.v")
    assert lint(tmp_path / "top.v") == []


def test_every_bit_of_the_core_is_driven():
    core = Core(TINY)
    inputs = [port for _, member, port in core.signature.flatten(core) if member.flow == In]
    assert undriven(core, inputs) == []


def test_an_undriven_field_and_an_unconnected_signal_are_found():
    m = Module()
    given = Signal()
    forgotten = Signal()
    half_driven = Signal(2)
    m.d.comb += half_driven[0].eq(given & forgotten)
    assert undriven(m, [given]) == ["forgotten 0b1", "half_driven 0b10"]


@pytest.mark.parametrize(
    ("check", "body"),
    [
        ("UNDRIVEN", "wire w; always @* y = w;"),
        ("MULTIDRIVEN", "always @(posedge a) y <= b; always @(posedge b) y <= a;"),
        ("LATCH", "always @* if (a) y = b;"),
        ("UNOPTFLAT", "wire w = a ^ y; always @* y = w & b;"),
    ],
)
def test_each_check_can_fail(check, body, tmp_path):
    source = tmp_path / "top.v"
    source.write_text(f"module top(input a, input b, output reg y); {body} endmodule\n")
    assert any(check in line for line in lint(source))


def test_each_port_has_the_members_that_its_type_declares():
    declared = {kind for kind in PureInterface.__subclasses__() if kind.__module__.startswith("hw")}
    compared = set()

    def visit(fragment):
        for unit in fragment.origins or ():
            for name, kind in vars(type(unit)).get("__annotations__", {}).items():
                if isinstance(kind, type) and kind in declared:
                    assert set(getattr(unit, name).signature.members) == set(kind.__annotations__)
                    compared.add(kind)
        for inner, *_ in fragment.subfragments:
            visit(inner)

    visit(Fragment.get(Core(TINY), None))
    assert compared == declared
