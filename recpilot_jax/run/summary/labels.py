"""The names and number formats for results, shared by the terminal and the summary page."""

import math
from collections.abc import Iterable
from typing import Any

from recpilot_jax.evaluation.metrics import METRICS
from recpilot_jax.learner.config import STAGE_NAMES

SCORINGS = {
    "intent": "ranks items by the purchase head, which predicts the purchase with no sampling",
    "mean": "ranks an item by its mean probability of ending the sampled sessions",
    "trajectory": "ranks an item by the likeliest sampled session that could end in it",
}
"""What each value of `CandidateConfig.scoring` does."""
BASELINES = {
    "counting": "a weighted sum of counts: of sales, the user's own events, and pairs of items",
    "latest": "the user's own items, the most recently used first",
    "recent": "the user's own items, by their number of events, decayed by age",
    "item_knn": "the items most similar to the user's own, by the cosine of their users",
    "ease": "a linear model of each item on all the others",
    "popularity": "the best sellers",
}
MEASURES = {
    "well_formed": "share of sessions that the grammar allows and that repeat no step in a run",
    "steps": "steps in a session",
    "ends_in_real_purchase": "share of sessions whose last item the user really bought",
    "items_in_real_session": "share of a session's items that are in the real session",
    "real_items_reached": "share of the user's real next items that any of their samples has",
    "distinct_endings": "a user's different last items, over the sessions sampled for them",
    "coverage": "share of the vocabulary that is in any session",
}
"""What each measure of the sampled sessions means, by its key in the results' `trajectories`."""
REWARDS = {
    "outcome": "1 if the last item was really bought",
    "process": "the similarity of its items to the real session's",
    "length": "1 at the real session's length, and less further from it",
    "format": "-1 if it is not well formed",
    "distinct_endings": "the share of a user's samples with distinct endings, rewarded while low",
    "steps": "a session's length, whose mean is held near the real one",
}
"""What each built-in reward gives to a session."""
_METHODS = STAGE_NAMES | {"item_knn": "item-kNN", "ease": "EASE", "latest": "latest first"}
REWARD_HEADINGS = "Reward", "Weight", "On", "supervised", "GRPO", "Gain"


def metric_label(name: str) -> str:
    return name.replace("ndcg", "NDCG") if name.startswith("ndcg") else name.capitalize()


METRIC_LABELS = {name: metric_label(name) for name in METRICS}


def headings(metrics: Iterable[str], *more: str) -> list[str]:
    """Returns the headings of a table with a row for each method and a column for each metric."""
    return ["Method", *map(metric_label, metrics), *more]


def method_label(name: str) -> str:
    method, _, scoring = name.partition("/")
    label = _METHODS.get(method, method)
    return f"{label}, by {scoring}" if scoring else label


def measure_label(name: str) -> str:
    """Returns the table heading for a measure of the sampled sessions, from its key."""
    return name.replace("share/", "share of steps: ").replace("_", " ").capitalize()


def settings_label(baseline: dict[str, Any]) -> str:
    """Describes a baseline's hyperparameters, as tuned on the validation users."""
    settings = baseline["settings"]
    wording = {"half_life": "half-life {:g} days", "neighbours": "{} neighbours", "l2": "L2 {}"}
    parts = [text.format(settings[name]) for name, text in wording.items() if name in settings]
    if "items" in baseline:
        parts.append(f"{baseline['items']:,} items")
    if "fitted_share" in baseline:
        parts.append(f"fitted to {baseline['fitted_share']:.1%} of the users")
    if "drops_seen" in settings:
        parts.append("seen items left out" if settings["drops_seen"] else "seen items kept")
    return ", ".join(parts).replace("life 1 days", "life 1 day")


def decimals(intervals: Iterable[Iterable[float]]) -> int:
    """Returns enough decimal places, from 3 to 6, to tell the ends of every interval apart."""
    narrowest = min((high - low for low, high in intervals if high > low), default=1)
    return min(max(math.ceil(-math.log10(narrowest / 5)), 3), 6)


def interval_decimals(intervals: dict[str, dict[str, list[float]]]) -> int:
    """Returns the decimal places for a table of confidence intervals, by method and metric."""
    return decimals(span for row in intervals.values() for span in row.values())


def figure(metric: str, value: float, places: int = 3) -> str:
    """Formats a metric's value. Novelty and revenue are not shares, and need fewer places."""
    if metric.startswith(("novelty", "revenue")):
        return f"{value:,.2f}" if value >= 1 or not value else f"{value:.3g}"
    return f"{value:.{places}f}"


def judged_gain_label(pair: dict[str, Any]) -> str:
    """Formats a paired difference, and says whether its confidence interval excludes zero."""
    clear = "clearly better" if pair["low"] > 0 else "clearly worse" if pair["high"] < 0 else ""
    return f"{gain_label(pair)} {clear or 'within the noise'}"


def gain_label(pair: dict[str, Any]) -> str:
    """Formats a paired difference with its interval, so that no end is rounded to zero."""
    nearest = min(abs(pair["low"]), abs(pair["high"]))
    places = decimals([(pair["low"], pair["high"]), (0, 5 * nearest)]) - (nearest >= 1)
    return "{difference:+.{p}f} ({low:+.{p}f} to {high:+.{p}f})".format(**pair, p=places)


def amount(value: float) -> str:
    """Formats a reward's value, which may be of any magnitude."""
    if 0 < abs(value) < 0.01:
        return f"{value:.3g}"
    return f"{value:,.2f}" if abs(value) >= 10 else f"{value:.3f}"


def change_label(found: dict[str, Any]) -> str:
    """Describes a metric before and after GRPO, with the paired interval of the difference."""
    gain = found["gain"]
    if gain["low"] == gain["high"] == 0:
        return f"stayed at {amount(found['sl'])}"
    change = gain_label(gain) + noise_note(gain)
    return f"went from {amount(found['sl'])} to {amount(found['grpo'])}, {change}"


def noise_note(pair: dict[str, Any]) -> str:
    return ", which is within the noise" if pair["low"] <= 0 <= pair["high"] else ""


def ndcg_change(results: dict[str, Any]) -> dict[str, Any]:
    """Returns the test NDCG@10 before and after GRPO, and their paired difference as `gain`."""
    (pair,) = (pair for pair in results["paired"] if pair["against"] == "sl")
    return {stage: results["test"][stage]["ndcg@10"] for stage in STAGE_NAMES} | {"gain": pair}


def reward_rows(results: dict[str, Any]) -> list[list[str]]:
    """Returns the rows of the table that gives each reward and NDCG, before and after GRPO."""

    def row(name: str, weight: str, on: str, found: dict[str, Any]) -> list[str]:
        is_same = found["gain"]["low"] == found["gain"]["high"] == 0
        gain = "none" if is_same else gain_label(found["gain"])
        return [name, weight, on, amount(found["sl"]), amount(found["grpo"]), gain]

    rewards = results.get("rewards", {}).items()
    rows = [row(name, f"{x['weight']:g}", x["on"], x) for name, x in rewards if x["weight"]]
    if rows:
        rows.append(row("NDCG@10", "", "lists", ndcg_change(results)))
    if baskets := results.get("baskets"):
        measures = baskets["rewards"] | {"F1": baskets["f1"], "items": baskets["items"]}
        rows += (row(name, "", "suggested baskets", found) for name, found in measures.items())
    return rows
