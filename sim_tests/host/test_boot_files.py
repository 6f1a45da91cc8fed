"""The overlay, the U-Boot script and their installer, with the real dtc and mkimage."""

import os
import shlex
import subprocess

import pytest

from boards.de10_nano import BOARD
from host.runtime import board_checks
from hw.registers import SPAN

BASE_TREE = """
/dts-v1/;
/ {
    intc: interrupt-controller { interrupt-controller; #interrupt-cells = <3>; phandle = <7>; };
    soc {
        amba { #address-cells = <1>; #size-cells = <1>; };
        fpga-region0 { };
    };
};
"""
BOOT_COMMAND = "env run arguments && env run load && env run start"
ENVIRONMENT = f"linux_boot_args_cma=\nuenvcmd={BOOT_COMMAND}\nother=1\n"
LOAD = "fatload mmc 0 ${scriptaddr} xnorite.scr && source ${scriptaddr}"
HOOKED = {
    "linux_boot_args_cma": "",
    "uenvcmd": "run xnorite_load; run xnorite_boot",
    "xnorite_load": LOAD,
    "xnorite_boot": BOOT_COMMAND,
    "other": "1",
}
MOST_ARGUMENTS = 16
"""U-Boot's default CONFIG_SYS_MAXARGS, which counts the command's own name."""


@pytest.fixture
def card(tmp_path):
    root, build = tmp_path / "a 'root'", tmp_path / 'a "build"'
    (root / "mnt/boot").mkdir(parents=True)
    (root / "mnt/boot/uEnv.txt").write_text(ENVIRONMENT)
    build.mkdir()
    for name, text in {**BOARD.boot_files, "xnorite.rbf": "bits"}.items():
        (build / name).write_text(text)
    return root, build


def install(root, build, *arguments):
    environment = {**os.environ, "ROOT": str(root), "BOOT": ""}
    command = ["sh", build / "install.sh", *arguments]
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def variables(root):
    return dict(
        line.split("=", 1) for line in (root / "mnt/boot/uEnv.txt").read_text().splitlines()
    )


def test_the_overlay_merges_into_a_tree(card, tmp_path):
    root, build = card
    assert install(root, build).returncode == 0
    base, merged = tmp_path / "base.dtb", tmp_path / "merged.dtb"
    subprocess.run(["dtc", "-q@", "-o", base, "-"], input=BASE_TREE, text=True, check=True)
    overlay = root / "lib/firmware/xnorite.dtbo"
    subprocess.run(["fdtoverlay", "-i", base, "-o", merged, overlay], check=True)

    def value(node, name, kind="s"):
        command = ["fdtget", "-t", kind, merged, f"/soc/{node}", name]
        return subprocess.check_output(command, text=True).strip()

    uio = f"amba/{board_checks.NAME}@ff200000"
    assert value(uio, "compatible") == "generic-uio"
    assert value(uio, "reg", "x") == f"ff200000 {SPAN:x}"
    assert value(uio, "interrupts", "u") == "0 40 4"
    assert value(uio, "interrupt-parent", "u") == "7"
    assert value("amba/xnorite-buffer", "device-name") == board_checks.NAME
    assert (root / "lib/firmware" / value("fpga-region0", "firmware-name")).read_text() == "bits"


@pytest.mark.parametrize("failing", ["", "fatload", "fpga", "bridge"])
def test_the_boot_script_marks_only_a_whole_load(failing):
    """U-Boot's shell is close enough to sh for this script."""
    commands = "".join(
        f"{name}() {{ echo {name} $1; [ {name} != '{failing}' ]; }}\n"
        for name in ("fatload", "fpga", "bridge", "setenv")
    )
    script = commands + 'setenv() { echo "$@"; }\n' + BOARD.boot_files["boot.cmd"]
    steps = subprocess.check_output(["sh", "-c", script], text=True).splitlines()
    if failing:
        assert steps[-2].startswith(failing)
        assert board_checks.BOOT_MARK not in "".join(steps)
    else:
        assert steps == [
            *("fatload mmc", "fpga load", "bridge enable"),
            f"linux_boot_args_other {board_checks.BOOT_MARK}",
            "linux_boot_args_cma cma=128M",
        ]
    assert f"={board_checks.BOOT_MARK}\n" in BOARD.boot_files["xnorite.service"]


def test_installing_twice_hooks_the_boot_once(card):
    root, build = card
    boot = root / "mnt/boot"
    (build / "other.rbf").write_text("other bits")
    assert install(root, build).returncode == 0
    assert install(root, build, build / "other.rbf").returncode == 0
    assert variables(root) == HOOKED
    assert (boot / "uEnv.txt.before-xnorite").read_text() == ENVIRONMENT
    assert BOARD.boot_files["boot.cmd"].encode() in (boot / "xnorite.scr").read_bytes()
    assert (boot / "xnorite.rbf").read_text() == "other bits"
    assert (root / "etc/systemd/system/multi-user.target.wants/xnorite.service").is_file()


@pytest.mark.parametrize("command", [BOOT_COMMAND, " && ".join([BOOT_COMMAND] * 3)])
def test_u_boots_test_of_the_hook_stays_within_16_arguments(card, command):
    root, build = card
    (root / "mnt/boot/uEnv.txt").write_text(ENVIRONMENT.replace(BOOT_COMMAND, command))
    assert install(root, build).returncode == 0
    assert len(["test", "-n", *variables(root)["uenvcmd"].split()]) <= MOST_ARGUMENTS
    assert variables(root)["xnorite_boot"] == command


def test_the_longer_hook_of_an_earlier_installer_is_replaced(card):
    root, build = card
    boot = root / "mnt/boot"
    (boot / "uEnv.txt").rename(boot / "uEnv.txt.before-xnorite")
    (boot / "uEnv.txt").write_text(ENVIRONMENT.replace("uenvcmd=", f"uenvcmd={LOAD}; "))
    assert install(root, build).returncode == 0
    assert variables(root) == HOOKED
    assert (boot / "uEnv.txt.before-xnorite").read_text() == ENVIRONMENT


@pytest.mark.parametrize("applied", [True, False])
def test_the_unit_fails_if_the_overlay_is_rejected(card, tmp_path, applied):
    root, build = card
    assert install(root, build).returncode == 0
    unit, overlay = BOARD.boot_files["xnorite.service"], tmp_path / "overlay"
    assert f"OVERLAY=/{board_checks.OVERLAY}\n" in unit
    status = overlay / "status"
    for line in unit.splitlines():
        if line.startswith("ExecStart="):
            words = shlex.split(line.removeprefix("ExecStart=").replace("${OVERLAY}", str(overlay)))
            words = [word.replace("/lib/", f"{root}/lib/") for word in words]
            ran = subprocess.run(words, capture_output=True, text=True)
            if ran.returncode:
                break
            if status.exists() and not applied:
                status.write_text("0\n")  # as dtbocfg does, having accepted the write
    assert (ran.returncode == 0, "rejected" in ran.stderr) == (applied, not applied)
    assert (overlay / "dtbo").read_bytes() == (root / "lib/firmware/xnorite.dtbo").read_bytes()


@pytest.mark.parametrize(("missing", "message"), [("xnorite.rbf", "Quartus"), ("uEnv.txt", "BOOT")])
def test_the_installer_stops_before_it_changes_anything(card, tmp_path, missing, message):
    next(tmp_path.rglob(missing)).unlink()
    before = set(tmp_path.rglob("*"))
    result = install(*card)
    assert result.returncode == 1
    assert message in result.stderr
    assert set(tmp_path.rglob("*")) == before
