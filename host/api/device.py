"""What all devices have in common: from a caller's arrays to batches, and back to a result."""

from __future__ import annotations

import functools
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Optional, TypeVar
from weakref import WeakKeyDictionary

import numpy as np

from host import advice
from host.api import arrays, conv2d
from host.api.arrays import Array, Arrays, Checked
from host.api.model import LoadedModel, Model, Part
from host.api.result import Result
from host.api.stored_plan import AnyPlan
from host.compiler import Plan
from host.errors import XnoriteError
from host.ir.network import Network
from host.target.report import Log, Report, add_reports
from hw.config import Config
from hw.registers import Counter

Progress = Optional[Callable[[float], object]]
"""Is told how many samples are done."""
Logs = Sequence[tuple[Sequence[str], Log]]
"""The layers and the counters of each launch, on a device that has counters."""
_D = TypeVar("_D", bound="Device")


class Task(NamedTuple):
    """Samples that go through a network together."""

    network: Network
    plan: AnyPlan
    inputs: Arrays


class Done(NamedTuple):
    task: Task
    tensors: dict[str, Array]
    """The network's outputs are among them."""
    logs: Logs


class Device(ABC):
    """Runs models and single convolutions. `host.open_device` makes one. Threads may share it."""

    def __init__(self, name: str, config: Config) -> None:
        self.name = name
        self.cycles = 0
        """All cycles since the device was opened."""
        self._config, self._closed = config, False
        self._plans: WeakKeyDictionary[Network, AnyPlan] = WeakKeyDictionary()

    def run(self, model: Model, x: Any, progress: Progress = None) -> Result:
        """Takes uint8 pixels or the model's own input, with any number of samples.

        For several inputs, `x` is a dict with an array for each.
        """
        model = self._adopted(model)
        names = [output.name for output in model.signature.outputs]
        return self._run(model.prepare(x), names, progress)

    def stream(self, model: Model, frames: Iterable[Any]) -> Generator[Result, None, None]:
        """Yields what `run` would give for each frame, in order. It reads one frame ahead.

        A frame is one sample, in the model's own axis order or as height, width and channel.
        """
        model = self._adopted(model)
        self._check_open()
        return self._stream(model, arrays.frames(model.signature, frames))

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
        result = self._run([Part(network, (x,))], ["output"])
        dtype = "int32" if thresholds is None else "uint8"
        report: Any = functools.partial(getattr, result, "report")
        return Result(result.output.astype(dtype, copy=False), result.cycles, report)

    def close(self) -> None:
        self._closed = True

    def __enter__(self: _D) -> _D:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _run(self, parts: list[Part], names: Sequence[str], progress: Progress = None) -> Result:
        self._check_open()
        tally, batches = _Tally(self.name), []
        tell = progress and (lambda samples: progress(tally.samples + samples))
        tasks = (task for part in parts for task in self._tasks(part, self._plan(part.network)))
        for done in self._execute(tasks, tell):
            batches.append([done.tensors[tensor] for tensor in done.task.network.outputs])
            tally.add(done)
            if tell:
                tell(0)
        outputs = [np.concatenate(pieces) for pieces in zip(*batches)]
        if indices := [part.indices for part in parts if part.indices is not None]:
            order = np.argsort(np.concatenate(indices))
            outputs = [y[order] for y in outputs]
        return tally.result(names, outputs)

    def _stream(
        self, model: LoadedModel, frames: Iterator[Checked]
    ) -> Generator[Result, None, None]:
        names = [output.name for output in model.signature.outputs]
        parts = (part for frame in frames for part in model.parts(frame))
        tasks = (task for part in parts for task in self._tasks(part, self._plan(part.network)))
        for done in self._execute(tasks):
            tally = _Tally(self.name)
            tally.add(done)
            tensors = done.task.network.outputs
            yield tally.result(names, [np.ascontiguousarray(done.tensors[t]) for t in tensors])

    def _adopted(self, given: Model) -> LoadedModel:
        """Takes over the plans of a file that was compiled for this core."""
        model = loaded(given)
        for network, plan in model.plans.items():
            if network not in self._plans and (fitted := plan.on(self._config)):
                self._plans[network] = fitted
        return model

    def _plan(self, network: Network) -> AnyPlan:
        plan = self._plans.get(network)
        return plan or self._plans.setdefault(network, Plan(network, self._config))

    def _tasks(self, part: Part, plan: AnyPlan) -> Iterator[Task]:
        samples = len(part.inputs[0])
        size = self._batch_size(plan, samples)
        start = 0
        while start < samples:
            if samples - start < size:
                size = self._batch_size(plan, samples - start)
            yield Task(part.network, plan, tuple(x[start : start + size] for x in part.inputs))
            start += size

    def _check_open(self) -> None:
        if self._closed:
            raise XnoriteError(f"the {self.name} device is closed")

    @abstractmethod
    def _batch_size(self, plan: AnyPlan, samples: int) -> int: ...

    @abstractmethod
    def _execute(
        self, tasks: Iterator[Task], progress: Progress = None
    ) -> Generator[Done, None, None]:
        """Does the tasks in order. `progress` counts from the start of the one in hand."""


class InspectableDevice(Device):
    """A device as the rest of the package sees it."""

    @property
    def config(self) -> Config:
        return self._config

    def run_network(self, network: Network, *inputs: Array) -> Result:
        """Its outputs have the names of the network's tensors."""
        return self._run([Part(network, inputs)], network.outputs)

    @abstractmethod
    def trace(self, network: Network, *inputs: Array) -> dict[str, Array]:
        """Every tensor that the device stores on the way."""


@dataclass
class _Tally:
    """What a report is made from. Few callers read one, so it is made only when they do."""

    device: str
    samples: int = 0
    cycles: int = 0
    batches: list[tuple[Network, AnyPlan, int, Logs]] = field(default_factory=list)

    def add(self, done: Done) -> None:
        samples = len(done.task.inputs[0])
        self.samples += samples
        for _, log in done.logs:
            self.cycles += log[-1][Counter.CYCLES]
        self.batches.append((done.task.network, done.task.plan, samples, done.logs))

    def result(self, names: Sequence[str], outputs: list[Array]) -> Result:
        report: Any = self.report
        return Result(outputs[0], self.cycles, report, dict(zip(names, outputs)))

    def report(self) -> dict[str, Any]:
        return functools.reduce(add_reports, (self._report(*batch) for batch in self.batches))

    def _report(self, network: Network, plan: AnyPlan, samples: int, logs: Logs) -> dict[str, Any]:
        try:
            memory_bytes = plan.memory_bytes
            # With no logs, nothing has been compiled for this batch, and nothing need be.
            executable = plan.executable(samples if logs else 1)
            rows = executable.rows  # A stored plan's are explained already.
            if isinstance(plan, Plan):
                rows = advice.remembered_rows(network, plan, executable, samples)
        except XnoriteError:  # The numpy device also runs what is too large to compile.
            memory_bytes, rows = None, plan.rows
        report = Report(
            rows,
            device=self.device,
            config=plan.config,
            samples=samples,
            memory_bytes=memory_bytes,
        )
        for layers, log in logs:
            report.add_log(layers, log)
        report.launches = len(plan.launches)
        return report.as_dict()


def loaded(model: Any) -> LoadedModel:
    if not isinstance(model, LoadedModel):
        raise XnoriteError(f"the model must come from host.load, not be a {type(model).__name__}")
    return model
