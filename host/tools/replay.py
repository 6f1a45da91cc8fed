"""Saves a run that went wrong, and runs it again on the simulator. Private to the package."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from host import compiler, files, xnr
from host.api.model import Model
from host.errors import XnoriteError
from host.ir.network import Network
from host.ir.signature import Signature
from host.tools.verify import verify
from host.xnr import checks, container, names
from hw.config import Config

if TYPE_CHECKING:
    from host.runtime.device import Device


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


_STORED = names.stored("replay.Replay", Replay, "signature config network x device problem")


def save(path: Path, device: Device, model: Model, x: NDArray[Any], problem: str) -> None:
    network, x = model._prepare(x)
    replay = Replay(model._signature, device._config, network, x, device.name, problem)
    files.write(path, container.seal(container.encode(replay, (_STORED, *names.TYPES))))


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
    return xnr.read_root(path, _STORED, _check)


def _check(replay: Replay) -> None:
    checks.check_signature(replay.signature)
    checks.check_network(replay.network, replay.signature.shape, replay.x.dtype.name)
    if replay.model._prepare(replay.x)[1].dtype != replay.x.dtype:
        raise ValueError("its samples have the wrong type")


def rerun(
    replay: Replay,
    stress_seed: int | None,
    waveforms: tuple[Path, int, int] | None,
    progress: Callable[[float], None],
) -> str | None:
    """What goes wrong on the simulator, if anything. `progress` goes from 0 to about 1."""
    from host.runtime.driver import Accelerator
    from host.runtime.sim import Ddr, SimPort

    # Verifying runs it twice: first as it was, and then storing every tensor.
    expected = 2 * compiler.predict(replay.network, replay.config, len(replay.x))["cycles"]
    port = SimPort(replay.config, Ddr(stress=stress_seed is not None, seed=stress_seed or 0))
    with Accelerator("sim", port) as device:
        device._watch = lambda counters: progress((device.cycles + counters["cycles"]) / expected)
        if waveforms:
            port.record(*waveforms)
        try:
            fault = verify(replay.model, replay.x, device).device_fault
        except XnoriteError as error:
            return str(error)
    return fault and str(fault)
