"""Collects the facts that a research answer may cite: the rows found, and their items' values."""

import re
from collections.abc import Mapping, Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.reports.grounding.sheet import (
    DESCRIPTION,
    REVIEW,
    Entry,
    Fact,
    FactSheet,
    facts_of,
    key_of,
)
from recpilot_jax.reports.language import Language
from recpilot_jax.research.tree import Row

_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?")
_TEXTS = "text", "summary", "content"
LONGEST_VALUE = 40
"""A cell with more characters than this is shown as a quotation, not as a value."""


def sheet_of(
    catalogue: Catalogue, rows: Mapping[str, Row], picks: Sequence[Item], among: Sequence[str]
) -> FactSheet:
    """Builds an answer's facts. Superlatives cover `among`, or else the category's items found."""
    language, entries, found = Language(), {}, list[Item]()
    titles = {row["title"] for row in rows.values() if "title" in row and "item" not in row}
    by_title = {row["title"]: id for id, row in catalogue.fields.items() if row["title"] in titles}
    for label, row in rows.items():
        items = catalogue.items([row.get("item") or by_title.get(row.get("title", ""), "")])
        facts = _row_facts(row, label, language)
        entries[label] = Entry(label, "", facts)
        for item in items:  # A query can make up any cell, so the catalogue's values override it.
            facts |= facts_of(item, catalogue.attributes, language)
            entries[label] = Entry(item.id, item.title, facts)
        found += items
    for item in catalogue.items(among):
        facts = facts_of(item, catalogue.attributes, language)
        entries[f"item {item.id}"] = Entry(item.id, item.title, facts)
    kind = next((item.kind for item in (*picks, *found)), None)
    compared = among or dict.fromkeys(item.id for item in found if item.kind == kind)
    compared = list(compared) or list(entries)
    cells = (fact.attribute for entry in entries.values() for fact in entry.facts.values())
    computed = {a for a in cells if a.name not in (*catalogue.attributes, "rating")}
    return FactSheet(language, entries, compared, picks[0].id if picks else None, kind, computed)


def _row_facts(row: Row, label: str, language: Language) -> dict[str, Fact]:
    """Turns a row's cells into facts: numbers, short values, and long texts that can be quoted."""
    numbers, texts = {}, {}
    quoted = REVIEW if "review" in row or "rating" in row else DESCRIPTION
    for name, text in row.items():
        attribute = Attribute(name, "number" if _NUMBER.fullmatch(text) else "choice")
        key, is_value = key_of(attribute), name not in ("item", "title")
        if name in _TEXTS or len(text) > LONGEST_VALUE:
            texts[key] = Fact(quoted, text, source=label)
        elif is_value and attribute.scale == "number":
            numbers[key] = Fact(attribute, language.amount(attribute, float(text)), float(text))
        elif is_value:
            texts[key] = Fact(attribute, text)
    return numbers | texts
