"""A simulated session as a line over a grid: a row for each item, and a column for each step."""

from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.records.schema import Step

ROW_HEIGHT = 52
ACTIONS = {"click": "Looks", "favorite": "Saves", "cart": "Adds to cart", "purchase": "Buys"}


class Stop(NamedTuple):
    x: str
    """As a share of the width, so that the picture stretches and its marks do not."""
    y: int
    action: str


class Picture(NamedTuple):
    rows: list[str]
    stops: list[Stop]
    height: int
    legend: dict[str, str]


def draw(steps: Sequence[Step]) -> Picture:
    rows = list(dict.fromkeys(step.item for step in steps))
    stops = [
        Stop(
            f"{(number + 0.5) / len(steps):.1%}",
            rows.index(step.item) * ROW_HEIGHT + ROW_HEIGHT // 2,
            step.action,
        )
        for number, step in enumerate(steps)
    ]
    legend = {step.action: ACTIONS.get(step.action, step.action) for step in steps}
    return Picture(rows, stops, len(rows) * ROW_HEIGHT, legend)
