"""What the board's boot files and the host agree on. Standard library only."""

DMA_BUFFER_BYTES = 64 << 20
"""The buffer that the device tree reserves."""
