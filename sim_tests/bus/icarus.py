"""Runs a module of cocotb benches on Icarus Verilog."""

import re
from pathlib import Path

from cocotb_tools.check_results import get_results
from cocotb_tools.runner import get_runner

from hw.flow.tools import write_verilog

HERE = Path(__file__).parent


def simulate(rtlil, benches, folder, models=()):
    """Returns how many benches passed. A failure raises."""
    # A memory's output register powers up as 0 in an FPGA, but Amaranth leaves it unknown.
    rtlil = re.sub(r"(\\INIT_VALUE \d+')(x+)", lambda m: m[1] + "0" * len(m[2]), rtlil)
    write_verilog(rtlil, folder / "top.v")
    return simulate_verilog(benches, folder, models)


def simulate_verilog(benches, folder, models):
    """The same, for the folder's top.v."""
    runner = get_runner("icarus")
    runner.build(
        sources=[folder / "top.v", *models],
        hdl_toplevel="top",
        build_dir=folder,
        timescale=("1ns", "1ps"),
        build_args=["-g2005"],  # in later dialects, `always @*` does not fire at time 0
    )
    results = runner.test(test_module=benches, hdl_toplevel="top", seed=1)
    total, failed = get_results(Path(results))
    assert not failed
    return total
