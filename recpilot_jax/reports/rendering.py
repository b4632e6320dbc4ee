"""Renders a report as HTML, Markdown or JSON."""

from collections.abc import Sequence
from typing import Any

from recpilot_jax.catalogue.items import Item, printable
from recpilot_jax.pages.templates import render
from recpilot_jax.reports import path_picture
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.phrases import listed


def as_json(report: Report) -> str:
    return report.model_dump_json(indent=2) + "\n"


def as_html(report: Report) -> str:
    return render("reports/templates/report.html.jinja", **_names(report))


def as_markdown(report: Report) -> str:
    return render("reports/templates/report.md.jinja", **_names(report))


def waiting_page(candidates: Sequence[Item], notice: str, failed: bool) -> str:
    """Renders the plain candidate list, which reloads itself until the report takes its place."""
    page = "reports/templates/waiting.html.jinja"
    return render(page, candidates=candidates, notice=notice, failed=failed)


FORMATS = {"html": as_html, "md": as_markdown, "json": as_json}


def _names(report: Report) -> dict[str, Any]:
    """Returns the variables that both the HTML and the Markdown template use."""
    return {
        "report": report,
        "notice": report.notice,
        "title": lambda item: report.items[item].title,
        "value": lambda item, name: report.items[item].values.get(name),
        "others": [row.item for row in report.ranking if row.score is None],
        "raised": listed([a.label.lower() for a in report.attributes if a.learnt]),
        "missing": listed([f"{printable(item):.40}" for item in report.missing_items]),
        "picture": path_picture.draw(report.path.steps),
        "stars": lambda rating: f"{rating:.2g} of 5",
        "byline": _byline(report),
    }


def _byline(report: Report) -> str:
    model, by_llm = report.writing.model, [prose.by == "llm" for prose in report.passages]
    if model is None:
        return "Written by the built-in writer, from a template. No language model was used."
    if not any(by_llm):
        return f"Written from a template, as the language model ({model}) gave no usable text."
    rest = "" if all(by_llm) else " The other passages are from a template."
    return (
        f"Passages marked ✦ are by a language model ({model}), checked against the catalogue.{rest}"
    )
