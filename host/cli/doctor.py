"""Check this PC or board, and name the fix for whatever is wrong."""

from __future__ import annotations

import argparse

from host.cli import terminal


def configure(parser: argparse.ArgumentParser) -> None:
    pass


def execute(args: argparse.Namespace) -> int:
    from host.tools import doctor

    failures = 0
    for check in doctor.checks():
        failed = check.required and not check.ok
        failures += failed
        mark = "ok" if check.ok else "FAIL" if failed else "note"
        terminal.say(*f"{mark:<5} {check.name}: {check.detail}".split("\n"))
        if not check.ok and check.fix:
            terminal.say(*f"      Fix: {check.fix}".split("\n"))
    terminal.say(f"{terminal.count(failures, 'check')} failed." if failures else "Ready.")
    return int(failures > 0)
