"""The geometry of the summary page's line charts."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

WIDTH, HEIGHT = 340, 190
LEFT, RIGHT, TOP, BOTTOM = 46, 324, 10, 166
MOST_POINTS = 400


class Chart(NamedTuple):
    title: str
    note: str
    lines: dict[str, list[tuple[float, float]]]
    x_ticks: dict[str, float]
    y_ticks: dict[str, float]


def line_chart(
    title: str, note: str, series: Mapping[str, Sequence[tuple[float, float]]]
) -> Chart | None:
    """Named series of (step, value), in the picture's coordinates. None if all are empty."""
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    steps, values = zip(*(point for points in series.values() for point in points), strict=True)
    x_ticks, y_ticks = _ticks(0, max(*steps, 4)), _ticks(min(values), max(values))

    def x(step: float) -> float:
        return round(LEFT + (RIGHT - LEFT) * step / x_ticks[-1], 1)

    def y(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - y_ticks[0]) / (y_ticks[-1] - y_ticks[0]), 1)

    lines = {
        name: [(x(step), y(value)) for step, value in points[:: 1 + len(points) // MOST_POINTS]]
        for name, points in series.items()
    }
    return Chart(
        title, note, lines, {_label(t): x(t) for t in x_ticks}, {_label(t): y(t) for t in y_ticks}
    )


def _ticks(low: float, high: float) -> list[float]:
    """Round numbers that enclose the range."""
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
