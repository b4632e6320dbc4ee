"""A simulated study's results: numbers for `results.json`, and tables and plots for its page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from recpilot_jax.evaluation.metrics import PerUser, interval
from recpilot_jax.pages.charts import Chart

Estimate = dict[str, Any]
"""A dict of a metric's `mean`, its number of `users`, and its 95% interval, `low` to `high`.

The interval's ends are None if all users have the same value.
"""


def estimate(values: PerUser) -> Estimate:
    """Estimates the mean over users with a Student's t interval. Users with NaN are left out."""
    known = values[~np.isnan(values)]
    mean, low, high = float(known.mean()) if len(known) else None, None, None
    if len(set(known)) > 1:
        low, high = interval(known, -np.inf, np.inf, stats.t.ppf(0.975, len(known) - 1))
    return {"mean": mean, "low": low, "high": high, "users": len(known)}


def figure(value: float, like: float | None = None, sign: str = "") -> str:
    """Formats a number with decimal places that suit its size, or the size of `like`."""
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
    """Words the estimated difference `gap` as a sentence: "`cause` raises `measure`: +0.3"."""
    verb = ("makes no clear difference to", "raises", "lowers")[direction(gap)]
    return f"{cause} {verb} {measure}: {with_interval(gap)}."


class ResultTable(NamedTuple):
    title: str
    note: str
    rows: Mapping[str, Mapping[str, Estimate | float | str | None]]
    """The result table's cells, by row name and then by column name."""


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
    """A simulated study's results, in the order in which its HTML page shows them."""

    question: str
    finding: Sequence[str]
    """The answer to the study's `question` in one sentence, and then sentences of detail."""
    method: str
    results: dict[str, Any]
    tables: Sequence[ResultTable]
    plots: Sequence[Bars | Graph | Chart | None]
    caveats: Sequence[str] = ()
    """The limitations of this study, besides those that all studies share."""
