"""Write the C library's sources into a folder, with a Makefile and an example."""

from __future__ import annotations

import argparse
import shlex
from pathlib import Path

from host.cli import terminal


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "folder",
        metavar="DIR",
        type=Path,
        help="a new folder, or one to bring up to date; a file that differs is kept as NAME.~1~",
    )


def execute(args: argparse.Namespace) -> int:
    from host import sdk

    sdk.write(args.folder)
    terminal.say(
        f"Wrote the C library into {args.folder}; include/xnorite.h describes it.",
        f"Build it with: make -C {shlex.quote(str(args.folder))}",
    )
    return 0
