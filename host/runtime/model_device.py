"""The `numpy` device: the bit-exact model, with no cycles."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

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

    def _execute(
        self, network: Network, plan: Plan, x: Any, report: Report, progress: Progress
    ) -> dict[str, NDArray[Any]]:
        batch, parts = plan.usual_batch(), []
        for start in range(0, len(x[0]), batch):
            parts.append(reference.run(network, *(a[start : start + batch] for a in x)))
            report.launches += len(plan.launches)
            if progress:
                progress(min(start + batch, len(x[0])))
        return {name: np.concatenate([part[name] for part in parts]) for name in network.outputs}

    def _trace(self, network: Network, *x: NDArray[Any]) -> dict[str, NDArray[Any]]:
        self._check_open()
        return reference.run(network, *x, keep=True)
