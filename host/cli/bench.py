"""Measure the speed against the peers' published times, and against the targets.

It ends with status 1 if a target is missed.
"""

from __future__ import annotations

import argparse
import json
from pathlib import Path

from host import files
from host.cli import options, terminal
from host.errors import XnoriteError

_STANDARD_OUTPUT = Path("-")
_USUAL_MODELS = Path("../shared")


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
    from host.cli import bench_tables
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
        terminal.say(*bench_tables.lines(results, args.layers))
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
