"""A plan whose executables are all made beforehand, so that a .xnr file can hold it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, Union

from host import advice
from host.compiler import Plan
from host.errors import XnoriteError
from host.ir.network import Network
from host.target import timing
from host.target.executable import Executable, Program
from host.target.report import Report, Row
from hw import isa
from hw.board import DMA_BUFFER_BYTES
from hw.config import Config

_GROWTH = 4
"""From each stored number of samples to the next."""
_LAUNCH_CYCLES = 80_000
"""About what Python spends on a launch on the board, in the accelerator's cycles."""
_WORTHWHILE = 0.25
"""A larger batch is stored if it might save this share of a sample's time."""
_LONGEST_CYCLES = 200_000
"""A batch that takes longer does not grow: planning that is slow, and gains little or loses."""


@dataclass(frozen=True)
class StoredPlan:
    """It serves a device as a `Plan` does. A run is cut into batches of the stored sizes."""

    config: Config
    executables: tuple[Executable, ...]
    """By rising number of samples, from 1."""
    usual_batch: int

    @classmethod
    def make(cls, network: Network, config: Config) -> StoredPlan:
        plan = Plan(network, config)
        executables = [plan.executable(1)]
        while _gains_from_more(last := executables[-1]):
            samples = last.samples * _GROWTH
            if samples > plan.usual_batch or last.resident_bytes * _GROWTH > DMA_BUFFER_BYTES:
                break
            executables.append(plan.executable(samples))
        explained = (
            replace(each, rows=advice.explained_rows(network, plan, each)) for each in executables
        )
        return cls(config, tuple(explained), plan.usual_batch)

    def on(self, config: Config) -> StoredPlan | None:
        """The plan for a core, if its commands run there. The clock makes no difference."""
        fits = replace(self.config, clock_mhz=config.clock_mhz) == config
        return replace(self, config=config) if fits else None

    @property
    def rows(self) -> tuple[Row, ...]:
        return self.executables[0].rows

    @property
    def launches(self) -> tuple[Program, ...]:
        return self.executables[0].programs

    @property
    def memory_bytes(self) -> int:
        return self.executables[0].memory_bytes

    def executable(self, samples: int) -> Executable:
        return next(each for each in self.executables if each.samples == samples)

    def batch(self, samples: int, memory: int) -> int:
        """The largest stored batch that `samples` fill, and that fits in `memory` bytes."""
        for each in self.executables[:0:-1]:
            if each.samples <= samples and each.resident_bytes <= memory:
                return each.samples
        if self.memory_bytes > memory:
            raise XnoriteError(
                f"one sample needs {self.memory_bytes:,} bytes of DMA memory, "
                f"but the buffer has {memory:,}"
            )
        return 1

    def predict(self) -> dict[str, Any]:
        """The report of one sample, with the cost model's cycles."""
        report = Report(
            self.rows,
            device="predicted",
            config=self.config,
            samples=1,
            memory_bytes=self.memory_bytes,
        )
        for program in self.launches:
            report.add_launch(program.marks, [round(time) for time in program.predicted])
        return report.as_dict()


AnyPlan = Union[Plan, StoredPlan]


def _gains_from_more(executable: Executable) -> bool:
    """The samples of a batch share its launches, and the loading of its weights."""
    programs = executable.programs
    cycles = sum(program.predicted[-1] for program in programs)
    starting = _LAUNCH_CYCLES * len(programs)
    weights = sum(program.list_at - program.image_at for program in programs)
    saving = (starting + weights / isa.BEAT_BYTES * timing.BEAT) * (1 - 1 / _GROWTH)
    return cycles <= _LONGEST_CYCLES and saving > _WORTHWHILE * (starting + cycles)
