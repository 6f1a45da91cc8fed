"""The one driver of the accelerator, simulated or real."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from host.compiler.plan import MAX_WINDOW_BYTES, Plan
from host.compiler.program import Program
from host.compiler.stages import Launch
from host.errors import XnoriteError
from host.ir import network as net
from host.runtime import control
from host.runtime.device import Device, Progress
from host.runtime.memory import DmaMemory
from host.runtime.port import Port
from host.target.report import COUNTER_NAMES, Report
from hw.registers import Counter

Values = dict[str, NDArray[Any]]


class Accelerator(Device):
    """However a run or the process ends, it first lets the bus come to rest."""

    def __init__(self, name: str, port: Port) -> None:
        try:
            config = control.identify(port)
        except BaseException:
            port.close()
            raise
        super().__init__(name, config)
        self._port, self._memory = port, DmaMemory(port, config.num_pe)
        self._poll_cycles = 20_000
        self._watch: Callable[[dict[str, int]], object] | None = None
        """Is given the counters at every poll."""
        self._release = weakref.finalize(self, _release, port)

    def close(self) -> None:
        super().close()
        self._release()

    def _execute(
        self, network: net.Network, plan: Plan, x: Any, report: Report, progress: Progress
    ) -> Values:
        batches = self._batches(network, plan, x, report, progress)
        kept = [[values[name] for name in network.outputs] for values in batches]
        return dict(zip(network.outputs, map(np.concatenate, zip(*kept))))

    def _trace(self, network: net.Network, *x: NDArray[Any]) -> Values:
        self._check_open()
        report = Report(network, self.name, self._config, len(x[0]))
        batches = list(self._batches(network, Plan(network, self._config, True), x, report, None))
        return {name: np.concatenate([values[name] for values in batches]) for name in batches[0]}

    def _batches(
        self, network: net.Network, plan: Plan, x: Any, report: Report, progress: Progress
    ) -> Iterator[Values]:
        """The tensors of each batch. A batch is prepared while the one before it runs."""
        size = plan.batch(len(x[0]), min(len(self._port.memory), MAX_WINDOW_BYTES))
        batches = (
            _Batch(
                plan, self._memory, {n: a[start : start + size] for n, a in zip(network.inputs, x)}
            )
            for start in range(0, len(x[0]), size)
        )
        done, coming = 0, [next(batches)]

        def prepare_next() -> None:
            if not coming and (following := next(batches, None)):
                coming.append(following)

        while coming:
            batch = coming.pop()
            while batch.program is not None:

                def tell(share: float, batch: _Batch = batch, done: int = done) -> None:
                    if progress:
                        progress(done + batch.samples * batch.share_done(share))

                log = self._launch(batch.program, batch.packed, prepare_next, tell)
                report.add_log(batch.program.marks, log)
                batch.advance(self._memory.receive(batch.program, batch.samples))
            done += batch.samples
            if progress:
                progress(done)
            yield batch.values
            prepare_next()

    def _launch(
        self,
        program: Program,
        packed: list[NDArray[np.uint8]],
        meanwhile: Callable[[], None],
        tell: Callable[[float], None],
    ) -> list[list[int]]:
        port = self._port

        def on_poll() -> None:
            tell(min(1.0, control.cycles(port) / program.predicted[-1]))
            if self._watch:
                self._watch(dict(zip(COUNTER_NAMES, control.counters(port))))

        if not control.drain(port):
            raise XnoriteError(
                "the accelerator's bus unit is still waiting for DDR to answer an earlier run; "
                "on a board, switch it off and on, and then run `xnorite doctor`"
            )
        offset = self._memory.send(program, packed)
        try:
            control.start(port, program, offset)
            meanwhile()
            log = control.finish(port, program, self._poll_cycles, on_poll)
        except BaseException:
            self._memory.forget()
            control.drain(port)
            raise
        self.cycles += log[-1][Counter.CYCLES]
        return log


class _Batch:
    """Runs the host's stages, and stops at each launch with its `program` and `packed` inputs."""

    def __init__(self, plan: Plan, memory: DmaMemory, values: Values) -> None:
        self.values, self.samples = {}, len(next(iter(values.values())))
        self._stages, self._memory = iter(plan.stages), memory
        self._programs, self._launched = plan.programs(self.samples), -1
        self.program: Program | None = None
        self.packed: list[NDArray[np.uint8]] = []
        self.advance(values)

    def advance(self, results: Values) -> None:
        self.values.update(results)
        self.program, self._launched = None, self._launched + 1
        for stage in self._stages:
            if isinstance(stage, Launch):
                self.program = self._programs[stage]
                self.packed = self._memory.pack(self.program, self.values)
                return
            self.values[stage.output] = stage.compute(*(self.values[n] for n in stage.inputs))

    def share_done(self, of_launch: float) -> float:
        return (self._launched + of_launch) / len(self._programs)


def _release(port: Port) -> None:
    try:
        control.drain(port)
    finally:
        port.close()
