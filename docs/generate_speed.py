"""Writes the benchmark's figures into the README, speed.md and speed.svg, from speed.json.

xnorite bench --ddr 1200 --json docs/speed.json
python docs/generate_speed.py
"""

from __future__ import annotations

import json
import re
from pathlib import Path
from typing import Any

from host.cli import bench_tables
from host.tools.bench import chart

DOCS = Path(__file__).resolve().parent
HEADLINES = ("quicknet", "lmnet-whole", "cnv-w1a1", "yolo", "mobilenet", "resnet-int8", "large")
"""The rows that the README repeats."""
_FIGURES = re.compile(r"(<!-- figures -->\n).*?(<!-- end of figures -->)", re.DOTALL)


def pages() -> dict[Path, str]:
    results = json.loads((DOCS / "speed.json").read_text("utf-8"))
    tables = "\n".join(["```text", *bench_tables.lines(results, layers=False), "```"])
    return {
        DOCS.parent / "README.md": _filled(DOCS.parent / "README.md", _headlines(results)),
        DOCS / "speed.md": _filled(DOCS / "speed.md", tables),
        DOCS / "speed.svg": chart.draw(results["cycles"]),
    }


def _filled(page: Path, figures: str) -> str:
    return _FIGURES.sub(lambda marks: f"{marks[1]}{figures}\n{marks[2]}", page.read_text("utf-8"))


def _headlines(results: dict[str, Any]) -> str:
    rows = {row["name"]: row for row in results["cycles"]}
    lines = [
        "| Work | Accelerator | ARM, estimated | Peer, on its own board |",
        "|---|--:|--:|---|",
    ]
    for row in map(rows.__getitem__, HEADLINES):
        peer = row["peer"] and f"{row['peer']['name']}: {_time(row['peer']['microseconds'])}"
        cells = (row["work"], _time(row["runs"][0]["microseconds"]), _time(row["arm_microseconds"]))
        lines.append(f"| {' | '.join(cells)} | {peer or '-'} |")
    return "\n".join(lines)


def _time(microseconds: float | None) -> str:
    return "-" if microseconds is None else f"{microseconds / 1000:.3g} ms"


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, "utf-8")
