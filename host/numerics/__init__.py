"""Private: convolution arithmetic and geometry, which need NumPy alone."""
