"""The port to a real board: UIO for the registers and the interrupt, u-dma-buf for memory."""

from __future__ import annotations

import mmap
import os
import select
import signal
import sys
import threading
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from host.runtime import board_checks
from host.runtime.board_checks import BoardError
from hw import stopping
from hw.registers import MAGIC, SPAN, ArraySizes, Register

_UNMASK = (1).to_bytes(4, sys.byteorder)
TO_DEVICE, FROM_DEVICE = 1, 2
_SYNC_ALIGNMENT = 64
_SHORTEST_WAIT = 0.001
"""In seconds. The driver's work between shorter waits would keep an ARM core busy."""


class BoardPort:
    """A `Port`. It has the board to itself until it is closed, or its process ends."""

    memory: NDArray[np.uint8]
    bus_address: int

    def __init__(self) -> None:
        board_checks.check_fpga()
        board_checks.check_boot()
        board_checks.check_bridges()
        uio, buffer = board_checks.find_uio(), board_checks.find_buffer()

        self._cleanup = ExitStack()
        try:
            self._open_registers(uio)
            self._open_buffer(buffer)
            self._unwind_on_termination()
        except BaseException as error:
            self._cleanup.close()
            if not isinstance(error, OSError):
                raise
            denied = isinstance(error, PermissionError)
            raise BoardError(
                f"cannot open {error.filename or 'the board'}: {error.strerror}",
                "Run as root, with sudo." if denied else "`sudo dmesg` may say why.",
            ) from None

    def read(self, offset: int) -> int:
        return self._registers[offset // 4]

    def write(self, offset: int, value: int) -> None:
        self._registers[offset // 4] = int(value)

    def sync_for_device(self, offset: int, size: int) -> None:
        self._sync(self._for_device, TO_DEVICE, int(offset), int(size))

    def sync_for_cpu(self, offset: int, size: int) -> None:
        self._sync(self._for_cpu, FROM_DEVICE, int(offset), int(size))

    def arm_interrupt(self) -> None:
        self.read(Register.STATUS)  # the acknowledgement is a posted write; this makes it land
        with suppress(BlockingIOError):
            os.read(self._uio, 4)  # forgets the interrupts so far
        os.write(self._uio, _UNMASK)

    def wait_interrupt(self, cycles: int) -> bool:
        seconds = max(cycles / self._clock_hz, _SHORTEST_WAIT)
        return bool(select.select([self._uio], [], [], seconds)[0])

    def close(self) -> None:
        # The buffer is unmapped when the last array that views it is gone.
        self.memory = np.empty(0, np.uint8)
        self._cleanup.close()

    def _open(self, path: Path, flags: int) -> int:
        descriptor = os.open(path, flags)
        self._cleanup.callback(os.close, descriptor)
        return descriptor

    def _open_registers(self, device: Path) -> None:
        import fcntl  # not on Windows, where the checks must still be able to say "no FPGA"

        self._uio = self._open(device, os.O_RDWR | os.O_NONBLOCK)
        try:
            fcntl.flock(self._uio, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BoardError(
                "the board is in use",
                f"Close the other device, or wait for its process: `sudo fuser {device}` names it.",
            ) from None

        # An element of such a view is one 32-bit access. With struct or ctypes it is several.
        mapping = self._cleanup.enter_context(mmap.mmap(self._uio, SPAN))
        self._registers = self._cleanup.enter_context(memoryview(mapping).cast("I"))
        if (identity := self.read(Register.IDENTITY)) != MAGIC:
            raise BoardError(
                f"the FPGA does not hold this accelerator: its identity reads {identity:#010x}",
                "Build with hw.build, run `sudo sh install.sh` in its folder, and reboot.",
            )
        self._clock_hz = max(1, ArraySizes.unpack(self.read(Register.ARRAY)).clock_mhz) * 1e6

    def _open_buffer(self, buffer: board_checks.DmaBuffer) -> None:
        self._for_device = self._open(buffer.attributes / "sync_for_device", os.O_WRONLY)
        self._for_cpu = self._open(buffer.attributes / "sync_for_cpu", os.O_WRONLY)
        # Without O_SYNC the mapping is cached: many times faster, at the price of the syncs.
        mapping = mmap.mmap(self._open(buffer.device, os.O_RDWR), buffer.size)
        self.memory = np.frombuffer(mapping, np.uint8)
        self.bus_address = buffer.address

    def _sync(self, attribute: int, direction: int, offset: int, size: int) -> None:
        if (
            offset | size
        ) % _SYNC_ALIGNMENT or not 0 <= offset <= offset + size <= self.memory.size:
            raise ValueError(f"cannot sync {size} bytes at offset {offset}")
        if size:
            # The range and the order in one write: no state is shared with other users.
            os.pwrite(attribute, b"%#x" % (offset << 32 | size | direction << 2 | 1), 0)

    def _unwind_on_termination(self) -> None:
        """Turns a plain `kill`, or a lost terminal, into an exit on which the driver drains."""
        if threading.current_thread() is not threading.main_thread():
            return
        for number in stopping.TERMINATING:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, _exit)
                self._cleanup.callback(_restore_default, number)


def _exit(number: int, frame: object) -> None:
    raise stopping.Stopped(number)


def _restore_default(number: int) -> None:
    if signal.getsignal(number) is _exit and threading.current_thread() is threading.main_thread():
        signal.signal(number, signal.SIG_DFL)
