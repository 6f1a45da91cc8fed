"""Runs of Yosys, nextpnr and Quartus, and their reports. Private: `hw.build` is the entry point."""
