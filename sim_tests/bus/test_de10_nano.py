"""The board's top level, with bus models in place of the atoms: AXI3 in, F2SDRAM out."""

import cocotb
from cocotb.clock import Clock
from cocotb.triggers import ClockCycles, RisingEdge

from boards.de10_nano import BOARD
from hw.config import TINY
from hw.core import Core
from hw.flow.board import elaborate
from hw.registers import MAGIC, SPAN, Register
from sim_tests.bus import hps_models
from sim_tests.bus.cocotb_port import CocotbPort, run_a_layer
from sim_tests.bus.icarus import simulate


class Arm:
    """Single words over the lightweight bridge. The slave's own bench tries the bursts."""

    def __init__(self, atom):
        self._atom, self._id = atom, 0

    async def read(self, offset):
        await self._address("ar", offset)
        await self._response("r")
        assert self._atom.rlast.value == 1
        return int(self._atom.rdata.value)

    async def write(self, offset, value):
        data = cocotb.start_soon(self._send("w", data=value, strb=0b1111, last=1))
        await self._address("aw", offset)
        await data
        await self._response("b")

    async def _address(self, channel, offset):
        self._id = (self._id + 0x9A7) % 4096
        await self._send(channel, id=self._id, addr=offset, len=0, size=2, burst=1)

    async def _send(self, channel, **payload):
        for name, value in payload.items():
            self._atom[channel + name].value = value
        await self._handshake(self._atom[channel + "valid"], self._atom[channel + "ready"])

    async def _response(self, channel):
        await self._handshake(self._atom[channel + "ready"], self._atom[channel + "valid"])
        assert self._atom[channel + "id"].value == self._id
        assert self._atom[channel + "resp"].value == 0

    async def _handshake(self, ours, theirs):
        ours.value = 1
        await RisingEdge(self._atom.clk)
        while theirs.value != 1:
            await RisingEdge(self._atom.clk)
        ours.value = 0


@cocotb.test(timeout_time=200, timeout_unit="us")
async def from_power_up_to_a_layer(dut):
    clock, hps = dut.clk50_0__io, dut.hps
    Clock(clock, 10, "ns").start(start_high=False)
    await ClockCycles(clock, 4)
    arm = Arm(hps.hps2fpga_light_weight)
    port = CocotbPort(clock, arm, hps.interrupts.first, hps.fpga2sdram, "avalon")

    dut.pll.pll.locked.value = 1
    await ClockCycles(clock, 4)
    await arm.write(Register.WINDOW_SIZE, 0x100)
    assert await arm.read(Register.IDENTITY) == 0, "the core is in reset, but the bridge answers"
    assert dut.led_0__io.value == 0

    hps.clocks_resets.h2f_rst_n.value = 1
    await ClockCycles(clock, 8)
    assert dut.led_0__io.value == 1
    assert await arm.read(Register.IDENTITY) == MAGIC
    await arm.write(SPAN + Register.WINDOW_SIZE, 0x100)
    assert await arm.read(SPAN + Register.IDENTITY) == 0
    assert await arm.read(Register.WINDOW_SIZE) == 0
    await run_a_layer(port)


def test_de10_nano(shared, tmp_path):
    design = elaborate(BOARD, Core(TINY), TINY)
    models = {name: text for name, text in design.project_files.items() if name.endswith(".v")}
    models["models.v"] = hps_models.verilog(shared)
    for name, text in models.items():
        (tmp_path / name).write_text(text)
    paths = [tmp_path / name for name in models]
    assert simulate(design.rtlil, "sim_tests.bus.test_de10_nano", tmp_path, paths) == 1
