"""The `numpy` device: the bit-exact model, with no cycles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.api.model import Model
from host.compiler.plan import Plan
from host.ir import reference
from host.ir.network import Network
from host.runtime.device import Device, Progress
from host.target.report import Report
from hw.config import SHIPPED


class NumpyDevice(Device):
    """Its report has the places and the launches that the accelerator's would have."""

    def __init__(self) -> None:
        super().__init__("numpy", SHIPPED)

    def _check_sizes(self, model: Model) -> None:
        """The model of the arithmetic has no sizes."""

    def _execute(
        self, network: Network, plan: Plan, x: NDArray[Any], report: Report, progress: Progress
    ) -> NDArray[Any]:
        batch, outputs = plan.usual_batch(), []
        for start in range(0, len(x), batch):
            outputs.append(reference.run(network, x[start : start + batch])[network.output])
            report.launches += len(plan.launches)
            if progress:
                progress(start + len(outputs[-1]))
        return np.concatenate(outputs)

    def _trace(self, network: Network, x: NDArray[Any]) -> dict[str, NDArray[Any]]:
        self._check_open()
        return reference.run(network, x, keep=True)
