"""The `sim` and `board` devices: the compiler's executables, handed to the driver."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterator

import numpy as np

from host.api.arrays import Array
from host.api.device import Done, InspectableDevice, Progress, Task
from host.api.model import Part
from host.api.stored_plan import AnyPlan
from host.compiler import Plan
from host.ir.network import Network
from host.runtime import pipeline
from host.runtime.driver import Driver
from host.runtime.port import Port


class Accelerator(InspectableDevice):
    """It plans each network for the sizes that the bitstream reports."""

    def __init__(self, name: str, port: Port) -> None:
        self.driver = Driver(name, port)
        super().__init__(name, self.driver.config)

    @property
    def cycles(self) -> int:
        return self.driver.cycles

    @cycles.setter
    def cycles(self, cycles: int) -> None:  # pyright: ignore[reportIncompatibleVariableOverride]
        self.driver.cycles = cycles

    def close(self) -> None:
        super().close()
        self.driver.close()

    def trace(self, network: Network, *inputs: Array) -> dict[str, Array]:
        self._check_open()
        tasks = self._tasks(Part(network, inputs), Plan(network, self.config, keep=True))
        batches = [done.tensors for done in self._execute(tasks)]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def _batch_size(self, plan: AnyPlan, samples: int) -> int:
        return plan.batch(samples, self.driver.memory_bytes)

    def _execute(
        self, tasks: Iterator[Task], progress: Progress = None
    ) -> Generator[Done, None, None]:
        under_way: deque[Task] = deque()

        def begin(task: Task) -> pipeline.Batch:
            self._check_open()
            under_way.append(task)
            return pipeline.Batch(task.plan.executable(len(task.inputs[0])), task.inputs)

        for batch in pipeline.run(self.driver, map(begin, tasks), progress):
            layers = [program.marks for program in batch.executable.programs]
            yield Done(under_way.popleft(), batch.tensors, list(zip(layers, batch.logs)))
