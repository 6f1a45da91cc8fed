"""The core's RTL, cycle by cycle, against a model of DDR."""

import ctypes
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hw import isa
from hw.config import Config
from hw.sim import cache

_HANDLE, _U32, _U64, _INT = ctypes.c_void_p, ctypes.c_uint32, ctypes.c_uint64, ctypes.c_int
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "create": (_HANDLE, ctypes.c_void_p, _U64, _U64, ctypes.c_double, _INT, _U32),
    "destroy": (None, _HANDLE),
    "now": (_U64, _HANDLE),
    "violation": (ctypes.c_char_p, _HANDLE),
    "silence": (None, _HANDLE, _INT),
    "run": (_INT, _HANDLE, _U64),
    "read_register": (ctypes.c_int64, _HANDLE, _U32),
    "write_register": (None, _HANDLE, _U32, _U32),
}
_WAVEFORM_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "record": (_INT, _HANDLE, ctypes.c_char_p),
    "record_between": (None, _HANDLE, _U64, _U64),
}


class SimulationError(Exception):
    """The core broke a rule of the bus, or the simulator could not write its waveforms."""


@dataclass(frozen=True)
class Ddr:
    megabytes_per_second: float = 1200
    stress: bool = False
    """Random waits, gaps, and latencies of 1 to 500 cycles: for correctness, not for timing."""
    seed: int = 0


class Simulator:
    """Time passes only inside its methods. `memory` is DDR, from `bus_address` on."""

    def __init__(
        self, config: Config, ddr: Ddr, memory: Any, bus_address: int, vcd: Path | None = None
    ) -> None:
        self._library = self._load(config, vcd is not None)
        self._memory = (ctypes.c_uint8 * len(memory)).from_buffer(memory)
        rate = ddr.megabytes_per_second / config.clock_mhz / isa.BEAT_BYTES
        self._handle = self._library.create(
            self._memory, len(memory), bus_address, rate, ddr.stress, ddr.seed
        )
        if vcd is not None and not self._library.record(self._handle, os.fsencode(vcd)):
            self.close()
            raise SimulationError(f"cannot write {vcd}")

    @staticmethod
    def _load(config: Config, waveforms: bool) -> ctypes.CDLL:
        path = cache.library(config, waveforms)
        try:
            library = ctypes.CDLL(str(path))
        except OSError as error:
            raise SimulationError(f"cannot load the simulator; delete {path}: {error}") from None
        functions = {**_FUNCTIONS, **(_WAVEFORM_FUNCTIONS if waveforms else {})}
        for name, (result, *arguments) in functions.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
        return library

    def _call(self, name: str, *arguments: int) -> int:
        if self._handle is None:
            raise SimulationError("the simulator is closed")
        result = getattr(self._library, name)(self._handle, *arguments)
        if violation := self._library.violation(self._handle):
            raise SimulationError(f"the core broke a rule of the bus: {violation.decode()}")
        return result

    def read(self, offset: int) -> int:
        value = self._call("read_register", offset)
        if value < 0:
            raise SimulationError(f"the core did not answer a read of register {offset:#x}")
        return value

    def write(self, offset: int, value: int) -> None:
        self._call("write_register", offset, value)

    def run(self, cycles: int) -> bool:
        """Stops early at the interrupt, and says whether it came."""
        return bool(self._call("run", cycles))

    def silence(self, silent: bool) -> None:
        """Makes DDR stop answering, or answer again."""
        self._call("silence", silent)

    def record(self, start: int, stop: int) -> None:
        """Adds to the VCD file the cycles from `start` to `stop`, counted from now."""
        now = self._call("now")
        self._call("record_between", now + max(start, 0), now + max(stop, 0))

    def close(self) -> None:
        if self._handle is not None:
            self._library.destroy(self._handle)
            self._handle = None
