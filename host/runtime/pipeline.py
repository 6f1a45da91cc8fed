"""Takes batches through their executables' steps, so that host and accelerator work at once."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.runtime import packing
from host.runtime.driver import Completion, Driver, Ticket
from host.target.executable import Executable, Program
from host.target.report import Log
from hw import isa

Progress = Callable[[float], object]


class Batch:
    """One run of an executable. Making it takes the host's steps up to the first launch."""

    def __init__(self, executable: Executable, inputs: Sequence[NDArray[Any]]) -> None:
        self.executable = executable
        self.tensors = dict(zip(executable.inputs, inputs))
        self.logs: list[Log] = []
        """One for each of the executable's programs that has run."""
        self._steps = iter(executable.steps)
        self._program: Program | None = None
        self._packed: list[NDArray[np.uint8]] = []
        self._ticket: Ticket | None = None
        self._completion: Completion | None = None
        self.host_steps()

    def host_steps(self) -> None:
        """Unpacks what the last launch made, and goes on until the next is packed, or the end."""
        tensors, samples = self.tensors, self.executable.samples
        num_pe = self.executable.config.num_pe
        if self._program and self._completion:
            for placed in self._program.outputs:
                start = placed.address * isa.QWORD_BYTES - self._program.outputs_at
                data = self._completion.outputs[start:]
                tensors[placed.layout.tensor] = packing.unpack(data, placed.layout, samples, num_pe)
        self._program = self._completion = None
        for step in self._steps:
            if isinstance(step, Program):
                layouts = [placed.layout for placed in step.inputs]
                self._program = step
                self._packed = [packing.pack(tensors[at.tensor], at, num_pe) for at in layouts]
                return
            tensors[step.output] = step.compute(*[tensors[name] for name in step.inputs])

    def start(self, driver: Driver) -> None:
        if self._program:
            self._ticket = driver.submit(self._program, self._packed)

    def wait(self, driver: Driver, progress: Progress | None) -> None:
        """Returns as soon as the last launch has ended. The host's last steps are still to do."""
        launches = len(self.executable.programs)

        def tell(share: float) -> None:
            if progress:
                progress(self.executable.samples * (len(self.logs) + share) / launches)

        while self._ticket:
            self._completion = driver.wait(self._ticket, progress and tell)
            self._ticket = None
            self.logs.append(self._completion.log)
            if len(self.logs) < launches:
                self.host_steps()
                self.start(driver)

    def cancel(self, driver: Driver) -> None:
        if self._ticket:
            driver.cancel(self._ticket)


def run(
    driver: Driver, batches: Iterator[Batch], progress: Progress | None = None
) -> Iterator[Batch]:
    """Yields each batch once it is done. `progress` is told how many of its samples are.

    While one batch runs, the one before is unpacked and used, and the one after is packed.
    """
    batch, following, failure = next(batches, None), None, None
    try:
        if batch:
            batch.start(driver)
        while batch:
            try:
                following = next(batches, None)
            except Exception as error:  # The batch in hand is sound, so its result comes first.
                following, failure = None, error
            batch.wait(driver, progress)
            if following:
                following.start(driver)
            batch.host_steps()
            yield batch
            batch = following
    except GeneratorExit:
        # This may be the garbage collector, in the middle of another call to the driver. The
        # launch ends by itself.
        raise
    except BaseException:
        for unfinished in filter(None, (batch, following)):
            unfinished.cancel(driver)
        raise
    if failure:
        raise failure
