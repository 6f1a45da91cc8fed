"""Where a run's cycles go, from the RTL's counters. Private to the package."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from host import compiler
from host.api.model import Model
from host.compiler.program import Program
from host.errors import XnoriteError
from host.runtime.device import Progress
from host.runtime.driver import Accelerator
from host.runtime.sim import Ddr, SimPort
from host.target.report import COUNTER_NAMES
from host.tools.profile.analysis import Band, Counters, Profile
from hw.registers import Counter

_TIMELINE_STEPS = 400
_LEAST_POLL_CYCLES = 32


class _Watched(Accelerator):
    """Keeps the counters through all launches, as if they were one."""

    def __init__(self, port: SimPort, poll_cycles: int) -> None:
        super().__init__("sim", port)
        self.timeline: list[Counters] = []
        self.bands: list[Band] = []
        self._earlier = dict.fromkeys(COUNTER_NAMES, 0)
        self._poll_cycles, self._watch = poll_cycles, self._note

    def _note(self, counters: Counters) -> None:
        self.timeline.append({name: self._earlier[name] + n for name, n in counters.items()})

    def _launch(self, program: Program, *rest: Any, **named: Any) -> list[list[int]]:
        log = super()._launch(program, *rest, **named)
        ends = [self._earlier["cycles"] + counts[Counter.CYCLES] for counts in log]
        self.bands += map(Band, program.marks, [self._earlier["cycles"], *ends], ends)
        self._note(dict(zip(COUNTER_NAMES, log[-1])))
        self._earlier = self.timeline[-1]
        return log


def measure(
    model: Model,
    x: NDArray[Any],
    megabytes_per_second: int,
    progress: Progress = None,
    waveforms: tuple[Path, int, int] | None = None,
) -> Profile:
    """Runs `x` on the simulator. `waveforms` is a VCD file with its first and its last cycle."""
    network = model.prepare(x)[0].network
    config = model.config
    predicted = compiler.predict(network, config, len(x))["cycles"]
    if not predicted:
        raise XnoriteError("no layer of this model runs on the accelerator; `check` says why")
    port = SimPort(config, Ddr(megabytes_per_second))
    with _Watched(port, max(predicted // _TIMELINE_STEPS, _LEAST_POLL_CYCLES)) as device:
        if waveforms:
            port.record(*waveforms)
        report = device.run(model, x, progress).report
    bandwidth = megabytes_per_second / config.clock_mhz
    return Profile(network, config, bandwidth, report, device.timeline, device.bands)
