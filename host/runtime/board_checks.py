"""Finds the accelerator in /sys, and makes sure that touching it cannot hang the board.

A register access through a disabled bridge freezes Linux, and so does DMA on a port that U-Boot
did not set up. Nothing here touches the FPGA: it only reads what the kernel already knows.
"""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

from host.errors import XnoriteError
from hw.registers import SPAN

ROOT = Path("/")
NAME = "xnorite"
"""Of the UIO device and of the DMA buffer, as the overlay gives it."""
BOOT_MARK = "xnorite.loaded=1"
"""The boot script adds this to the kernel's arguments once it has set up the FPGA's DDR port."""
OVERLAY = f"sys/kernel/config/device-tree/overlays/{NAME}"
"""Where the systemd unit hands the overlay to the dtbocfg module."""
FAULTY_DRIVER = "4.4.0"
"""A version of u-dma-buf."""

_UIO_BINDING = "uio_pdrv_genirq.of_id=generic-uio"
BRIDGES = ("lwhps2fpga", "fpga2sdram")
_INSTALL = "Run `sudo sh install.sh` in the folder that hw.build wrote, and reboot."


class BoardError(XnoriteError):
    def __init__(self, problem: str, fix: str) -> None:
        super().__init__(f"{problem}. {fix}")
        self.problem, self.fix = problem, fix

    def __reduce__(self) -> tuple[type[BoardError], tuple[str, str]]:
        return BoardError, (self.problem, self.fix)


class DmaBuffer(NamedTuple):
    device: Path
    attributes: Path
    address: int
    size: int


def is_board() -> bool:
    return bool(_devices("fpga_manager"))


def check_fpga() -> None:
    if not is_board():
        raise BoardError(
            "this machine has no FPGA (nothing is in /sys/class/fpga_manager)",
            "Run this on the DE10-Nano, or choose the device `sim` or `numpy`.",
        )
    state = _text(_devices("fpga_manager")[0] / "state")
    if state != "operating":
        raise BoardError(
            f"the FPGA's state is {state!r}, not 'operating'",
            f"Check that the MSEL switches suit the bitstream. {_INSTALL}",
        )


def check_boot() -> None:
    if BOOT_MARK not in _boot_arguments():
        raise BoardError(
            f"U-Boot did not load the bitstream (/proc/cmdline lacks {BOOT_MARK}), "
            "so the first DMA would hang the board",
            _INSTALL,
        )


def check_bridges() -> None:
    states = {_text(bridge / "name"): _text(bridge / "state") for bridge in _devices("fpga_bridge")}
    for name in BRIDGES:
        if name not in states:
            raise BoardError(
                f"the kernel has no {name} bridge in /sys/class/fpga_bridge",
                'Give the bridge `status = "okay"` in the device tree, and reboot.',
            )
        if states[name] != "enabled":
            raise BoardError(
                f"the {name} bridge is {states[name]!r}, not 'enabled'",
                _overlay_fix() or "The overlay enables it, and something has disabled it. Reboot.",
            )


def find_uio() -> Path:
    """The device file of the registers and the interrupt."""
    for uio in _devices("uio"):
        if _text(uio / "name").partition("@")[0] == NAME:
            if (size := _number(uio / "maps/map0/size")) < SPAN:
                raise BoardError(f"{uio.name} maps {size} bytes of registers, not {SPAN}", _INSTALL)
            return ROOT / "dev" / uio.name
    if _UIO_BINDING in _boot_arguments():
        fix = _overlay_fix() or "Load its driver with `sudo modprobe uio_pdrv_genirq`."
    else:
        fix = f"Add {_UIO_BINDING} to the kernel's arguments, and reboot."
    raise BoardError(f"no UIO device is named {NAME}", fix)


def find_buffer() -> DmaBuffer:
    folder = ROOT / "sys/class/u-dma-buf" / NAME
    package = (
        "Install the u-dma-buf package of the running kernel, version 4.5 or later, and reboot."
    )
    if not folder.parent.is_dir():
        raise BoardError("the u-dma-buf kernel module is not loaded", package)
    if not folder.is_dir():
        # The overlay counts as applied even so, and loading it again would do nothing.
        raise BoardError(
            f"the kernel could not allocate the DMA buffer named {NAME}",
            "Check that cma= in /proc/cmdline exceeds the buffer's size. If not, raise it in "
            "uEnv.txt, as linux_boot_args_cma. Then reboot: the buffer is allocated only at boot.",
        )
    if _text(folder / "driver_version") == FAULTY_DRIVER:
        raise BoardError(f"u-dma-buf {FAULTY_DRIVER} does not keep the ARM's caches right", package)
    if _text(folder / "dma_coherent") == "1":
        raise BoardError(
            "the DMA buffer is marked coherent, which the FPGA's DDR port is not",
            "Take `dma-coherent` out of the device tree, and reboot.",
        )
    address, size = _number(folder / "phys_addr"), _number(folder / "size")
    return DmaBuffer(ROOT / "dev" / NAME, folder, address, size)


def _overlay_fix() -> str:
    """How to get the overlay applied. Empty if it is."""
    overlay = ROOT / OVERLAY
    if _text(overlay / "status") == "1":
        return ""
    if not overlay.parent.is_dir():
        return (
            "The dtbocfg module, which applies the overlay, is not loaded. "
            "Install the dtbocfg package of the running kernel, and reboot."
        )
    if not overlay.is_dir():
        return f"The overlay's service has not run. {_INSTALL}"
    return (
        "The kernel rejected the overlay, and `sudo dmesg` says why. "
        "Put that right, and run `sudo systemctl restart xnorite`."
    )


def _devices(kind: str) -> list[Path]:
    return sorted((ROOT / "sys/class" / kind).glob("*"))


def _boot_arguments() -> list[str]:
    return _text(ROOT / "proc/cmdline").split()


def _text(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def _number(path: Path) -> int:
    try:
        return int(_text(path), 0)
    except ValueError:
        raise BoardError(f"{path} does not hold a number", _INSTALL) from None
