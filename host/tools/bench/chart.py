"""Draws the benchmark's speed against the peers, as SVG."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape
from typing import Any

from host.tools.bench.rows import against_peer

_WIDTH, _LEFT, _BARS, _BAR, _GAP, _TOP = 860, 230, 400, 15, 14, 62
_PEER = "#9aa4b1"
_OURS = ("#1565c0", "#7fb2ea")


def draw(rows: Sequence[dict[str, Any]]) -> str:
    """A group of bars for each measured row that has a peer, each against the peer's time."""
    parts, y = [], _TOP
    for row in rows:
        if not (row["peer"] and row["runs"] and against_peer(row, row["runs"][0])):
            continue
        peer = row["peer"]["microseconds"]
        bars = [(peer, _PEER, f"{row['peer']['name']}: {peer / 1000:.3g} ms")]
        for number, run in enumerate(row["runs"]):
            own = against_peer(row, run) or 0
            caption = (
                f"{own / 1000:.3g} ms at {run['megabytes_per_second']:,} MB/s,"
                f" {peer / own:.1f} times as fast"
            )
            bars.append((own, _OURS[min(number, 1)], caption))
        longest = max(time for time, _, _ in bars)
        middle = y + len(bars) * _BAR / 2 + 4
        parts.append(_text(_LEFT - 10, middle, row["work"], 'text-anchor="end" font-size="13"'))
        for time, colour, caption in bars:
            length = _BARS * time / longest
            parts.append(
                f'<rect x="{_LEFT}" y="{y}" width="{length:.1f}" height="{_BAR - 2}"'
                f' fill="{colour}"/>' + _text(_LEFT + length + 6, y + _BAR - 4, caption)
            )
            y += _BAR
        y += _GAP
    title = "Time against each peer; shorter is faster"
    caveat = (
        "Blue: simulated cycles at 100 MHz, with the ARM's estimated share for whole networks."
        " Grey: published, timed on boards."
    )
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y}"'
            f' viewBox="0 0 {_WIDTH} {y}" font-family="sans-serif" font-size="12" fill="#1c2430">',
            f'<title>{title}</title><rect width="{_WIDTH}" height="{y}" fill="white"/>',
            _text(16, 24, title, 'font-size="16" font-weight="bold"'),
            _text(16, 43, caveat),
            *parts,
            "</svg>\n",
        ]
    )


def _text(x: float, y: float, text: str, style: str = "") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}>{escape(text)}</text>'
