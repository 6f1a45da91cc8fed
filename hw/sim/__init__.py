"""Private: builds and loads the fast simulator."""

from hw.flow.tools import BuildError
from hw.sim.simulator import Ddr, SimulationError, Simulator

__all__ = ["BuildError", "Ddr", "SimulationError", "Simulator"]
