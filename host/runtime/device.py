"""What all devices have in common."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Optional, TypeVar
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from host.api.model import LoadedModel, Model
from host.compiler.plan import Plan
from host.errors import XnoriteError
from host.ir.network import Network
from host.runtime import conv2d
from host.target.report import Report, add_reports
from hw.config import Config

Progress = Optional[Callable[[float], object]]
"""Is told how many samples are done."""
_D = TypeVar("_D", bound="Device")


@dataclass(frozen=True)
class Result:
    output: NDArray[Any]
    cycles: int
    """From the accelerator's counter, over all launches; 0 on the `numpy` device."""
    report: dict[str, Any]
    outputs: dict[str, NDArray[Any]] = field(default_factory=dict)


class Device(ABC):
    """Runs models and single convolutions. `host.open_device` makes one."""

    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self.cycles = 0
        """All cycles since the device was opened."""
        self._config, self._closed = config, False
        self._plans: WeakKeyDictionary[Network, Plan] = WeakKeyDictionary()

    def run(self, model: Model, x: Any, progress: Progress = None) -> Result:
        """Takes uint8 pixels or the model's own input, with any number of samples."""
        if not isinstance(model, LoadedModel):
            raise XnoriteError(
                f"the model must come from host.load, not be a {type(model).__name__}"
            )
        parts = model.prepare(x)
        results = [
            self._run_network(part.network, *part.inputs, progress=progress) for part in parts
        ]
        arrays, report = list(results[0].outputs.values()), results[0].report
        if len(parts) > 1:
            order = np.argsort(np.concatenate([part.indices for part in parts]))
            by_output = zip(*(result.outputs.values() for result in results))
            arrays = [np.concatenate(each)[order] for each in by_output]
            report = functools.reduce(add_reports, (result.report for result in results))
        outputs = {spec.name: y for spec, y in zip(model.signature.outputs, arrays)}
        return Result(arrays[0], report["cycles"], report, outputs)

    def conv2d(
        self,
        x: Any,
        w: Any,
        stride: Any = 1,
        dilation: Any = 1,
        padding: Any = 0,
        pad_value: int = 0,
        groups: int = 1,
        thresholds: Any = None,
    ) -> Result:
        """Convolves integer NHWC `x` with OHWI `w`, exactly, on the array.

        `stride` and `dilation` are a number or (height, width), and `padding` a number or (top,
        bottom, left, right). The output is int32 sums, or uint8 codes when given `thresholds`:
        a row (t0, t1, t2, flag) for each output channel, in Blueoil's convention.
        """
        network, x = conv2d.network(x, w, stride, dilation, padding, pad_value, groups, thresholds)
        result = self._run_network(network, x)
        dtype = "int32" if thresholds is None else "uint8"
        y = result.output.astype(dtype, copy=False)
        return Result(y, result.cycles, result.report, {"output": y})

    def close(self) -> None:
        self._closed = True

    def __enter__(self: _D) -> _D:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run_network(self, network: Network, *x: NDArray[Any], progress: Progress = None) -> Result:
        if network not in self._plans:
            self._plans[network] = Plan(network, self._config)
        report = Report(network, self.name, self._config, len(x[0]))
        self._check_open()
        outputs = self._execute(network, self._plans[network], x, report, progress)
        return Result(outputs[network.outputs[0]], report.cycles, report.as_dict(), outputs)

    def _check_open(self) -> None:
        if self._closed:
            raise XnoriteError(f"the {self.name} device is closed")

    @abstractmethod
    def _execute(
        self, network: Network, plan: Plan, x: Any, report: Report, progress: Progress
    ) -> dict[str, NDArray[Any]]: ...

    @abstractmethod
    def _trace(self, network: Network, *x: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Every tensor that the device stores on the way."""
