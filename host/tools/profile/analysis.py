"""From the RTL's counters to what limits each layer, and what would help."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from host.errors import XnoriteError
from host.ir import network as net
from hw import isa
from hw.config import Config

Counters = dict[str, int]
"""By the lower-cased names of `hw.registers.Counter`."""

_SATURATED = 0.7
"""A unit that is busy for this share of a layer's cycles is its limit."""
_WORTH_ADVICE = 0.03
"""Of the whole run: the least that a change must be able to save."""
_GOOD_BATCH = 16


class Band(NamedTuple):
    """The cycles from the end of the layer before to the end of this one."""

    layer: str
    start: int
    stop: int


@dataclass(frozen=True)
class Span:
    """A stretch of the run: one layer, or all of it."""

    name: str
    op: str
    macs: int
    """Useful ones, for all samples."""
    counters: Counters
    profile: Profile

    @property
    def cycles(self) -> int:
        return self.counters["cycles"]

    @property
    def share_of_peak(self) -> float:
        return self.macs / (self.cycles * self.profile.config.macs_per_cycle)

    @property
    def read_bytes(self) -> int:
        return self.counters["read_beats"] * isa.BEAT_BYTES

    @property
    def written_bytes(self) -> int:
        return self.counters["write_beats"] * isa.BEAT_BYTES

    @property
    def limit(self) -> str:
        count = self.counters
        array, vector = count["array_busy"], count["vector_busy"]
        ddr = (self.read_bytes + self.written_bytes) / self.profile.ddr_bytes_per_cycle
        # The array comes first: DDR is often just as busy, but only fetching ahead.
        for unit, busy in (("array", array), ("vector unit", vector), ("DDR", ddr)):
            if busy >= _SATURATED * self.cycles:
                return unit
        spent = {f"{what} wait": count[f"{what}_stall"] for what in ("feature", "weight", "result")}
        spent.update({"array": array, "vector unit": vector})
        spent["latency"] = self.cycles - sum(spent.values())
        return max(spent, key=lambda cause: spent[cause])


