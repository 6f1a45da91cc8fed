"""Prints lines, tables and progress. Whatever a name holds, it reaches the terminal as text."""

from __future__ import annotations

import os
import shutil
import sys
import time
import unicodedata
from collections.abc import Iterable, Sequence
from typing import TextIO

_CLEAR_LINE = "\r\x1b[K"
_SECONDS_BETWEEN_DRAWS = 0.1
_BAR_COLUMNS = 24


def plain(text: str) -> str:
    """Spells out control characters, line breaks among them."""
    return "".join(
        c if c.isprintable() or unicodedata.category(c) == "Zs" else ascii(c)[1:-1] for c in text
    )


def _write(stream: TextIO, lines: Sequence[str]) -> bool:
    text = "".join(plain(line) + "\n" for line in lines or [""])
    encoding = stream.encoding or "utf-8"
    Progress.erase()
    try:
        stream.write(text.encode(encoding, "backslashreplace").decode(encoding))
        stream.flush()
    except BrokenPipeError:
        # The reader has had enough, but the files that were asked for must still be written.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        return False
    return True


def say(*lines: str) -> bool:
    """Prints results, one argument a line. Returns False on finding that the reader has gone."""
    return _write(sys.stdout, lines)


def note(*lines: str) -> None:
    """Prints notices and errors, on standard error."""
    _write(sys.stderr, lines)


def notice(text: str) -> None:
    note(f"xnorite: note: {text}")


def _columns(text: str) -> int:
    return sum(
        0 if unicodedata.combining(c) else 2 if unicodedata.east_asian_width(c) in "WF" else 1
        for c in text
    )


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """The lines of a table. A heading that starts with `>` aligns its column to the right."""
    cells = [[title.lstrip(">") for title in head], *([plain(c) for c in row] for row in rows)]
    widths = [max(map(_columns, column)) for column in zip(*cells)]

    def pad(cell: str, title: str, width: int) -> str:
        gap = " " * (width - _columns(cell))
        return gap + cell if title.startswith(">") else cell + gap

    return ["  ".join(map(pad, row, head, widths)).rstrip() for row in cells]


def count(number: int, noun: str, plural: str = "") -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


class Progress:
    """A bar on standard error, if that is a terminal. Call it with the amount done so far.

    It needs only the standard library, since it also runs on the board.
    """

    _drawn = False

    def __init__(self, title: str, total: float) -> None:
        self._title, self._total = plain(title), total
        self._start = time.monotonic()
        self._next_draw = 0.0

    def __enter__(self) -> Progress:
        self(0)
        return self

    def __exit__(self, *_error: object) -> None:
        self.erase()

    def __call__(self, done: float) -> None:
        now = time.monotonic()
        if (Progress._drawn and now < self._next_draw) or not sys.stderr.isatty():
            return
        self._next_draw = now + _SECONDS_BETWEEN_DRAWS
        share = min(done / self._total, 1) if self._total else 1
        line = f"{self._title} [{'#' * round(share * _BAR_COLUMNS):<{_BAR_COLUMNS}}] {share:4.0%}"
        if share:
            line += f", about {(now - self._start) * (1 - share) / share:.0f} s left"
        sys.stderr.write(_CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1])
        sys.stderr.flush()
        Progress._drawn = True

    @classmethod
    def erase(cls) -> None:
        if cls._drawn:
            sys.stderr.write(_CLEAR_LINE)
            sys.stderr.flush()
            cls._drawn = False
