"""Runs a small model on both devices, and holds the result to the right value."""

from typing import NamedTuple

import numpy as np

import host
from host.ir import network as net
from host.tools.verify import verify
from sim_tests.network_rules import run_checked


class Outcome(NamedTuple):
    y: np.ndarray
    report: dict
    network: net.Network

    @property
    def on_chip(self):
        """Whether one launch does all the multiplying."""
        rows = self.report["layers"]
        hosted = sum(row["macs"] for row in rows if row["where"] == "host")
        return (self.report["launches"], hosted) == (1, 0)

    def count(self, kind):
        return sum(isinstance(op, kind) for op in self.network.ops)

    def row(self, name):
        return next(row for row in self.report["layers"] if row["name"] == name)


class Agreement:
    def __init__(self, sim, folder):
        self.sim, self.folder = sim, folder

    def with_qonnx(self, sketch, x, mean=0, std=255, tolerance=0.0):
        own = x
        if x.dtype == np.uint8:
            shift, spread = (np.float32(v).reshape(-1, 1, 1) for v in (mean, std))
            own = (x - shift) / spread
        model = host.load(sketch.save(self.folder / "model.onnx"), mean, std)
        return self.with_values(model, x, sketch.execute(own)["y"], tolerance)

    def with_values(self, model, x, expected, tolerance=0.0):
        """`tolerance` is relative to the largest expected value."""
        y = run_checked(model, x)
        np.testing.assert_allclose(y, expected, rtol=0, atol=tolerance * np.abs(expected).max())
        assert verify(model, x).ok
        result = self.sim.run(model, x)
        np.testing.assert_array_equal(result.output, y)
        return Outcome(y, result.report, model.prepare(x)[0].network)
