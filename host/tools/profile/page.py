"""The profile as one self-contained page. It has no script, and loads nothing."""

from __future__ import annotations

from collections.abc import Iterable
from html import escape

from host.tools.profile import plots
from host.tools.profile.analysis import Profile

_STYLE = """
:root { color-scheme: light dark; --band: #8881; --rule: #8884 }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 1000px; margin: 2em auto; padding: 0 1em }
h1, li { overflow-wrap: anywhere } h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 2em }
figure { margin: 0; overflow-x: auto } svg { min-width: 700px; font-size: 12px; fill: currentColor }
table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums }
th, td { padding: .25em .5em; text-align: left; border-bottom: 1px solid var(--rule) }
td { white-space: nowrap }
td:nth-child(2) { white-space: normal; overflow-wrap: anywhere; min-width: 8em }
.figure { text-align: right } tbody tr:last-child { font-weight: 600 }
.band1 { fill: var(--band) } .band0 { fill: transparent }
.grid { stroke: var(--rule) } .roof { stroke: currentColor; stroke-width: 2 }
.leader { stroke: #1976c8 }
.load { fill: #e69f00 } .compute, .point circle { fill: #1976c8 } .vector { fill: #cc79a7 }
.store { fill: #009e73 } .all circle { fill: #c84e00 } circle { stroke: Canvas }
g text { fill: white; font-size: 11px }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def render(profile: Profile, title: str, summary: Iterable[str]) -> str:
    head, rows = profile.table()
    head = [">#", *head]
    numbers = [*map(str, range(1, len(rows))), ""]

    def cells(tag: str, texts: Iterable[str]) -> str:
        kinds = (' class="figure"' if name.startswith(">") else "" for name in head)
        return "".join(f"<{tag}{kind}>{escape(text)}</{tag}>" for kind, text in zip(kinds, texts))

    body = "\n".join(f"<tr>{cells('td', [n, *row])}</tr>" for n, row in zip(numbers, rows))
    advice = "\n".join(
        f"<li><b>{escape(change)}</b><br>{'<br>'.join(map(escape, causes))}</li>"
        for change, causes in profile.advice
    )
    return f"""<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="{_POLICY}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Profile of {escape(title)}</title>
<style>{_STYLE}</style>
</head>
<body>
<h1>Profile of {escape(title)}</h1>
<p>{"<br>".join(map(escape, summary))}</p>
<h2>Timeline</h2>
<p>The height is how busy each unit is. Load and store are shares of DDR's bandwidth.</p>
<figure>{plots.timeline(profile)}</figure>
<h2>Layers</h2>
<p>A layer's traffic is all that moved while it ran, so it includes what is fetched ahead for later
ones. Thresholds and pools that are fused into a convolution take no cycles of their own.</p>
<figure><table>
<thead><tr>{cells("th", (name.lstrip(">") for name in head))}</tr></thead>
<tbody>{body}</tbody>
</table></figure>
<h2>What would help</h2>
{f"<ul>{advice}</ul>" if advice else "<p>No change to the model would save much.</p>"}
<h2>Roofline</h2>
<p>Layers are numbered as above. One near the slope is limited by DDR, and one near the flat roof by
the array. One on the right edge moves next to nothing. Where markers would overlap, a line leads to
the true place.</p>
<figure>{plots.roofline(profile)}</figure>
</body>
</html>
"""
