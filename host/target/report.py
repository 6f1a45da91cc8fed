"""Adds up the launches of a run into its report. Private to the package."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from host.ir import network as net
from hw.config import Config
from hw.registers import Counter

COUNTER_NAMES = [counter.name.lower() for counter in Counter]
CALIBRATE = "use --calibrate"
"""The fix of every layer that rounding would help."""

Log = Sequence[Sequence[int]]
"""Every counter of the accelerator, at the end of each layer of a launch."""


@dataclass(frozen=True)
class Row:
    """What is known of a layer before it runs."""

    name: str
    op: str
    where: str
    macs: int
    why: str = ""
    fix: str = ""
    saving: int = 0
    """The cycles that `fix` would take off a layer of the accelerator, for each sample."""
    planned: bool = False
    """Whether `saving` comes from a plan of the changed model, and is not an estimate."""

    def as_dict(self) -> dict[str, Any]:
        row: dict[str, Any] = {"name": self.name, "op": self.op, "where": self.where}
        row.update(macs=self.macs, cycles=0)
        if self.why or self.where == "host":
            row.update(why=self.why, fix=self.fix)
        if self.why and self.where != "host":
            row.update(saving=self.saving, saving_is="planned" if self.planned else "estimated")
        return row


def rows_of(network: net.Network) -> tuple[Row, ...]:
    """One for each layer, or two if parts of it run in both places."""
    rows: dict[tuple[str, str], Row] = {}
    for op in network.ops:
        if isinstance(op, net.HostOp):
            row = Row(op.name, op.kind, "host", op.macs, op.why, op.fix)
        else:
            row = Row(op.name, op.kind, "accelerator", getattr(op, "macs", 0))
        if earlier := rows.get((row.name, row.where)):
            # The part with the most MACs describes the layer.
            main = row if row.macs > earlier.macs else earlier
            row = replace(main, macs=earlier.macs + row.macs)
        rows[row.name, row.where] = row
    return tuple(rows.values())


class Report:
    def __init__(
        self,
        rows: Iterable[Row],
        *,
        device: str,
        config: Config,
        samples: int,
        memory_bytes: int | None,
    ) -> None:
        self._head = {"device": device, "clock_mhz": config.clock_mhz, "samples": samples}
        self._memory_bytes = memory_bytes
        self._rows = {(row.name, row.where): row.as_dict() for row in rows}
        self.launches = self.cycles = 0

    def add_launch(self, layers: Sequence[str], ends: Sequence[int]) -> None:
        """`ends` are the cycles at which the layers finish."""
        for layer, start, end in zip(layers, [0, *ends], ends):
            self._rows[layer, "accelerator"]["cycles"] += end - start
        self.launches += 1
        self.cycles += ends[-1]

    def add_log(self, layers: Sequence[str], log: Log) -> None:
        self.add_launch(layers, [counts[Counter.CYCLES] for counts in log])
        for layer, before, after in zip(layers, [[0] * len(Counter), *log], log):
            row = self._rows[layer, "accelerator"]
            totals = row.setdefault("counters", dict.fromkeys(COUNTER_NAMES, 0))
            for name, start, end in zip(COUNTER_NAMES, before, after):
                totals[name] += end - start

    def as_dict(self) -> dict[str, Any]:
        return {
            **self._head,
            "launches": self.launches,
            "cycles": self.cycles,
            "memory_bytes": self._memory_bytes,
            "layers": list(self._rows.values()),
        }


def add_reports(total: dict[str, Any], report: dict[str, Any]) -> dict[str, Any]:
    """The report of two batches together. `total` may be empty."""
    if not total:
        return report
    layers = {_row_key(layer): layer for layer in total["layers"]}
    for layer in report["layers"]:
        earlier = layers.get(_row_key(layer))
        layers[_row_key(layer)] = _add(earlier, layer) if earlier else layer
    needs = [total["memory_bytes"], report["memory_bytes"]]
    memory_bytes = None if None in needs else max(needs)
    return {**_add(total, report), "memory_bytes": memory_bytes, "layers": list(layers.values())}


def _row_key(layer: dict[str, Any]) -> tuple[str, ...]:
    return layer["name"], layer["op"], layer["where"]


def _add(a: dict[str, Any], b: dict[str, Any]) -> dict[str, Any]:
    total = dict(a)
    for key in a.keys() & {"samples", "launches", "cycles"}:
        total[key] += b[key]
    if "counters" in a:
        total["counters"] = {key: n + b["counters"][key] for key, n in a["counters"].items()}
    return total
