"""A network's stages for one core, and its executables, compiled as they are needed."""

from __future__ import annotations

import functools
from dataclasses import replace
from typing import Any

from host.compiler.program import compile_launch
from host.compiler.stages import Launch, Stage, stages
from host.errors import XnoriteError
from host.ir import network as net
from host.target.executable import MAX_WINDOW_BYTES, Executable
from host.target.report import Report, rows_of
from hw import isa
from hw.config import SHIPPED, Config

MAX_BATCH = 64
_BATCH_BYTES = 64 << 20
"""A batch of large maps gains nothing from growing past this."""
_KEPT_EXECUTABLES = 4


class Plan:
    """It does not keep its network alive, so a cache of plans may have that as a weak key."""

    def __init__(self, network: net.Network, config: Config, keep: bool = False) -> None:
        """With `keep`, every map that a launch stores is read back."""
        self.config = config
        self.rows = rows_of(network)
        self.stages = stages(network, config, keep)
        self.launches = [stage for stage in self.stages if isinstance(stage, Launch)]
        outline = Executable(config, 0, network.inputs, network.outputs, (), self.rows)
        compile_for = functools.partial(_compile, outline, self.stages)
        self.executable = functools.lru_cache(_KEPT_EXECUTABLES)(compile_for)
        """Takes the number of samples."""

    @functools.cached_property
    def memory_bytes(self) -> int:
        """The DMA memory that one sample needs."""
        return self.executable(1).memory_bytes

    @functools.cached_property
    def usual_batch(self) -> int:
        """Samples in a launch, where memory is plentiful."""
        jobs = [job for launch in self.launches for job in launch.jobs]
        maps = {layout for job in jobs for layout in (*job.writes, *job.reads)}
        size = sum(layout.sample_qwords(self.config.num_pe) for layout in maps) * isa.QWORD_BYTES
        return max(1, min(MAX_BATCH, _BATCH_BYTES // max(size, 1)))

    def batch(self, samples: int, memory: int) -> int:
        """Samples in a launch, such that all programs fit in `memory` bytes, or at least each."""
        batch = min(samples, self.usual_batch)
        while batch > 1 and self.executable(batch).resident_bytes > memory:
            batch //= 2
        if batch == 1 and self.memory_bytes > memory:
            raise XnoriteError(
                f"one sample needs {self.memory_bytes:,} bytes of DMA memory, "
                f"but the buffer has {memory:,}"
            )
        return batch


def _compile(outline: Executable, stages: list[Stage], samples: int) -> Executable:
    steps = tuple(
        compile_launch(stage, samples, outline.config) if isinstance(stage, Launch) else stage
        for stage in stages
    )
    return replace(outline, samples=samples, steps=steps)


def predict(network: net.Network, config: Config = SHIPPED, samples: int = 1) -> dict[str, Any]:
    """The report that a run would give, with the cost model's cycles."""
    return prediction(Plan(network, config), samples)


def prediction(plan: Plan, samples: int) -> dict[str, Any]:
    report = Report(
        plan.rows,
        device="predicted",
        config=plan.config,
        samples=samples,
        memory_bytes=plan.memory_bytes,
    )
    batch = plan.batch(samples, MAX_WINDOW_BYTES)
    for start in range(0, samples, batch):
        for program in plan.executable(min(batch, samples - start)).programs:
            report.add_launch(program.marks, [round(time) for time in program.predicted])
    return report.as_dict()
