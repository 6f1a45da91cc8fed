"""Counts the cycles of the benchmark's rows on the simulated RTL."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

import host
from host import compiler, inputs
from host.api import conv2d
from host.api.accelerator import Accelerator
from host.api.model import LoadedModel
from host.errors import XnoriteError
from host.runtime.sim import Ddr, SimPort
from host.tools.bench.layers import Layer
from host.tools.bench.rows import MEGABYTES_PER_SECOND, Row
from host.training.benchmark import backward_cycles
from hw.config import SHIPPED

Part = dict[str, Any]
"""One layer's `name`, `macs` and `cycles`, and the `predicted` ones."""


def measure(row: Row, speeds: Sequence[int], models: Path) -> dict[str, Any]:
    """A row of the result, with a run for each of DDR's speeds. `met` is None if none is judged."""
    runs = []
    for speed in speeds:
        parts = _parts(row, speed, models)
        cycles = sum(part["cycles"] for part in parts) / row.samples
        macs = sum(part["macs"] for part in parts)
        runs.append(
            {
                "megabytes_per_second": speed,
                "cycles": round(cycles),
                "predicted": round(sum(part["predicted"] for part in parts) / row.samples) or None,
                "microseconds": cycles / SHIPPED.clock_mhz,
                "share_of_peak": macs / cycles / SHIPPED.macs_per_cycle or None,
                "layers": parts,
            }
        )
    judged = [run for run in runs if run["megabytes_per_second"] == MEGABYTES_PER_SECOND[0]]
    return {
        "name": row.name,
        "work": row.work,
        "peer": row.peer and asdict(row.peer),
        "limit": row.limit,
        "target": row.target,
        "met": judged[0]["cycles"] <= row.target if judged else None,
        "runs": runs,
    }


def _device(speed: int) -> Accelerator:
    # Each measurement has a device of its own, so that none depends on what ran before it.
    return Accelerator("sim", SimPort(ddr=Ddr(speed)))


def _parts(row: Row, speed: int, models: Path) -> list[Part]:
    if row.layers:
        return [_layer(layer, speed) for layer in row.layers]
    if row.model:
        return _network(host.load(models / row.model), row, speed)
    with _device(speed) as device:
        return [{"name": row.work, "macs": 0, "cycles": backward_cycles(device), "predicted": 0}]


@functools.cache
def _layer(layer: Layer, speed: int) -> Part:
    arguments = layer.arguments()
    with _device(speed) as device, host.open_device("numpy") as model:
        result = device.conv2d(**arguments)
        _compare(str(layer), result, model.conv2d(**arguments))
    network, _ = conv2d.network(**arguments, pad_value=0, groups=1)
    predicted = compiler.predict(network)["cycles"]
    return {"name": str(layer), "macs": layer.macs, "cycles": result.cycles, "predicted": predicted}


def _network(model: LoadedModel, row: Row, speed: int) -> list[Part]:
    x = inputs.random_pixels(model, row.samples)
    with _device(speed) as device, host.open_device("numpy") as reference:
        result = device.run(model, x)
        _compare(row.work, result, reference.run(model, x))
    predicted = compiler.predict(model.network(), samples=row.samples)
    return [
        {**{key: layer[key] for key in ("name", "macs", "cycles")}, "predicted": guess["cycles"]}
        for layer, guess in zip(result.report["layers"], predicted["layers"])
        if layer["where"] == "accelerator" and (layer["cycles"] or layer["macs"])
    ]


def _compare(work: str, found: host.Result, expected: host.Result) -> None:
    if not np.array_equal(found.output, expected.output):
        raise XnoriteError(f"{work}: sim differs from the NumPy model, so its cycles mean nothing")
