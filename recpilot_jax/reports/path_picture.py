"""Lays out a simulated session as a line on a grid, with items as rows and steps as columns."""

from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.records.schema import Step

ROW_HEIGHT = 52
ACTIONS = {"click": "Looks", "favorite": "Saves", "cart": "Adds to cart", "purchase": "Buys"}


class Stop(NamedTuple):
    """The mark for one step of the session."""

    x: str
    """The position as a percentage of the width, so the picture stretches but its marks do not."""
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
