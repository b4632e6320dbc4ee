"""Computes the SVG coordinates of the line charts on HTML pages."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 46, 324, 10, 166
MOST_POINTS = 400


class Mark(NamedTuple):
    """A highlighted point of a chart, which is drawn with a ring and a label."""

    label: str
    x: float
    y: float


class Chart(NamedTuple):
    """A line chart that is ready to draw, with its lines and ticks in SVG coordinates."""

    title: str
    note: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    mark: Mark | None = None
    first_colour: int = 0
    """The index of the first line's colour among the style sheet's `--c0` to `--c4`."""


def line_chart(
    title: str,
    note: str,
    series: Mapping[str, Sequence[tuple[float, float]]],
    mark: Mark | None = None,
    first_colour: int = 0,
    by_step: bool = True,
    from_zero: bool = False,
) -> Chart | None:
    """Lays out named series of (x, y) points, or returns None if all of them are empty.

    With `by_step` the x axis starts at 0, and with `from_zero` the y axis includes 0. Otherwise an
    axis spans the points.
    """
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    steps, values = zip(*(point for points in series.values() for point in points), strict=True)
    x_ticks = _ticks(0, max(*steps, 4)) if by_step else _ticks(min(steps), max(steps))
    y_ticks = _ticks(min(values + (0,) * from_zero), max(values))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * (step - x_ticks[0]) / (x_ticks[-1] - x_ticks[0]), 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    lines = {
        name: [(x(step), y(value)) for step, value in points[:: 1 + len(points) // MOST_POINTS]]
        for name, points in series.items()
    }
    ticks = {_label(t): x(t) for t in x_ticks}, {_label(t): y(t) for t in y_ticks}
    placed = Mark(mark.label, x(mark.x), y(mark.y)) if mark else None
    return Chart(title, note, lines, *ticks, placed, first_colour)


def _ticks(low: float, high: float) -> list[float]:
    """Returns round axis tick values that enclose the range from `low` to `high`."""
    high = high if low or high else 1
    rough = max(high - low, abs(high) / 100, 1e-4) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * multiple for multiple in (1, 2, 5, 10) if power * multiple >= rough)
    first = math.floor(low / step)
    return [step * n for n in range(first, max(math.ceil(high / step), first + 1) + 1)]


def _label(value: float) -> str:
    for unit, size in (("M", 1e6), ("k", 1e3)):
        if abs(value) >= 10 * size:
            return f"{value / size:g}{unit}"
    return f"{value:g}"
