"""Measure the speed against the peers' published times, and against the targets.

It ends with status 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from host import files
from host.cli import options, terminal
from host.errors import XnoriteError
from hw.config import SHIPPED

Rows = list[dict[str, Any]]

_STANDARD_OUTPUT = Path("-")
_USUAL_MODELS = Path("../shared")
_VERDICTS = {True: "met", False: "MISSED", None: "not judged"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "rows",
        metavar="ROW",
        nargs="*",
        help="a name from the first column, or the group cycles, quick, host or arm (default: all)",
    )
    parser.add_argument(
        "--models",
        metavar="DIR",
        type=Path,
        help=f"holds the peers' trained models (default: {_USUAL_MODELS}, if it is there)",
    )
    parser.add_argument(
        "--ddr",
        metavar="MB/S",
        type=options.bandwidth,
        action="append",
        help="DDR's bandwidth; may be repeated (default: 1200, which the targets are for, and 800)",
    )
    parser.add_argument(
        "--armhf",
        metavar="DIR",
        type=Path,
        help="an armhf root with Python and NumPy (default: where sim_tests/armhf/run puts one)",
    )
    parser.add_argument("--layers", action="store_true", help="also list each layer's cycles")
    parser.add_argument(
        "--json",
        metavar="FILE",
        type=Path,
        nargs="?",
        const=_STANDARD_OUTPUT,
        help="write the results as JSON; with no FILE, print that in place of the tables",
    )
    parser.add_argument("--chart", metavar="FILE.svg", type=Path, help="draw a chart")


def execute(args: argparse.Namespace) -> int:
    from host.tools import bench
    from host.tools.bench import chart

    if args.models and not args.models.is_dir():
        raise XnoriteError(f"--models: {args.models} is not a folder")
    models = args.models or _USUAL_MODELS
    json_file = None if args.json == _STANDARD_OUTPUT else args.json
    files.check_outputs([json_file, args.chart])
    chosen = bench.choose(args.rows)
    with terminal.Progress("Measuring", 1) as progress:
        results = bench.run(chosen, args.ddr, models, progress, args.armhf)

    if args.json == _STANDARD_OUTPUT:
        terminal.say(*json.dumps(results, indent=1).split("\n"))
    else:
        _show(results["cycles"], results["host"], results["arm"], args.layers)
    if json_file:
        files.write_json(json_file, results)
    if args.chart:
        files.write(args.chart, chart.draw(results["cycles"]))
    for model in results["absent_models"]:
        terminal.notice(f"skipped the rows that need {models / model}; see --models")
    for row in results["arm"]:
        if row["needs"]:
            terminal.notice(f"skipped {row['name']}, which needs {row['needs']}")
    rows = results["cycles"] + results["host"] + results["arm"]
    return int(any(row["met"] is False for row in rows))


def _show(cycles: Rows, host: Rows, arm: Rows, layers: bool) -> None:
    if cycles:
        terminal.say(
            f"Simulated cycles, from DDR to DDR; times are at {SHIPPED.clock_mhz} MHz and leave out"
            " the ARM's share.",
            "",
            *_cycle_table(cycles),
            "",
        )
    if compared := [row for row in cycles if row["peer"] and row["runs"]]:
        terminal.say(*_peer_table(compared), "")
    for row in cycles if layers else ():
        if row["runs"] and len(row["runs"][0]["layers"]) > 1:
            terminal.say(*_layer_table(row), "")
    if host:
        terminal.say("On this machine, in CPU time on one thread.", "", *_host_table(host), "")
    if arm:
        terminal.say(*_arm_table(arm), "")
    verdicts = [row["met"] for row in cycles + host + arm]
    unjudged = f"; {verdicts.count(None)} not judged" if None in verdicts else ""
    terminal.say(f"Targets: {verdicts.count(True)} met, {verdicts.count(False)} missed{unjudged}.")


def _speeds(rows: Rows) -> list[str]:
    runs = max((row["runs"] for row in rows), key=len)
    return [f"{run['megabytes_per_second']:,} MB/s" for run in runs]


def _cycle_table(rows: Rows) -> list[str]:
    speeds = _speeds(rows)
    head = ["row", "work", ">limit", ">target", *(f">{speed}" for speed in speeds), ">of peak", ""]

    def cells(row: dict[str, Any]) -> list[str]:
        runs = row["runs"]
        share = runs and runs[0]["share_of_peak"]
        return [
            *(
                row["name"],
                row["work"],
                f"{row['limit']:,}" if row["limit"] else "-",
                f"{row['target']:,}",
            ),
            *([f"{run['cycles']:,}" for run in runs] or ["-"] * len(speeds)),
            f"{share:.1%}" if share else "-",
            _VERDICTS[row["met"]] if runs else "skipped",
        ]

    return terminal.table(head, map(cells, rows))


def _peer_table(rows: Rows) -> list[str]:
    from host.tools.bench.layers import TCA_DRIVER_MICROSECONDS

    sources = list(dict.fromkeys(row["peer"]["source"] for row in rows))
    head = ["row", "peer", ">its ms", *(f">ms at {speed}" for speed in _speeds(rows))]

    def cells(row: dict[str, Any]) -> list[str]:
        peer, time = row["peer"], row["peer"]["microseconds"]
        ours = [run["microseconds"] for run in row["runs"]]
        return [
            row["name"],
            f"{peer['name']} [{sources.index(peer['source']) + 1}]",
            f"{time / 1000:.3f}",
            *(f"{own / 1000:.3f} ({time / own:.1f} times)" for own in ours),
        ]

    return [
        *terminal.table(head, map(cells, rows)),
        "",
        "The peers were timed on boards. TCA's times are less"
        f" {TCA_DRIVER_MICROSECONDS} microseconds a layer, for its driver.",
        *(f"[{number}] {source}" for number, source in enumerate(sources, 1)),
    ]


def _layer_table(row: dict[str, Any]) -> list[str]:
    head = [row["work"], ">MACs", ">predicted", *(f">{speed}" for speed in _speeds([row]))]
    cells = [
        [runs[0]["name"], *(f"{runs[0][key]:,}" for key in ("macs", "predicted"))]
        + [f"{layer['cycles']:,}" for layer in runs]
        for runs in zip(*(run["layers"] for run in row["runs"]))
    ]
    return terminal.table(head, cells)


def _arm_table(rows: Rows) -> list[str]:
    from host.tools.bench.arm import MEGAHERTZ

    def cells(row: dict[str, Any]) -> list[str]:
        head = [row["name"], row["work"], f"{row['target']:,}"]
        if row["needs"]:
            return [*head, "-", "-", "skipped"]
        time = f"{row['microseconds'] / 1000:.3g}"
        return [*head, f"{row['instructions']:,}", time, _VERDICTS[row["met"]]]

    head = ["row", "work", ">target", ">instructions", ">estimated ms", ""]
    return [
        "The ARM's share: user-space instructions on an emulated Cortex-A9. The time is an"
        f" estimate, at one a cycle and {MEGAHERTZ} MHz.",
        "",
        *terminal.table(head, map(cells, rows)),
    ]


def _host_table(rows: Rows) -> list[str]:
    def amount(value: float, unit: str) -> str:
        return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"

    cells = [
        [
            row["name"],
            row["work"],
            f"{'at least' if row['at_least'] else 'under'} {amount(row['target'], row['unit'])}",
            "-" if row["value"] is None else amount(row["value"], row["unit"]),
            "skipped" if row["value"] is None else _VERDICTS[row["met"]],
        ]
        for row in rows
    ]
    return terminal.table(["row", "work", ">target", ">measured", ""], cells)
