"""Adds up the launches of a run into its report. Private to the package."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from host.ir import network as net
from hw.config import Config
from hw.registers import Counter

COUNTER_NAMES = [counter.name.lower() for counter in Counter]


class Report:
    """One row for each layer, or two if parts of it run in both places."""

    def __init__(self, network: net.Network, device: str, config: Config, samples: int) -> None:
        self._head = {"device": device, "clock_mhz": config.clock_mhz, "samples": samples}
        self.launches = self.cycles = 0
        self._rows: dict[tuple[str, str], dict[str, Any]] = {}
        for op in network.ops:
            where = "host" if isinstance(op, net.HostOp) else "accelerator"
            macs = op.macs if isinstance(op, (net.HostOp, net.Conv)) else 0
            fresh = {"name": op.name, "op": op.kind, "where": where, "macs": 0, "cycles": 0}
            row = self._rows.setdefault((op.name, where), fresh)
            if row is fresh or macs > row["macs"]:
                row["op"] = op.kind
                row.update({"why": op.why, "fix": op.fix} if isinstance(op, net.HostOp) else {})
            row["macs"] += macs

    def add_launch(self, layers: Sequence[str], ends: Sequence[int]) -> None:
        """`ends` are the cycles at which the layers finish."""
        for layer, start, end in zip(layers, [0, *ends], ends):
            self._rows[layer, "accelerator"]["cycles"] += end - start
        self.launches += 1
        self.cycles += ends[-1]

    def add_log(self, layers: Sequence[str], log: Sequence[Sequence[int]]) -> None:
        """A launch from the accelerator's log: every counter, at the end of each layer."""
        self.add_launch(layers, [counts[Counter.CYCLES] for counts in log])
        for layer, before, after in zip(layers, [[0] * len(Counter), *log], log):
            row = self._rows[layer, "accelerator"]
            totals = row.setdefault("counters", dict.fromkeys(COUNTER_NAMES, 0))
            for name, start, end in zip(COUNTER_NAMES, before, after):
                totals[name] += end - start

    def as_dict(self) -> dict[str, Any]:
        totals = {"launches": self.launches, "cycles": self.cycles}
        return {**self._head, **totals, "layers": list(self._rows.values())}


def add_reports(total: dict[str, Any], report: dict[str, Any]) -> dict[str, Any]:
    """The report of two batches together."""
    if not total:
        return report
    layers = {_row_key(layer): layer for layer in total["layers"]}
    for layer in report["layers"]:
        earlier = layers.get(_row_key(layer))
        layers[_row_key(layer)] = _add(earlier, layer) if earlier else layer
    return {**_add(total, report), "layers": list(layers.values())}


def _row_key(layer: dict[str, Any]) -> tuple[str, ...]:
    return layer["name"], layer["op"], layer["where"]


def _add(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    total = {**a, **{key: a[key] + b[key] for key in ("samples", "launches", "cycles") if key in a}}
    if "counters" in a:
        total["counters"] = {key: n + b["counters"][key] for key, n in a["counters"].items()}
    return total
