"""What each job asks of each unit, added up from the commands that the compiler gave it."""

from __future__ import annotations

from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.compiler.emit.builder import UNITS
from host.target import timing
from host.target.executable import Program
from hw import isa
from hw.config import Config

Array = NDArray[Any]

_COMMAND_BYTES = isa.COMMAND_BEATS * isa.BEAT_BYTES


@dataclass(frozen=True)
class Work:
    """In cycles for one sample. The units run side by side, and the last four share DDR."""

    array: float
    post_processor: float
    vector: float
    packer: float
    weights: float
    """With the taps and the other constants."""
    inputs: float
    residuals: float
    results: float

    @property
    def ddr(self) -> float:
        return self.weights + self.inputs + self.residuals + self.results

    @property
    def cycles(self) -> float:
        """If the busiest unit never waited."""
        return max(self.array, self.post_processor, self.vector, self.packer, self.ddr)

    @property
    def limit(self) -> str:
        """The field that takes the most of `cycles`."""
        names = [field.name for field in fields(self)]
        among = names[4:] if self.ddr == self.cycles else names[:4]
        return max(among, key=lambda name: getattr(self, name))

    def times(self, **factors: float) -> Work:
        return replace(self, **{name: getattr(self, name) * x for name, x in factors.items()})

    def all_times(self, factor: float) -> Work:
        return self.times(**{field.name: factor for field in fields(self)})


class _Commands:
    """One kind of the commands in a list, with an array for each field.

    Every report needs this, so it reads the bits of all commands at once.
    """

    def __init__(self, bits: Array, kind: type[isa.Command]) -> None:
        self._fields = {field.name: field for field in kind.layout()}
        self._bits = bits
        self.places = np.flatnonzero(self["opcode"] == kind.OPCODE)
        self._bits = bits[self.places]

    def __getitem__(self, name: str) -> Array:
        field = self._fields[name]
        own = self._bits[:, field.offset : field.offset + field.width]
        return own @ (1 << np.arange(field.width, dtype=np.int64))

    def turns(self, *loops: str) -> Array:
        return np.prod([self[f"last_{loop}"] + 1 for loop in loops], axis=0)

    def on_the_bus(self) -> Array:
        """Of transfers."""
        return self.turns("0", "1", "2") * _bursts(np.ceil(self["run"] / 2))


def _bursts(beats: Array) -> Array:
    return np.maximum(beats * timing.BEAT, timing.BURST)


def of_jobs(program: Program, config: Config, samples: int) -> list[Work]:
    listed = np.frombuffer(program.image, np.uint8)[program.list_at - program.image_at :]
    bits = np.unpackbits(listed.reshape(-1, _COMMAND_BYTES), axis=1, bitorder="little")
    load, ring, conv, store = (
        _Commands(bits, kind) for kind in (isa.Load, isa.Weights, isa.Conv, isa.Store)
    )
    # A job ends with a store, or with the load of that store's operands.
    ends = np.zeros(len(program.progress), np.int64)
    for kind, commands in ((isa.Load, load), (isa.Store, store)):
        counts = [counts[UNITS.index(kind)] for _, counts in program.progress]
        ends = np.maximum(ends, np.append(0, commands.places)[counts])

    def by_job(commands: _Commands, cycles: Array) -> Array:
        return np.bincount(np.searchsorted(ends, commands.places), cycles, len(ends)) / samples

    pixels = conv.turns("pool_x", "pool_y", "x", "y", "image")
    groups = np.ceil(pixels / config.rows) * conv.turns("block")
    gap = np.maximum((conv.turns("part_cycle") << conv["split"]) * config.rows, config.rows + 1)
    probes = 2 * store.turns("digit") * (store["source"] == isa.Source.DIGITS)
    items = store.turns("item") * np.isin(store["source"], (isa.Source.VECTOR, isa.Source.DIGITS))
    ring_beats = ring.turns("group") * isa.WEIGHT_GROUP_PES * isa.QWORD_BYTES / isa.BEAT_BYTES
    writing = store.on_the_bus() * (1 - store["on_chip"])
    stream_in = load["target"] == isa.Target.STREAM
    stream_out = store["source"] == isa.Source.STREAM
    maps = np.isin(load["target"], (isa.Target.FEATURES, isa.Target.PICTURE, isa.Target.OPERANDS))
    columns = {
        "array": by_job(conv, groups * conv.turns("step")),
        "post_processor": by_job(conv, groups * gap),
        "vector": by_job(store, items * isa.WIDE_BEATS * np.maximum(store.turns("term"), probes)),
        "packer": by_job(load, _packing(load)),
        "weights": by_job(ring, ring["words"] * _bursts(ring_beats))
        + by_job(load, load.on_the_bus() * ~(maps | stream_in)),
        "inputs": by_job(load, load.on_the_bus() * maps),
        "residuals": by_job(load, load.on_the_bus() * stream_in)
        + by_job(store, writing * stream_out),
        "results": by_job(store, writing * ~stream_out),
    }
    return [Work(**dict(zip(columns, map(float, row)))) for row in zip(*columns.values())]


def _packing(load: _Commands) -> Array:
    words, tall = load.turns("word"), load["tall"]
    lines = load.turns("0", "1", "2") / (1 + tall) * (load["target"] == isa.Target.PICTURE)
    cells = lines * load["run"] * isa.QWORD_BYTES / (words * isa.PICTURE_WORD_BYTES)
    return cells * [timing.cell_cycles(*each) for each in zip(words.tolist(), tall.tolist())]
