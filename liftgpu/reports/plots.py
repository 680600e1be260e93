"""The two plots of a loop's page, as SVG that takes its colours from the style sheet."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from liftgpu.reports.markup import Markup, tag
from liftgpu.reports.summary import MEASURED, Row
from liftgpu.reports.units import format_seconds

_WIDTH = 480
_ROW, _BAR = 26, 16
_COLOURS = 8


def _svg(height: int, title: str, *children: Markup | Iterable[Markup]) -> Markup:
    return tag("svg", *children, viewBox=f"0 0 {_WIDTH} {height}", role="img", aria_label=title)


def _text(text: str, x: float, y: float, anchor: str = "start", style: str = "") -> Markup:
    return tag("text", text, x=x, y=y, text_anchor=anchor, class_=style)


def breakdown(rows: Sequence[Row]) -> Markup:
    """Draw each row's parts as shares of a whole bar, as rows differ by orders of magnitude."""
    left, right = 14 + 7 * min(max(len(row.name) for row in rows), 24), _WIDTH - 70

    def bars() -> Iterator[Markup]:
        for k, row in enumerate(rows):
            x, y, whole = float(left), k * _ROW + 4, sum(row.parts.values()) or math.inf
            style = "strong" if row.chosen or row.name == MEASURED else ""
            yield _text(row.name, left - 8, y + 12, "end", style)
            yield _text(format_seconds(row.seconds), right + 8, y + 12, style=style)
            for part, seconds in row.parts.items():
                if width := (right - left) * seconds / whole:
                    hint = tag("title", f"{part}: {format_seconds(seconds)}")
                    yield tag("rect", hint, x=x, y=y, width=width, height=_BAR, class_=part)
                    x += width

    return _svg(len(rows) * _ROW + 4, "The share of each part in each device's time", bars())


def scaling(data: dict[str, Any], measured: float | None) -> Markup:
    """Draw time against size on logarithmic axes, with a dot for what this call measured."""
    height, left, right, top, bottom = 270, 52, _WIDTH - 10, 8, 232
    sizes, curves = data["sizes"], data["seconds"]
    times = [*(y for curve in curves.values() for y in curve), measured or 0]
    across, x_ticks = _axis(sizes, left, right)
    up, y_ticks = _axis([y for y in times if y > 0], bottom, top)

    def grid() -> Iterator[Markup]:
        for size in x_ticks:
            yield tag("path", d=f"M{across(size):.1f} {top}V{bottom}", class_="grid")
            yield _text(_short(size), across(size), bottom + 16, "middle")
        for seconds in y_ticks:
            yield tag("path", d=f"M{left} {up(seconds):.1f}H{right}", class_="grid")
            yield _text(format_seconds(seconds), left - 6, up(seconds) + 4, "end")
        yield _text("iterations", (left + right) / 2, height - 4, "middle")

    def lines() -> Iterator[Markup]:
        for k, (name, curve) in enumerate(curves.items()):
            points = (
                f"{across(x):.1f},{up(y):.1f}" for x, y in zip(sizes, curve, strict=True) if y
            )
            style = f"curve {series(k)}"
            yield tag("polyline", tag("title", name), points=" ".join(points), class_=style)
        here = across(data["iterations"])
        yield tag("path", d=f"M{here:.1f} {top}V{bottom}", class_="here")
        if measured:
            hint = tag("title", f"measured: {format_seconds(measured)}")
            yield tag("circle", hint, cx=here, cy=up(measured), r=4.5, class_="dot")

    return _svg(height, "Predicted time against iterations, for each device", grid(), lines())


def series(number: int) -> str:
    return f"series{number % _COLOURS}"


def _axis(
    values: Sequence[float], start: float, end: float
) -> tuple[Callable[[float], float], list[float]]:
    low, high = math.floor(math.log10(min(values))), math.log10(max(values)) + 0.05
    powers = range(low, math.floor(high) + 1, math.ceil((high - low) / 7))
    return (
        lambda value: start + (end - start) * (math.log10(value) - low) / (high - low),
        [10.0**power for power in powers],
    )


def _short(count: float) -> str:
    thousands = min(round(math.log10(count)) // 3, 4)
    return f"{count / 1000**thousands:.0f}{' kMGT'[thousands]}".strip()
