"""Shares the DMA buffer among programs, and moves their tensors in and out with the right syncs."""

from __future__ import annotations

from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from host.compiler.program import Program
from host.runtime import packing
from host.runtime.port import Port
from hw import isa


class DmaMemory:
    """A program's weights and commands are uploaded once, and stay until their room is needed."""

    def __init__(self, port: Port, num_pe: int) -> None:
        self._port, self._num_pe = port, num_pe
        self._offsets: WeakKeyDictionary[Program, int] = WeakKeyDictionary()

    def pack(self, program: Program, values: dict[str, NDArray[Any]]) -> list[NDArray[np.uint8]]:
        """Leaves the buffer alone, so it may be called while the accelerator runs."""
        layouts = [placed.layout for placed in program.inputs]
        return [packing.pack(values[layout.tensor], layout, self._num_pe) for layout in layouts]

    def send(self, program: Program, packed: list[NDArray[np.uint8]]) -> int:
        """Makes the program ready to start, and gives its offset."""
        if program not in self._offsets:
            self._upload(program)
        offset = self._offsets[program]
        for placed, data in zip(program.inputs, packed):
            self._from(offset + placed.address * isa.QWORD_BYTES)[: len(data)] = data
        self._port.sync_for_device(offset, program.scratch_at)
        return offset

    def receive(self, program: Program, samples: int) -> dict[str, NDArray[Any]]:
        offset = self._offsets[program]
        self._port.sync_for_cpu(
            offset + program.outputs_at, program.scratch_at - program.outputs_at
        )
        return {
            placed.layout.tensor: packing.unpack(
                self._from(offset + placed.address * isa.QWORD_BYTES),
                placed.layout,
                samples,
                self._num_pe,
            )
            for placed in program.outputs
        }

    def forget(self) -> None:
        """After a failed run, nothing in the buffer can be trusted."""
        self._offsets.clear()

    def _upload(self, program: Program) -> None:
        offset = 0
        for other, start in sorted(self._offsets.items(), key=lambda item: item[1]):
            if start < offset + program.size:
                offset = start + other.size
        if offset + program.size > len(self._port.memory):
            self.forget()
            offset = 0
        image = np.frombuffer(program.image, np.uint8)
        self._from(offset + program.image_at)[: len(image)] = image
        # The maps' room is synced too: the cache may hold what was there before.
        self._port.sync_for_device(offset + program.scratch_at, program.size - program.scratch_at)
        self._offsets[program] = offset

    def _from(self, offset: int) -> NDArray[np.uint8]:
        return self._port.memory[offset:]
