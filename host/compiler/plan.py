"""A network's stages for one configuration, and their programs, compiled as they are needed."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from host.compiler.program import Program, compile_launch
from host.compiler.stages import Launch, stages
from host.errors import XnoriteError
from host.ir import network as net
from host.target.report import Report
from hw import isa
from hw.config import SHIPPED, Config

MAX_BATCH = 64
MAX_WINDOW_BYTES = isa.QWORD_BYTES << isa.ADDRESS_BITS
_BATCH_BYTES = 64 << 20
"""A batch of large maps gains nothing from growing past this."""
_PROGRAM_SETS = 4


class Plan:
    def __init__(self, network: net.Network, config: Config, keep: bool = False) -> None:
        self._config = config
        self.stages = stages(network, keep)
        self.launches = [stage for stage in self.stages if isinstance(stage, Launch)]
        self._programs: dict[int, dict[Launch, Program]] = {}

    def programs(self, samples: int) -> dict[Launch, Program]:
        """The last few batch sizes stay compiled."""
        found = self._programs.pop(samples, None) or {
            launch: compile_launch(launch, samples, self._config) for launch in self.launches
        }
        self._programs[samples] = found
        if len(self._programs) > _PROGRAM_SETS:
            del self._programs[next(iter(self._programs))]
        return found

    def usual_batch(self) -> int:
        """Samples in a launch, where memory is plentiful."""
        jobs = [job for launch in self.launches for job in launch.jobs]
        maps = {layout for job in jobs for layout in (job.output, *job.reads)}
        size = sum(layout.sample_qwords(self._config.num_pe) for layout in maps) * isa.QWORD_BYTES
        return max(1, min(MAX_BATCH, _BATCH_BYTES // max(size, 1)))

    def batch(self, samples: int, memory: int) -> int:
        """Samples in a launch, such that all programs fit in `memory` bytes, or at least each."""
        batch = min(samples, self.usual_batch())
        while batch > 1 and sum(_sizes(self.programs(batch).values())) > memory:
            batch //= 2
        if (needed := max(_sizes(self.programs(batch).values()), default=0)) > memory:
            raise XnoriteError(
                f"one sample needs {needed:,} bytes of DMA memory, but the buffer has {memory:,}"
            )
        return batch


def _sizes(programs: Iterable[Program]) -> list[int]:
    return [program.size for program in programs]


def predict(network: net.Network, config: Config = SHIPPED, samples: int = 1) -> dict[str, Any]:
    """The report that a run would give, with the cost model's cycles."""
    plan, report = Plan(network, config), Report(network, "predicted", config, samples)
    batch = plan.batch(samples, MAX_WINDOW_BYTES)
    for start in range(0, samples, batch):
        for program in plan.programs(min(batch, samples - start)).values():
            report.add_launch(program.marks, [round(time) for time in program.predicted])
    return report.as_dict()
