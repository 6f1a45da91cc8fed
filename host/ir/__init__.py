"""Private: the float graph and the integer network, each with its meaning in NumPy."""
