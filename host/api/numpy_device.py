"""The `numpy` device: the bit-exact model, with no cycles."""

from __future__ import annotations

from collections.abc import Generator, Iterator

from host.api.arrays import Array
from host.api.device import Done, InspectableDevice, Progress, Task
from host.api.stored_plan import AnyPlan
from host.ir import reference
from host.ir.network import Network
from hw.config import SHIPPED


class NumpyDevice(InspectableDevice):
    """Its report has the places and the launches that the accelerator's would have."""

    def __init__(self) -> None:
        super().__init__("numpy", SHIPPED)

    def trace(self, network: Network, *inputs: Array) -> dict[str, Array]:
        self._check_open()
        return reference.run(network, *inputs, keep=True)

    def _batch_size(self, plan: AnyPlan, samples: int) -> int:
        return plan.usual_batch

    def _execute(
        self, tasks: Iterator[Task], progress: Progress = None
    ) -> Generator[Done, None, None]:
        for task in tasks:
            self._check_open()
            yield Done(task, reference.run(task.network, *task.inputs), ())
