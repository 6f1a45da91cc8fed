"""Builds the C library as a user would, with every warning an error."""

import shlex
import subprocess
import sys
from pathlib import Path

from sim_tests.command import xnorite

HERE = Path(__file__).parent
UNDEFINED = "-fsanitize=undefined,float-cast-overflow -fno-sanitize-recover=all"
CHECKED = f"-O1 -g -Werror -fsanitize=address {UNDEFINED}"


def build(folder, flags, *arguments):
    xnorite("sdk", folder)
    subprocess.run(["make", "-s", "-C", folder, f"CFLAGS={flags}", *arguments], check=True)
    return folder


def server(folder, *arguments):
    """A program for XNORITE_SIMULATOR: `odd_ports.py`, with these arguments."""
    words = [sys.executable, "-m", "sim_tests.c.odd_ports", *map(str, arguments)]
    script = folder / "server"
    root = shlex.quote(str(HERE.parents[1]))
    script.write_text(f"#!/bin/sh\nPYTHONPATH={root} exec {shlex.join(words)}\n")
    script.chmod(0o755)
    return str(script)
