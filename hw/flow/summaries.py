"""Reads the fit and timing summaries that Quartus writes, and its list of failing paths."""

from __future__ import annotations

import re
from pathlib import Path
from typing import NamedTuple

from hw.flow.packing import Resources
from hw.flow.tools import BuildError

_FIT_KEYS = (
    "Logic utilization (in ALMs)",
    "Total RAM Blocks",
    "Total DSP Blocks",
    "Total registers",
)
_RECORD = re.compile(
    r"^Type\s*: (?:(?P<corner>.*) Model )?(?P<check>[A-Za-z ]+) '(?P<clock>.*)'\s*\n"
    r"Slack\s*: (?P<slack>-?\d+\.\d+)\s*$",
    re.MULTILINE,
)
_PATH = re.compile(r"^(\w+)\t(-?\d+(?:\.\d+)?)\t(.+)\t(.+)$", re.MULTILINE)


class Slack(NamedTuple):
    corner: str
    check: str
    clock: str
    ns: float

    @property
    def failed(self) -> bool:
        return f"{self.ns}".startswith("-")  # Quartus rounds a near miss to -0.000

    @property
    def of_pll(self) -> bool:
        return self.clock.endswith("divclk")

    def __str__(self) -> str:
        return f"{self.check.lower()} slack {self.ns:.3f} ns on {self.clock} ({self.corner})"


class TimingPath(NamedTuple):
    check: str
    ns: float
    start: str
    end: str

    def __str__(self) -> str:
        return f"{self.check} {self.ns:.3f} ns, from {self.start} to {self.end}"


def read_fit(path: Path) -> Resources:
    values = dict(re.findall(r"^(.+?) : (.*)$", _read(path), re.MULTILINE))
    status = values.get("Fitter Status", "no status")
    if not status.startswith("Successful"):
        raise BuildError(f"the fitter did not succeed: {path} says {status!r}")
    counts = []
    for key in _FIT_KEYS:
        count = re.match(r"\d[\d,]*", values.get(key, ""))
        if count is None:
            raise BuildError(f"{path} has no figure for {key!r}")
        counts.append(int(count[0].replace(",", "")))
    return Resources(*counts)


def read_timing(path: Path) -> list[Slack]:
    text = _read(path)
    slacks = [
        Slack(record["corner"] or "", record["check"], record["clock"], float(record["slack"]))
        for record in _RECORD.finditer(text)
    ]
    # A record that cannot be read may be the one that failed.
    if not slacks or len(slacks) != len(re.findall(r"^Type\s*:", text, re.MULTILINE)):
        raise BuildError(f"{path} is not a whole timing summary")
    return slacks


def read_paths(path: Path) -> list[TimingPath]:
    """Worst first. A path that fails at several temperatures or voltages is given once."""
    listed = [
        TimingPath(check, float(ns), start, end)
        for check, ns, start, end in _PATH.findall(_read(path))
    ]
    worst: dict[tuple[str, str, str], TimingPath] = {}
    for found in sorted(listed, key=lambda found: found.ns):
        worst.setdefault((found.check, found.start, found.end), found)
    return list(worst.values())


def fmax_mhz(slacks: list[Slack], clock_mhz: int) -> float | None:
    """Of the PLL's clock, from its worst setup slack. None if that is more than a period."""
    setup = [slack.ns for slack in slacks if slack.of_pll and slack.check == "Setup"]
    if not setup:
        raise BuildError("Quartus did not time the PLL's clock, so the design is unconstrained")
    period = 1000 / clock_mhz - min(setup)
    return round(1000 / period, 2) if period > 0 else None


def _read(path: Path) -> str:
    if not path.is_file():
        raise BuildError(f"Quartus did not write {path}")
    return path.read_text(encoding="latin-1")
