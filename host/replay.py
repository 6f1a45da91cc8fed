"""Saves a run that went wrong, and runs it again on the simulator. Private to the package."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from host import files, reference, xnr
from host.errors import XnoriteError
from host.model import Model, Signature
from host.network import Network
from host.verify import verify
from host.xnr import checks, container
from hw.config import Config

if TYPE_CHECKING:
    from host.runtime.device import Device, Progress


@dataclass(frozen=True, eq=False)
class Replay:
    signature: Signature
    config: Config
    network: Network
    x: NDArray[Any]
    """The whole batch, since its size shapes the commands."""
    device: str
    problem: str

    @property
    def model(self) -> Model:
        return Model(self.signature, networks={True: self.network, False: self.network})


def save(path: Path, device: Device, model: Model, x: NDArray[Any], problem: str) -> None:
    network, x = model._prepare(x)
    replay = Replay(model._signature, device._config, network, x, device.name, problem)
    files.write(path, container.seal(container.encode(replay)))


@contextlib.contextmanager
def saving_failure(
    path: Path | None, device: Device, model: Model, x: NDArray[Any]
) -> Iterator[None]:
    """Saves a replay if the block fails. Inputs that the model refuses raise without one."""
    try:
        yield
    except XnoriteError as error:
        if path is None:
            raise
        save(path, device, model, x, str(error))
        raise XnoriteError(f"{error}; `xnorite replay {path}` runs it again") from error


def read(path: Path) -> Replay:
    return xnr.read_root(path, Replay, _check)


def _check(replay: Replay) -> None:
    checks.check_signature(replay.signature)
    checks.check_network(replay.network, replay.signature.shape, replay.x.dtype.name)
    if replay.model._prepare(replay.x)[1].dtype != replay.x.dtype:
        raise ValueError("its samples have the wrong type")


def rerun(
    replay: Replay,
    stress_seed: int | None = None,
    waveforms: tuple[Path, int, int] | None = None,
    progress: Progress = None,
) -> tuple[str | None, int]:
    """What goes wrong on the simulator, if anything, and the cycles of the run."""
    from host.runtime.driver import Accelerator
    from host.runtime.sim import Ddr, SimPort

    port = SimPort(replay.config, Ddr(stress=stress_seed is not None, seed=stress_seed or 0))
    with Accelerator("sim", port) as device:
        if waveforms:
            port.record(*waveforms)
        try:
            result = device.run(replay.model, replay.x, progress)
            # To store every tensor takes other commands, so this comes after the run itself.
            fault = verify(replay.model, replay.x, device).device_fault
        except XnoriteError as error:
            return str(error), device.cycles
    expected = reference.run(replay.network, replay.x)[replay.network.output]
    if fault is None and result.output.tobytes() != expected.tobytes():
        return "the output differs from the NumPy model's", result.cycles
    return fault and str(fault), result.cycles
