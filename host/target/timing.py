"""What things cost on the hardware, in cycles: the figures behind tiling and predictions.

They were read off the simulated RTL, with DDR at 1,200 MB/s.
"""

from hw import isa, registers
from hw.config import Config

BEAT = 4 / 3
BURST = 5
"""The least that a burst takes, however short."""
READ_LATENCY = 40
TURNAROUND = 35
"""From reads to writes and back."""
CONV = 16
BLOCK = 5
STORE = 8
PIPELINE = 30
"""From the array's last step to its last result."""
START = 50
END = registers.SETTLE_CYCLES + 15


def burst(beats: float) -> float:
    return max(beats * BEAT, BURST)


def group_gap(wide: bool, config: Config) -> int:
    """The fewest cycles for one group of pixels."""
    return isa.WIDE_BEATS * config.rows if wide else config.rows + 1