@dataclass(frozen=True)
class Profile:
    network: net.Network
    config: Config
    ddr_bytes_per_cycle: float
    report: dict[str, Any]
    timeline: list[Counters]
    """The counters at intervals, added up over the launches."""
    bands: list[Band]

    def band(self, layer: str | None) -> Band:
        """The longest of that layer, or of all."""
        bands = [band for band in self.bands if layer in (None, band.layer)]
        if not bands:
            names = ", ".join(span.name for span in self.layers)
            raise XnoriteError(f"no layer {layer!r} takes cycles of its own; choose from {names}")
        return max(bands, key=lambda band: band.stop - band.start)

    @cached_property
    def layers(self) -> list[Span]:
        """Those that took cycles. The others run on the host, or are fused into one of these."""
        spans = []
        for layer in self.report["layers"]:
            if layer["cycles"]:
                macs = layer["macs"] * self.report["samples"]
                spans.append(Span(layer["name"], layer["op"], macs, layer["counters"], self))
        return spans

    @cached_property
    def total(self) -> Span:
        counters = {
            name: sum(layer.counters[name] for layer in self.layers)
            for name in self.layers[0].counters
        }
        return Span("total", "", sum(layer.macs for layer in self.layers), counters, self)

    def table(self) -> tuple[list[str], list[list[str]]]:
        """The head, where `>` marks a column of figures, and the rows."""
        head = ["layer", "op", ">cycles", ">of run", ">of peak", ">array busy"]
        head += [">read, kB", ">written, kB", "limit"]
        return head, [
            [
                span.name,
                span.op,
                f"{span.cycles:,}",
                f"{span.cycles / self.total.cycles:.1%}",
                f"{span.share_of_peak:.1%}",
                f"{span.counters['array_busy'] / span.cycles:.1%}",
                f"{span.read_bytes / 1000:,.1f}",
                f"{span.written_bytes / 1000:,.1f}",
                span.limit,
            ]
            for span in (*self.layers, self.total)
        ]

    def advice(self) -> list[str]:
        """A sentence for each change that would help, with the layers that it is for."""
        names: dict[str, list[str]] = {}
        for span in self.layers:
            if span.cycles * (1 - span.share_of_peak) >= _WORTH_ADVICE * self.total.cycles:
                for change in self._changes(span):
                    names.setdefault(change, []).append(span.name)
        for layer in self.report["layers"]:
            if layer["where"] == "host" and layer["fix"]:
                change = f"on the host, since {layer['why']}; {layer['fix']}"
                names.setdefault(change, []).append(layer["name"])
        return [f"{', '.join(layers)}: {change.rstrip('.')}." for change, layers in names.items()]

    def _changes(self, span: Span) -> list[str]:
        ops = [op for op in self.network.ops if op.name == span.name]
        conv = next((op for op in ops if isinstance(op, net.Conv) and op.macs), None)
        limit, count = span.limit, span.counters
        if limit == "vector unit" or (
            limit != "array" and count["vector_busy"] > count["array_busy"]
        ):
            return [
                f"wide values pass the vector unit {isa.VECTOR_LANES} a cycle, and take up to 32"
                " bits of DDR each; an activation of 1 or 2 bits right after a convolution is free"
            ]
        if conv is None:
            return []
        if limit == "array":
            return self._idle_lanes(conv)
        starved = count["weight_stall"] > max(count["feature_stall"], count["result_stall"])
        if starved and self.report["samples"] < _GOOD_BATCH:
            return [
                "the array waits for weights, which a batch loads once for all of its samples;"
                f" try --samples {_GOOD_BATCH}"
            ]
        if limit in ("DDR", "result wait") and span.written_bytes > span.read_bytes:
            return ["writing the results takes the time; pool them, or give them fewer bits"]
        if limit in ("DDR", "feature wait", "weight wait") and self._outgrows_buffers(conv):
            return [
                "its input and its weights both outgrow their buffers, so one of them is read"
                " several times; use fewer input channels, or groups"
            ]
        if limit in ("DDR", "feature wait") and conv.weights.shape[1:3] == (1, 1):
            return ["a 1x1 layer uses each byte too seldom; a 3x3 one would take little longer"]
        return self._idle_lanes(conv)

    def _outgrows_buffers(self, conv: net.Conv) -> bool:
        """Even at the fewest bits: two for an input, and one for a weight."""
        config, shape = self.config, self.network.tensors[conv.inputs[0]].shape
        inputs = self.report["samples"] * math.prod(shape) / conv.groups
        weights = conv.weights.size / conv.groups
        weights_per_word = config.macs_per_cycle // config.rows
        return (
            inputs > config.feature_words * config.num_pe
            and weights > config.weight_words * weights_per_word
        )

    def _idle_lanes(self, conv: net.Conv) -> list[str]:
        """Why a busy array does less than its peak of useful work."""
        source, output = self.network.tensors[conv.inputs[0]], self.network.tensors[conv.output]
        lanes, rows, changes = self.config.num_pe, self.config.rows, []
        low, high = source.bounds or (0, 0)
        first = conv is next(op for op in self.network.ops if isinstance(op, net.Conv))
        if high - low > 3 and first:
            changes.append(
                "a wide input takes a pass for every 2 bits, and few channels leave lanes idle; a"
                " larger stride, a smaller kernel or fewer output channels would shorten it"
            )
        elif high - low > 3:
            changes.append("the array takes inputs 2 bits at a time; use 1- or 2-bit activations")
        if (np.abs(conv.weights) != 1).any():
            changes.append("each bit of the weights is one more pass; use 1-bit weights")
        widths = [len(conv.weights) // conv.groups, *[conv.weights.shape[3]] * (not first)]
        if any(width / (-(-width // lanes) * lanes) < _SATURATED for width in widths):
            changes.append(
                f"channels come in blocks of {lanes}, so filling a group's last block is free"
            )
        if output.shape[0] * output.shape[1] * self.report["samples"] < rows:
            changes.append(f"the array takes {rows} pixels at once; try --samples {_GOOD_BATCH}")
        return changes
