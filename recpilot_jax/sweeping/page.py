"""Presents a sweep over a GRPO reward's weight as a table and an HTML page."""

from typing import Any

from recpilot_jax.pages import charts
from recpilot_jax.pages.templates import render
from recpilot_jax.run.summary.labels import amount
from recpilot_jax.storage.files import write_json, write_text
from recpilot_jax.storage.paths import Location
from recpilot_jax.sweeping.curves import PER_USER, Point
from recpilot_jax.sweeping.findings import METHODS, findings

Results = dict[str, Any]
RESULTS, PAGE = "sweep.json", "index.html"
_SETTINGS = {"grpo": "weight {:g}", "boost": "boost {:.3g}", "greedy": "at most {:g} items"}
_SETTINGS |= {"boosted_greedy": "boost {:.3g}"}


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
    curves = {
        method: [{name: x[name] for name in x if name != PER_USER} for x in curve]
        for method, curve in results["curves"].items()
    }
    write_json(folder / RESULTS, results | {"curves": curves, "findings": shown["findings"]})
    write_text(
        folder / PAGE, render("sweeping/sweep.html.jinja", chart=chart, frame=charts, **shown)
    )
