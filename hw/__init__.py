"""The gateware, its simulator and its build flows. Only `hw.build` is public."""
