"""Computes a part on the accelerator, in as few `Requantise` passes as its curve allows."""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from host.calibration import fitting
from host.calibration.curves import Bend, Curve
from host.calibration.fitting import Fit, Grid
from host.calibration.parts import Builder, Part
from host.calibration.statistics import Array, Range, hull, widened
from host.ir import network as net
from host.lowering import steps
from host.lowering.values import HostFallback

STREAM_ROOM = 1.5
"""With 14 bits, a stream can afford more head-room than an 8-bit tensor."""
_STREAM_CODES = net.STREAM_SPAN + 1
_KNEE_TOLERANCE = 1 / 256
"""Of the range of a bend's result."""


def requantise(b: Builder, part: Part, grid: Grid) -> str:
    """The codes of a part on a grid."""
    name, after = b.owner(part), part.final_curve()
    if part.add is None:
        return _alone(b, name, part.tensor, after, grid)
    bend, *more = after.unclamped(grid.saturates).bends
    if not more and (codes := _added(b, part, bend, grid)) is not None:
        return codes
    ones = np.ones(part.channels)
    total = stream_grid(widened(_not_empty(part.add.expected), 2 * STREAM_ROOM))
    for _ in range(8):
        if (codes := _added(b, part, Bend.line(ones, 0 * ones), total)) is not None:
            line = Bend.line(total.step, total.edge + total.step / 2)
            return _alone(b, name, codes, _on_stream(line, after.bends, after), grid)
        total = stream_grid(widened(total.span, 8))
    raise HostFallback("its addends are too unlike in size")


def stream_grid(span: Range) -> Grid:
    low, high = _not_empty(span)
    return Grid(low, (high - low) / _STREAM_CODES, net.STREAM_DIGITS)


def stream(b: Builder, part: Part, grid: Grid) -> Part:
    return b.part(requantise(b, part, grid), grid.step, grid.edge + grid.step / 2, part.place)


def stream_span(b: Builder, part: Part, width: Array, *holding: Array) -> Range:
    """A part's range with head-room, made at least `width` wide."""
    span = widened(b.guarded(part.place), STREAM_ROOM)
    if b.is_codes(part):
        span = hull(part.at(b.ranges[part.tensor]))
    elif part.steps and (clamp := steps.as_clamp(part.steps[-1])) is not None:
        span = span.clip(*clamp)  # Ending at a ReLU's floor saves a bend.
    low, high = hull(span, *holding)
    return np.stack([low, np.maximum(high, low + width)])


def _not_empty(span: Range) -> Range:
    least = 1e-6 * np.abs(span).max(axis=0) + (1e-9 * np.abs(span).max() or 1.0)
    return np.stack([span[0], np.maximum(span[1], span[0] + least)])


def _emit(b: Builder, name: str, inputs: list[str], fit: Fit, grid: Grid) -> str:
    form = {"digits": grid.digits, "even": grid.even, "base": grid.base}
    return b.accelerate(net.Requantise, name, inputs, **fit.fields, **form)


def _alone(b: Builder, name: str, x: str, curve: Curve, grid: Grid) -> str:
    curve = curve.unclamped(grid.saturates)
    while True:
        for count in (2, 1):
            taken, rest = curve.bends[:count], curve.bends[count:]
            made = replace(curve, bends=taken).expected
            onto = stream_grid(widened(made, 2 * STREAM_ROOM)) if rest else grid
            fit = _fit_alone(taken, onto, b.ranges[x].astype(np.float64), curve.domain)
            if len(taken) == 1 or (fit.good.all() and _bends_near_whole(taken[0], curve.domain)):
                break
        x = _emit(b, name, [x], fit, onto)
        if not rest:
            return x
        line = Bend.line(onto.step, onto.edge + onto.step / 2)
        curve = _on_stream(line, rest, replace(curve, domain=made))


def _on_stream(line: Bend, bends: tuple[Bend, ...], curve: Curve) -> Curve:
    """`curve` with these `bends`, for an input that a stream holds along `line`."""
    domain = np.sort((curve.domain - line.level) / line.above, axis=0)
    return replace(curve, bends=(bends[0].after(line), *bends[1:]), domain=domain)


def _fit_alone(bends: tuple[Bend, ...], grid: Grid, inputs: Range, domain: Range) -> Fit:
    """A single bend goes second, where its knee is finer."""
    ones = np.ones_like(grid.step)
    first, second = bends if len(bends) == 2 else (Bend.line(ones, 0 * ones), *bends)
    return fitting.alone(first, second, grid, inputs, expected=first.image(domain))


def _bends_near_whole(bend: Bend, domain: Range) -> bool:
    sizes = np.abs(bend.steeper) * (domain[1] - domain[0])
    return bool(np.mean(fitting.rounding_of_knee(bend)) <= _KNEE_TOLERANCE * np.mean(sizes))


def _added(b: Builder, part: Part, second: Bend, grid: Grid) -> str | None:
    """One pass for the add and a bend after it, unless that asks for too much gain."""
    assert part.add is not None
    name, x, residual = b.owner(part), part.tensor, part.add.residual
    curve = part.curve(part.add.before).unclamped()
    first, branch = curve.bends[0], curve.expected
    if len(curve.bends) > 1 or not _bends_near_whole(first, curve.domain):
        onto = stream_grid(widened(branch, 2 * STREAM_ROOM))
        x = _alone(b, name, x, curve, onto)
        first = Bend.line(onto.step, onto.edge + onto.step / 2)
    expected = b.expected(residual.place)
    aim = fitting.target(first, second, grid, branch, expected, total=part.add.expected)

    if residual.linear and b.is_stream(residual):
        held = residual.folded()
        fit = fitting.with_residual(first, second, grid, aim, held.scale, held.offset)
        if fit.good.all():
            return _emit(b, name, [x, held.tensor], fit, grid)
    span = stream_span(b, residual, STREAM_ROOM * aim.width, aim.residual)
    onto = _residual_grid(b, residual, span)
    fit = fitting.with_residual(first, second, grid, aim, onto.step, onto.edge + onto.step / 2)
    if not fit.good.all():
        return None
    return _emit(b, name, [x, stream(b, residual, onto).tensor], fit, grid)


def _residual_grid(b: Builder, residual: Part, span: Range) -> Grid:
    """Codes land in the middle of a stream's steps, so that the stream holds them exactly."""
    grid = stream_grid(widened(_not_empty(span), 1.01))
    if not b.is_codes(residual):
        return grid
    codes = residual.folded()
    parts = np.floor(np.abs(codes.scale) / grid.step)
    step = np.where(parts >= 1, np.abs(codes.scale) / np.maximum(parts, 1), grid.step)
    edge = codes.offset + (np.floor((grid.edge - codes.offset) / step) - 0.5) * step
    return Grid(edge, step, net.STREAM_DIGITS)
