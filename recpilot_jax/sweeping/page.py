"""Presents a sweep over a GRPO reward's weight as summary sentences, a table and an HTML page."""

from typing import Any

import numpy as np

from recpilot_jax.pages import charts
from recpilot_jax.pages.templates import render
from recpilot_jax.run.summary.labels import amount
from recpilot_jax.storage.files import write_json, write_text
from recpilot_jax.storage.paths import Location
from recpilot_jax.sweeping.curves import Point

Results = dict[str, Any]
RESULTS, PAGE = "sweep.json", "index.html"
METHODS = {"grpo": "GRPO", "boost": "boost", "greedy": "greedy fill"}
METHODS |= {"boosted_greedy": "boosted greedy fill"}
_SETTINGS = {"grpo": "weight {:g}", "boost": "boost {:.3g}", "greedy": "at most {:g} items"}
_SETTINGS |= {"boosted_greedy": "boost {:.3g}"}


def earned_at(curve: list[Point], accuracy: float) -> float | None:
    """Returns a curve's highest reward at `accuracy` or above, interpolating between its points."""
    points = sorted((point["accuracy"], point["reward"]) for point in curve)
    as_accurate = [reward for own, reward in points if own >= accuracy]
    if not as_accurate:
        return None
    accuracies, rewards = np.array(points).T
    return max(*as_accurate, float(np.interp(accuracy, accuracies, rewards)))


def findings(results: Results) -> list[str]:
    """Says at which reward weights GRPO earns clearly more or less than each re-ranking method."""
    (_, *steered), curves = results["curves"]["grpo"], results["curves"].items()
    return [_finding(METHODS[name], curve, steered) for name, curve in curves if name != "grpo"]


def _finding(method: str, curve: list[Point], steered: list[Point]) -> str:
    ahead, behind, less_accurate = list[Point](), list[Point](), list[Point]()
    least, most = (end(curve, key=lambda own: own["accuracy"]) for end in (min, max))
    for point in steered:
        rival, (low, high) = earned_at(curve, point["accuracy"]), point["reward_interval"]
        if low > (most["reward"] if rival is None else rival):
            is_level = point["accuracy_interval"][1] >= least["accuracy"]
            (ahead if is_level else less_accurate).append(point)
        elif rival is not None and high < rival:
            behind.append(point)
    said = f"At the same accuracy, GRPO clearly earns more than the {method} {_at(ahead)}"
    said += f", and less {_at(behind)}." if behind else "."
    more = f" It earns more {_at(less_accurate)}, but is then clearly less accurate."
    return said + more * bool(less_accurate)


def _at(points: list[Point]) -> str:
    weights = ", ".join(f"{point['setting']:g}" for point in points)
    return f"at the weight{'s' * (len(points) > 1)} {weights}" if points else "at no weight"


def table(results: Results) -> tuple[list[str], list[list[str]]]:
    """Returns the headings and rows of a table of reward and accuracy, with ± 95% margins."""

    def cells(method: str, point: Point) -> list[str]:
        is_supervised = method == "grpo" and not point["setting"]
        setting = "" if is_supervised else _SETTINGS[method].format(point["setting"])
        row = ["supervised" if is_supervised else METHODS[method], setting]
        for name in ("reward", "accuracy"):
            low, high = point[f"{name}_interval"]
            row.append(f"{amount(point[name])} ±{(high - low) / 2:.2g}")
        if results["on"] == "baskets":
            row += f"{point['items']:.1f}", amount(point["sessions"]) if method == "grpo" else ""
        return row

    headings = ["Method", "Setting", "Reward", results["accuracy"]]
    headings += ["Items", "Of a sample"] * (results["on"] == "baskets")
    curves = results["curves"].items()
    return headings, [cells(method, point) for method, curve in curves for point in curve]


def write_sweep(folder: Location, results: Results) -> None:
    series = {
        METHODS[method]: [(point["accuracy"], point["reward"]) for point in curve]
        for method, curve in results["curves"].items()
    }
    note = f"Up is more reward, and right is more {results['accuracy']}."
    start: charts.Mark | None = charts.Mark("supervised", *series["GRPO"][0])
    if results["on"] == "baskets":  # No weight leads from there, since accuracy is rewarded too.
        series["supervised"], start = [series["GRPO"].pop(0)], None
    title = f"{results['reward']} against {results['accuracy']}"
    chart = charts.line_chart(title, note, series, start, by_step=False)
    shown = {"results": results, "findings": findings(results), "table": table(results)}
    write_json(folder / RESULTS, results)
    write_text(
        folder / PAGE, render("sweeping/sweep.html.jinja", chart=chart, frame=charts, **shown)
    )
