"""Terasic's DE10-Nano: a Cyclone V SoC 5CSEBA6U23I7 with 1 GiB of DDR3."""

from amaranth_boards.de10_nano import DE10NanoPlatform

from boards.de10_nano.top import Top, fill
from hw.flow.board import Board
from hw.flow.packing import Resources

BOARD = Board(
    platform=DE10NanoPlatform,
    top=Top,
    # 75% of the ALMs and 90% of the M10Ks, which leaves Quartus room to route.
    budget=Resources(alms=31_400, m10k=497, dsp=112),
    settings=fill("settings.qsf"),
    constraints=fill("constraints.sdc"),
    boot_files={},
)
