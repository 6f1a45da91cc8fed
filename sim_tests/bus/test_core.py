"""A layer through the core's own Avalon ports."""

import cocotb
from amaranth.back import rtlil
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles
from cocotbext.avalon import AvalonMMMasterBFM

from hw.config import TINY
from hw.core import Core
from sim_tests.bus.cocotb_port import CocotbPort, run_a_layer
from sim_tests.bus.icarus import simulate


class Registers:
    def __init__(self, dut):
        self._master = AvalonMMMasterBFM.from_prefix(dut, "registers_", dut.clk)
        self._master.start()

    async def read(self, offset):
        return await self._master.read(offset // 4, timeout_cycles=10)

    async def write(self, offset, value):
        await self._master.write(offset // 4, value)


async def power_up(dut):
    registers = Registers(dut)
    dut.rst.value = 1
    Clock(dut.clk, 10, "ns").start(start_high=False)
    await ClockCycles(dut.clk, 2)
    port = CocotbPort(dut.clk, registers, dut.irq, dut, "bus_")
    await ClockCycles(dut.clk, 8)
    dut.rst.value = 0
    return port


@cocotb.test(timeout_time=200, timeout_unit="us")
async def a_layer_under_random_waitrequest(dut):
    await run_a_layer(await power_up(dut))


def test_core(tmp_path):
    assert simulate(rtlil.convert(Core(TINY)), "sim_tests.bus.test_core", tmp_path) == 1
