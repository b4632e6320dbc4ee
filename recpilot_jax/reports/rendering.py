"""Renders a report as HTML, Markdown or JSON."""

from collections.abc import Sequence
from typing import Any

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.pages.templates import render
from recpilot_jax.reports.document import Priority, Report
from recpilot_jax.reports.language import Language

MOST_FACTS = 8


def as_json(report: Report) -> str:
    return report.model_dump_json(indent=2) + "\n"


def as_html(report: Report) -> str:
    return render("reports/templates/report.html.jinja", **_names(report))


def as_markdown(report: Report) -> str:
    return render("reports/templates/report.md.jinja", **_names(report))


def waiting_page(candidates: Sequence[Item], notice: str, failed: bool, language: Language) -> str:
    """Renders the plain candidate list, which reloads itself until the report takes its place."""
    page = "reports/templates/waiting.html.jinja"
    return render(page, candidates=candidates, notice=notice, failed=failed, language=language)


def unavailable_page(language: Language) -> str:
    """Renders the page for a bad link. It does not reveal whether the report exists."""
    return render("reports/templates/unavailable.html.jinja", notice="", language=language)


FORMATS = {"html": as_html, "md": as_markdown, "json": as_json}


def _names(report: Report) -> dict[str, Any]:
    """Returns the variables that both the HTML and the Markdown template use."""
    language, items, top = Language(report.language), report.items, report.top_pick.item
    # A price alone, or one column with no best value, such as genres, reads better as a list.
    columns = [column for column in report.attributes if column.name != report.price]
    has_table = len(report.attributes) > 1 or any(column.best for column in columns)
    in_table = report.compared if has_table else report.compared[:1]
    cards = _cards(report)
    offered = (row for row in report.ranking if row.is_offered and row not in in_table)
    others = [row.item for row in offered if row.item not in {*cards, *report.path.dropped}]
    rest = "to_try" if report.situation == "regular" else "others"
    again = [item for item in others if items[item].times_bought]
    raised = [column.label.lower() for column in report.attributes if column.learnt]

    def value(item: str, name: str | None) -> str | None:
        return (items[item].shown or items[item].values).get(name or "")

    return {
        "report": report,
        "items": items,
        "notice": report.notice,
        "language": language,
        "say": language.say,
        "value": value,
        "prices": sum(Attribute(name, "number").is_item_price for name in report.labels),
        "has_table": has_table,
        "details": [] if has_table else [column.name for column in columns],
        "facts": _facts(report),
        "badges": [aspect.title for aspect in report.aspects if aspect.best.item == top],
        "cards": cards,
        "ordered": {column.name for column in report.attributes if column.best},
        "lists": {"again": again, rest: [item for item in others if item not in again]},
        "raised": language.listed(raised),
        "missing": language.listed([f"{printable(item):.40}" for item in report.missing_items]),
        "stars": lambda rating: language.number(round(rating, 1)),
        "byline": _byline(report, language),
    }


def _facts(report: Report) -> dict[str, str]:
    """Returns the names and labels of the top pick's attributes to show beside its price."""
    values, title = (pick := report.items[report.top_pick.item]).values, pick.title
    labels = {column.name: column.label for column in report.attributes} | report.labels
    names = [name for name in labels if name in values and name != report.price]
    names = [name for name in names if not title.startswith(f"{values[name]} ")]
    return {name: labels[name] for name in names[:MOST_FACTS] if values[name] != report.kind}


def _cards(report: Report) -> dict[str, list[Priority]]:
    """Groups a report's criteria, such as price, by their best item, if it beats the top pick."""
    top, cards = report.top_pick.item, dict[str, list[Priority]]()
    for aspect in report.aspects:
        if aspect.score_of(top) < aspect.ranking[0].score:
            cards.setdefault(aspect.best.item, []).append(aspect)
    return cards


def _byline(report: Report, language: Language) -> str:
    model, by_llm = report.writing.model, any(prose.by == "llm" for prose in report.passages)
    writer = "by_template" if model is None else "by_llm" if by_llm else "by_no_llm"
    keys = f"page.{writer}", "page.source", "translated_by"
    return " ".join(language.say(key, model=model) for key in keys).strip()
