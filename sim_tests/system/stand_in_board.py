"""Stand-in /sys, /proc and /dev trees, with the simulated RTL and a cache behind them.

The trees are real files. What a plain file cannot do (a register's side effect, an interrupt, a
cache operation) is caught where the board code calls the standard library.
"""

import os
from types import SimpleNamespace

import numpy as np

from host.runtime import board, board_checks
from hw.config import SHIPPED
from hw.registers import SPAN, Control, Register, Status
from hw.sim import Ddr, Simulator

BUS_ADDRESS = 0x3810_0000
LINE = 32
BUFFER = "sys/class/u-dma-buf/xnorite"
TO_DEVICE, FROM_DEVICE = 1, 2


def tree(buffer_bytes):
    bridges = ("lwhps2fpga", "hps2fpga", "fpga2hps", "fpga2sdram")
    return {
        "proc/cmdline": "rootwait uio_pdrv_genirq.of_id=generic-uio xnorite.loaded=1",
        "sys/class/fpga_manager/fpga0/state": "operating",
        **{f"sys/class/fpga_bridge/br{n}/name": name for n, name in enumerate(bridges)},
        **{f"sys/class/fpga_bridge/br{n}/state": "enabled" for n in range(len(bridges))},
        f"{board_checks.OVERLAY}/status": "1",
        "sys/class/uio/uio0/name": "another",
        "sys/class/uio/uio1/name": "xnorite",
        "sys/class/uio/uio1/maps/map0/size": f"{SPAN:#010x}",
        f"{BUFFER}/driver_version": "5.5.0",
        f"{BUFFER}/dma_coherent": "0",
        f"{BUFFER}/phys_addr": f"{BUS_ADDRESS:#018x}",
        f"{BUFFER}/size": str(buffer_bytes),
        f"{BUFFER}/sync_for_cpu": "0",
        f"{BUFFER}/sync_for_device": "0",
    }


class Cache:
    """A write-back cache that holds the whole buffer, and so is as unhelpful as one can be.

    The CPU sees only `lines`. A dirty line reaches DDR at a sync, or else just after the
    accelerator has finished: too late to be read, and in time to overwrite a result.
    """

    def __init__(self, path, size):
        self.lines = np.memmap(path, np.uint8, "w+", shape=size)
        self.ddr = np.frombuffer(bytearray(np.random.default_rng(0).bytes(size)), np.uint8)
        self._clean = np.array(self.lines)

    def clean(self, span):
        # A line may have been written with the values that it held, so none counts as clean here.
        self.ddr[span] = self._clean[span] = self.lines[span]

    def invalidate(self, span):
        self.lines[span] = self._clean[span] = self.ddr[span]

    def evict(self):
        lines, clean, ddr = (a.reshape(-1, LINE) for a in (self.lines, self._clean, self.ddr))
        dirty = (lines != clean).any(axis=1)
        ddr[dirty] = clean[dirty] = lines[dirty]


class StandInBoard:
    def __init__(self, root, monkeypatch, config=SHIPPED, buffer_bytes=1 << 22):
        self.root, self.config = root, config
        for name, text in tree(buffer_bytes).items():
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_text(text + "\n")
        (root / "dev").mkdir()
        (root / "dev/uio1").write_bytes(bytes(SPAN))
        self.cache = Cache(root / "dev/xnorite", buffer_bytes)
        self.rtl = Simulator(config, Ddr(), self.cache.ddr, BUS_ADDRESS)

        self.accesses = self.launches = 0
        self.syncs = []
        self.lost_sync = None
        """The index in `syncs` of one that has no effect."""
        self.overrides = {}
        """Registers that read as something else."""
        self.during_wait = None
        self.interrupt_wired = True
        self._masked, self._events = False, 0

        calls = {"read": self._read, "write": self._write, "pwrite": self._sync}
        monkeypatch.setattr(board_checks, "ROOT", root)
        monkeypatch.setattr(board, "os", SimpleNamespace(**{**vars(os), **calls}))
        monkeypatch.setattr(board, "select", SimpleNamespace(select=self._select))
        monkeypatch.setattr(board, "memoryview", lambda mapping: _Registers(self), raising=False)

    @property
    def status(self):
        return Status.unpack(self.rtl.read(Register.STATUS))

    def _name(self, descriptor):
        return os.path.relpath(os.readlink(f"/proc/self/fd/{descriptor}"), self.root.resolve())

    def _take_interrupt(self):
        """As uio_pdrv_genirq does: it counts a high line, and masks it."""
        if self.interrupt_wired and not self._masked and self.status.interrupt:
            self._masked, self._events = True, self._events + 1

    def _read(self, descriptor, size):
        assert (self._name(descriptor), size) == ("dev/uio1", 4)
        if not self._events:
            assert not os.get_blocking(descriptor), "this read would never return"
            raise BlockingIOError
        events, self._events = self._events, 0
        return events.to_bytes(4, "little")

    def _write(self, descriptor, data):
        assert (self._name(descriptor), len(data)) == ("dev/uio1", 4)
        self._masked = not any(data)
        self._take_interrupt()

    def _select(self, readers, writers, errors, seconds):
        assert [self._name(reader) for reader in readers] == ["dev/uio1"]
        if self.during_wait:
            self.rtl.run(300)
            action, self.during_wait = self.during_wait, None
            action()
        if not self._events and self.rtl.run(int(seconds * self.config.clock_mhz * 1e6)):
            self.cache.evict()
            self._take_interrupt()
        return (readers if self._events else []), [], []

    def _sync(self, descriptor, text, position):
        order, name = int(text, 0), self._name(descriptor)
        offset, size, direction = order >> 32, order & 0xFFFF_FFF0, order >> 2 & 3
        assert order & 1 and position == 0 and offset + size <= len(self.cache.ddr)
        assert offset % LINE == size % LINE == 0
        self.syncs.append((os.path.basename(name), offset, size))
        if len(self.syncs) - 1 == self.lost_sync:
            return
        span = slice(offset, offset + size)
        if name == f"{BUFFER}/sync_for_device":
            (self.cache.invalidate if direction == FROM_DEVICE else self.cache.clean)(span)
        elif name == f"{BUFFER}/sync_for_cpu" and direction != TO_DEVICE:
            self.cache.invalidate(span)


class _Registers:
    """In place of the view of the UIO device's mapping."""

    def __init__(self, board):
        self._board = board

    def cast(self, kind):
        assert kind == "I"
        return self

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._board = None

    def __getitem__(self, word):
        self._board.accesses += 1
        self._board._take_interrupt()
        return self._board.overrides.get(4 * word, self._board.rtl.read(4 * word))

    def __setitem__(self, word, value):
        self._board.accesses += 1
        self._board.launches += 4 * word == Register.CONTROL and Control.unpack(value).start
        self._board.rtl.write(4 * word, value)
