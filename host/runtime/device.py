"""What all devices have in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Optional, TypeVar
from weakref import WeakKeyDictionary

from numpy.typing import NDArray

from host.api.model import Model
from host.compiler.plan import Plan
from host.errors import XnoriteError
from host.ir.network import Network
from host.runtime import conv2d
from host.target.report import Report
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
        if not isinstance(model, Model):
            raise XnoriteError(
                f"the model must come from host.load, not be a {type(model).__name__}"
            )
        self._check_sizes(model)
        return self._run_network(*model._prepare(x), progress)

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
        return replace(result, output=result.output.astype(dtype, copy=False))

    def close(self) -> None:
        self._closed = True

    def __enter__(self: _D) -> _D:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _check_sizes(self, model: Model) -> None:
        """A compiled model keeps to the sizes that it was compiled for."""
        differences = [
            f"{name} {theirs}, not {ours}"
            for name, ours in vars(self._config).items()
            if name != "clock_mhz" and (theirs := getattr(model._config, name, ours)) != ours
        ]
        if differences:
            raise XnoriteError(
                f"the model was compiled for other sizes than the {self.name} device has "
                f"({'; '.join(differences)}); compile it again for these"
            )

    def _run_network(self, network: Network, x: NDArray[Any], progress: Progress = None) -> Result:
        if network not in self._plans:
            self._plans[network] = Plan(network, self._config)
        report = Report(network, self.name, self._config, len(x))
        self._check_open()
        output = self._execute(network, self._plans[network], x, report, progress)
        return Result(output, report.cycles, report.as_dict())

    def _check_open(self) -> None:
        if self._closed:
            raise XnoriteError(f"the {self.name} device is closed")

    @abstractmethod
    def _execute(
        self, network: Network, plan: Plan, x: NDArray[Any], report: Report, progress: Progress
    ) -> NDArray[Any]: ...

    @abstractmethod
    def _trace(self, network: Network, x: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Every tensor that the device stores on the way."""
