"""The results of a study: figures for `results.json`, and tables and plots for its page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from recpilot_jax.evaluation.metrics import PerUser, interval
from recpilot_jax.pages.charts import Chart

Estimate = dict[str, Any]
"""A `mean` over `users`, with the `low` and `high` of a 95% interval unless no two users differ."""


def estimate(values: PerUser) -> Estimate:
    """Estimates the mean over users with a Student's t interval. Users with NaN are left out."""
    known = values[~np.isnan(values)]
    mean, low, high = float(known.mean()) if len(known) else None, None, None
    if len(set(known)) > 1:
        low, high = interval(known, -np.inf, np.inf, stats.t.ppf(0.975, len(known) - 1))
    return {"mean": mean, "low": low, "high": high, "users": len(known)}


def figure(value: float, like: float | None = None, sign: str = "") -> str:
    """Writes a number with as many decimals as suit its size, or that of the one it is `like`."""
    size = abs(value if like is None else like)
    return f"{value:{sign},.{4 if 0 < size < 0.01 else 3 if size < 1 else 2 if size < 10 else 1}f}"


def direction(gap: Estimate) -> int:
    """Returns 1 or -1 if a difference's interval is wholly above or below zero, and otherwise 0."""
    return 0 if gap["low"] is None else (gap["low"] > 0) - (gap["high"] < 0)


def with_interval(gap: Estimate) -> str:
    if gap["mean"] is None:
        return "unknown"
    mean, low, high = (gap[x] and figure(gap[x], gap["mean"], "+") for x in ("mean", "low", "high"))
    return f"{mean or 0}" + f" ({low} to {high})" * (gap["low"] is not None)


def effect(cause: str, measure: str, gap: Estimate) -> str:
    """Says in a sentence what a paired difference shows."""
    verb = ("makes no clear difference to", "raises", "lowers")[direction(gap)]
    return f"{cause} {verb} {measure}: {with_interval(gap)}."


class Table(NamedTuple):
    title: str
    note: str
    rows: Mapping[str, Mapping[str, Estimate | float | str | None]]
    """The cells, by the row's name and then the column's."""
    best_first_by: str = ""
    """The column to sort by, unless the rows have an order of their own."""

    @property
    def ordered(self) -> list[tuple[str, Any]]:
        rows: list[tuple[str, Any]] = list(self.rows.items())
        if self.best_first_by:
            rows.sort(key=lambda row: -(row[1][self.best_first_by]["mean"] or 0))
        return rows


class Bars(NamedTuple):
    """A bar chart of estimates, with their intervals."""

    title: str
    note: str
    bars: Mapping[str, Estimate]

    @property
    def longest(self) -> float:
        return max((bar["high"] or bar["mean"] or 0 for bar in self.bars.values()), default=0) or 1


class Graph(NamedTuple):
    """A directed graph, drawn with its nodes in one column."""

    title: str
    note: str
    nodes: Sequence[str]
    edges: Sequence[tuple[int, int, float]]
    """Each edge as the index of an earlier node, that of a later node, and a weight."""


class Findings(NamedTuple):
    """What a study found, in the order in which its page tells it."""

    question: str
    finding: Sequence[str]
    """The answer in its first sentence, and then what qualifies it."""
    method: str
    results: dict[str, Any]
    tables: Sequence[Table]
    plots: Sequence[Bars | Graph | Chart | None]
    caveats: Sequence[str] = ()
    """The reasons for doubt that are this study's own."""
