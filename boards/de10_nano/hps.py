"""The atoms through which the fabric reaches the ARM side (the HPS) of a Cyclone V SoC."""

from typing import Any

from amaranth import Cat, ClockSignal, Const, Module, Signal, Value
from amaranth.lib import wiring
from amaranth.lib.wiring import In, Out

from boards.de10_nano.lightweight import AXI3
from hw.flow.board import Primitive
from hw.lib.avalon import BURST_PORT

LIGHTWEIGHT_BASE = 0xFF20_0000
"""Where the ARM sees the lightweight bridge."""
INTERRUPT_SPI = 40
"""The device tree's number for the first interrupt line from the fabric."""

_PREFIX = "cyclonev_hps_interface_"
_LOW, _HIGH = Const(0, 1), Const(1, 1)
_NO_BRIDGE = {"port_size_config": Const(0b11, 2)}
_UNUSED_ATOMS = {
    "dbg_apb": {"DBG_APB_DISABLE": _LOW, "P_CLK_EN": _LOW},
    "tpiu_trace": {"traceclk_ctl": _HIGH},
    "boot_from_fpga": {
        "boot_from_fpga_ready": _LOW,
        "boot_from_fpga_on_failure": _LOW,
        "bsel_en": _LOW,
        "csel_en": _LOW,
        "csel": Const(1, 2),
        "bsel": Const(1, 3),
    },
    "fpga2hps": _NO_BRIDGE,
    "hps2fpga": _NO_BRIDGE,
}
_RESET_REQUESTS = ("cold_rst_req_n", "warm_rst_req_n", "dbg_rst_req_n", "pending_rst_ack")

# Avalon ports of 128, 64 and 64 bits, of which stock preloaders release only the first. The DDR
# controller latches these in U-Boot, so a bitstream that Linux loads later must have the same.
_SDRAM_PORTS = {
    "cfg_port_width": Const(0x016, 12),
    "cfg_cport_type": Const(0x03F, 12),
    "cfg_axi_mm_select": Const(0, 6),
    "cfg_rfifo_cport_map": Const(0x2100, 16),
    "cfg_wfifo_cport_map": Const(0x2100, 16),
    "cfg_cport_rfifo_map": Const(0x000D0, 18),
    "cfg_cport_wfifo_map": Const(0x000D0, 18),
}
_COMMAND_PORTS, _COMMAND_BITS = 3, 60
_FIFOS, _READ_FIFO_BITS, _WRITE_FIFO_BITS = 4, 80, 90


class Hps(wiring.Component):
    """Wires only. All but `reset_n` is synchronous to `sync`."""

    sdram: In(BURST_PORT)
    lightweight: Out(AXI3)
    irq: In(1)
    reset_n: Out(1)

    def elaborate(self, platform: Any) -> Module:
        m = Module()

        def atom(name: str, inputs: dict[str, Any], outputs: Any = None) -> None:
            m.submodules[name] = Primitive(_PREFIX + name, inputs, outputs)

        for name, ties in _UNUSED_ATOMS.items():
            atom(name, ties)
        requests = {f"f2h_{name}": _HIGH for name in _RESET_REQUESTS}
        atom("clocks_resets", requests, {"h2f_rst_n": self.reset_n})
        atom("interrupts", {"irq": Cat(self.irq, Const(0, 63))})

        pins = {In: {"clk": ClockSignal()}, Out: {}}
        for name, member in AXI3.members.items():
            pins[member.flow][name] = getattr(self.lightweight, name)
        atom("hps2fpga_light_weight", pins[In], pins[Out])

        atom("fpga2sdram", *self._sdram_pins(m))

        # The project's settings make this the HPS partition; Quartus wants one to exist.
        m.submodules.partition = Primitive("hps_partition", {})
        platform.add_file("hps_partition.v", "module hps_partition;\nendmodule\n")
        return m

    def _sdram_pins(self, m: Module) -> tuple[dict[str, Value], dict[str, Value]]:
        bus = self.sdram
        inputs: dict[str, Value] = dict(_SDRAM_PORTS)
        for port in range(_COMMAND_PORTS):
            inputs[f"cmd_port_clk_{port}"] = ClockSignal()
            inputs[f"cmd_valid_{port}"] = _LOW
            inputs[f"cmd_data_{port}"] = Const(0, _COMMAND_BITS)
            inputs[f"wrack_ready_{port}"] = _HIGH
        for fifo in range(_FIFOS):
            inputs[f"rd_clk_{fifo}"] = inputs[f"wr_clk_{fifo}"] = ClockSignal()
            inputs[f"rd_ready_{fifo}"] = _HIGH
            inputs[f"wr_data_{fifo}"] = Const(0, _WRITE_FIFO_BITS)

        inputs["cmd_valid_0"] = bus.read | bus.write
        command = {0: bus.read, 1: bus.write, 2: bus.address, 34: bus.burstcount}
        inputs["cmd_data_0"] = _scatter(command, _COMMAND_BITS)
        ready = Signal()
        m.d.comb += bus.waitrequest.eq(~ready)
        # A beat has arrived when the last of its FIFOs has its half.
        outputs: dict[str, Value] = {"cmd_ready_0": ready, "rd_valid_1": bus.readdatavalid}

        for half in range(2):
            data = {0: bus.writedata.word_select(half, 64), 80: bus.byteenable.word_select(half, 8)}
            inputs[f"wr_data_{half}"] = _scatter(data, _WRITE_FIFO_BITS)
            outputs[f"rd_data_{half}"] = word = Signal(_READ_FIFO_BITS, name=f"rd_data_{half}")
            m.d.comb += bus.readdata.word_select(half, 64).eq(word[:64])
        return inputs, outputs


def _scatter(fields: dict[int, Value], width: int) -> Value:
    """A word with each field at its bit offset, and zeros between."""
    word = Cat()
    for offset, field in fields.items():
        word = Cat(word, Const(0, offset - len(word)), field)
    return Cat(word, Const(0, width - len(word)))
