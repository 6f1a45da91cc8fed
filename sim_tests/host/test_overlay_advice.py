"""When the overlay's devices are missing, the advice follows how far the overlay got."""

import shutil

import pytest

from host.runtime import board_checks
from sim_tests.system.stand_in_board import tree


@pytest.mark.parametrize("check", [board_checks.check_bridges, board_checks.find_uio])
@pytest.mark.parametrize(
    ("absent", "fix"),
    [
        ("sys/kernel/config/device-tree", "Install the dtbocfg package"),
        (board_checks.OVERLAY, "install.sh"),
        (None, "rejected the overlay.*systemctl restart xnorite"),
    ],
)
def test_an_overlay_that_is_not_applied(tmp_path, monkeypatch, check, absent, fix):
    unapplied = {
        f"{board_checks.OVERLAY}/status": "0",
        "sys/class/fpga_bridge/br0/state": "disabled",
        "sys/class/uio/uio1/name": "another",
    }
    for name, text in {**tree(0), **unapplied}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    if absent:
        shutil.rmtree(tmp_path / absent)
    monkeypatch.setattr(board_checks, "ROOT", tmp_path)
    with pytest.raises(board_checks.BoardError, match=fix):
        check()
