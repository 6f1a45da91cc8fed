"""The top level: the core, with its clock, its reset and its ways to the ARM and the DDR."""

from importlib import resources
from string import Template
from typing import Any

from amaranth import (
    ClockDomain,
    ClockSignal,
    DomainRenamer,
    Elaboratable,
    Module,
    ResetSignal,
    Signal,
)
from amaranth.hdl import IOBufferInstance
from amaranth.lib import wiring
from amaranth.lib.cdc import ResetSynchronizer

from boards.de10_nano.hps import Hps
from boards.de10_nano.lightweight import LightweightSlave
from hw.config import Config
from hw.flow.board import CORE, Primitive
from hw.registers import SPAN


def fill(template: str, **values: object) -> str:
    """A file of `templates`, with each @@name in it replaced; U-Boot has its own use for $."""

    class AtTemplate(Template):
        delimiter = "@@"

    text = (resources.files("boards.de10_nano") / "templates" / template).read_text(
        encoding="utf-8"
    )
    return AtTemplate(text).substitute(values)


class Top(Elaboratable):
    """One clock, in three domains that differ in their resets.

    The core waits for the PLL and for the HPS. The bridge's slave waits for the PLL alone, so it
    answers even while the core is in reset. LED 0 is lit once the core is out of reset.
    """

    def __init__(self, core: Any, config: Config) -> None:
        self._core = core
        self._clock_mhz = config.clock_mhz

    def elaborate(self, platform: Any) -> Module:
        m = Module()
        m.domains += [ClockDomain(name) for name in ("sync", "bridge", "startup")]
        m.d.comb += [ClockSignal(name).eq(ClockSignal()) for name in ("bridge", "startup")]

        m.submodules[CORE] = core = self._core
        m.submodules.hps = hps = Hps()
        slave = LightweightSlave(SPAN)
        m.submodules.slave = DomainRenamer("bridge")(slave)
        wiring.connect(m, core.bus, hps.sdram)
        wiring.connect(m, hps.lightweight, slave.axi)
        wiring.connect(m, slave.registers, core.registers)
        m.d.comb += [hps.irq.eq(core.irq), slave.offline.eq(ResetSignal())]

        oscillator = Signal()
        locked = Signal()
        m.submodules += IOBufferInstance(platform.request("clk50", dir="-").io, i=oscillator)
        m.submodules.pll = Primitive(
            "core_pll", {"refclk": oscillator}, {"outclk": ClockSignal(), "locked": locked}
        )
        platform.add_file("core_pll.v", fill("core_pll.v", clock_mhz=self._clock_mhz))

        m.submodules.bridge_reset = ResetSynchronizer(~locked, domain="bridge")
        m.submodules.core_reset = ResetSynchronizer(~(locked & hps.reset_n), domain="startup")
        # A synchroniser's output rises at any moment. These make that edge synchronous too, and
        # give Quartus a plain register to duplicate for the reset's great fan-out.
        running = Signal(2)
        m.d.bridge += running.eq(running << 1 | ~ResetSignal("startup"))
        m.d.comb += ResetSignal().eq(~running[-1])

        m.submodules += IOBufferInstance(platform.request("led", 0, dir="-").io, o=running[-1])
        return m
