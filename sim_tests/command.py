"""Runs the `xnorite` command, in this process or in one of its own."""

import contextlib
import io
import sys
from typing import NamedTuple

from host.cli import main

COMMAND = [sys.executable, "-m", "host.cli"]


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


def xnorite(*arguments, status=0):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        outcome = Outcome(main([str(word) for word in arguments]), out.getvalue(), err.getvalue())
    assert outcome.status == status, outcome
    return outcome
