"""The results of a study: figures for `results.json`, and tables and plots for its page."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import stats

from recpilot_jax.evaluation.metrics import PerUser
from recpilot_jax.pages.charts import Chart

Estimate = dict[str, Any]
"""A `mean` over `users`, with the `low` and `high` of a 95% interval unless no two users differ."""


def estimate(values: PerUser) -> Estimate:
    """Estimates the mean over users with a Student's t interval. Users with NaN are left out."""
    known = values[~np.isnan(values)]
    found = {"mean": float(known.mean()) if len(known) else None, "low": None, "high": None}
    if len(set(known)) > 1:
        margin = stats.t.ppf(0.975, len(known) - 1) * known.std(ddof=1) / np.sqrt(len(known))
        found |= {"low": float(known.mean() - margin), "high": float(known.mean() + margin)}
    return found | {"users": len(known)}


def share(part: Any, whole: Any) -> PerUser:
    """Divides elementwise, giving NaN where the whole is 0."""
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


class Table(NamedTuple):
    title: str
    note: str
    rows: Mapping[str, Mapping[str, Estimate | float | str | None]]
    """The cells, by the row's name and then the column's."""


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
    title: str
    about: str
    results: dict[str, Any]
    tables: Sequence[Table]
    plots: Sequence[Bars | Graph | Chart | None]
