"""Verifies the research agent's reply against the shop's data, and builds the final answer."""

import dataclasses
import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.reports.grounding.judging import SentenceVerdict, judge
from recpilot_jax.reports.grounding.references import masked
from recpilot_jax.reports.grounding.sheet import (
    DESCRIPTION,
    REVIEW,
    Claim,
    Entry,
    Fact,
    FactSheet,
    Sentence,
    facts_of,
    key_of,
)
from recpilot_jax.reports.language import Language
from recpilot_jax.research.agent import MOST_CITED, MOST_NAMED, Question, Researcher
from recpilot_jax.research.answer import Answer, Dropped
from recpilot_jax.research.inquiry import Inquiry
from recpilot_jax.research.tree import ResearchStep, Row, rows_of

_PRONOUN = re.compile(r"(?i)\b(?:it|its|they|them|their|this|that|these|those)\b")
_INFERENCE = re.compile(r"(?i)\b(?:so|hence|thus|therefore|then|reasons?|why|as a result)\b")
_OF_ALL = "lowest", "highest", "best", "worst"
_NUMBER = re.compile(r"-?(?:0|[1-9]\d*)(?:\.\d+)?(?:e[-+]?\d+)?")
_SORTED_BY = re.compile(r'(?is).*order\s+by\s+"?(\w+)"?\s*(?:asc|desc|,|limit|;|$)')
_TEXTS = "text", "summary", "content"
LONGEST_VALUE = 40
"""A query result cell with more characters than this is cited as a quotation, not as a value."""


def checked_answer(researcher: Researcher, question: Question, inquiry: Inquiry) -> Answer:
    """Builds the research answer from a tool's sentence, the LLM's verified reply, or raw data."""
    catalogue, rows = researcher.shop.catalogue, rows_of(inquiry.seen)
    answer = Answer(
        question=question.text,
        user=question.user,
        model=researcher.llm.config.model,
        planner=researcher.planner,
        rows=rows,
        partial=inquiry.partial,
        failure=inquiry.failure,
        steps=inquiry.tree.steps,
        path=[step.number for step in inquiry.tree.path()],
        usage=inquiry.usage,
        assumed=inquiry.assumed,
        seconds=round(inquiry.seconds, 1),
    )
    if step := inquiry.answering:
        answer.text, answer.finding_of = step.finding, step.number
        answer.rows = {label: step.rows[label] for label in step.stated}
        allowed = researcher.allowed_items(question, answer.rows)
        named = catalogue.items(r["item"] for r in answer.rows.values() if r.get("item") in allowed)
        answer.items = {item.id: item.title for item in named}
    elif reply := inquiry.reply:
        allowed = researcher.allowed_items(question, rows)
        ids, notes = _existing(reply["items"], allowed, MOST_NAMED, "items")
        picks = catalogue.items(ids)
        cut = [step for step in inquiry.seen if step.is_cut and not question.among]
        _add_reply(answer, reply, picks, sheet_of(catalogue, rows, picks, question.among), cut)
        answer.set_aside += notes
    return answer


def _add_reply(
    answer: Answer,
    reply: Mapping[str, Any],
    picks: list[Item],
    sheet: FactSheet,
    cut: Sequence[ResearchStep],
) -> None:
    """Fills `answer` with the LLM's sentences that `sheet` supports, and what they cite."""
    rows, sentences = answer.rows, list(map(Sentence.model_validate, reply["answer"]))
    cited, notes = _existing(reply["rows"], rows, MOST_CITED, "rows")
    verdicts = list(_without_dangling(sentences, _judged(sheet, sentences, cut)))
    kept = [each for each, verdict in zip(sentences, verdicts, strict=False) if not verdict.fault]
    answer.text = " ".join(text for text, fault in verdicts if not fault)
    answer.dropped = [Dropped(sentence=printable(text), fault=why) for text, why in verdicts if why]
    spoken_of, compared = _spoken_of(kept, sheet)
    named = spoken_of - rows.keys()
    is_in_doubt = answer.dropped or (named and named.isdisjoint(item.id for item in picks))
    for item in picks:
        if item.id in spoken_of or not is_in_doubt:
            answer.items[item.id] = item.title
        else:
            note = f"The pick {item.title} is withdrawn: no sentence about it passed the check."
            answer.set_aside.append(note)
    answer.set_aside += notes
    # A review supports the answer only if a sentence refers to its row.
    labels, ids = _labels(kept, rows), spoken_of | compared
    used = labels + [n for n in rows if "review" not in rows[n] and sheet.entries[n].id in ids]
    answer.rows = {x: _with_stated(rows[x], x, kept, sheet) for x in [*cited, *labels]}
    answer.unused = [label for label in cited if label not in used]


def _judged(
    sheet: FactSheet, sentences: Sequence[Sentence], cut: Sequence[ResearchStep]
) -> list[SentenceVerdict]:
    """Checks the sentences. A result that was `cut` proves no superlative but by its sort order."""

    def is_unproved(claim: Claim, step: ResearchStep) -> bool:
        label, key = claim.item.strip("{} "), claim.attribute.strip("{} ")
        order, attribute = _SORTED_BY.match(step.query or step.input), sheet.attributes.get(key)
        is_sorted = order and attribute and order[1].lower() == attribute.name.lower()
        return label in step.rows and not (is_sorted and label == next(iter(step.rows)))

    sheets = sheet, dataclasses.replace(sheet, compared=())
    verdicts = zip(sentences, *(judge(own, sentences, sheet.top) for own in sheets), strict=False)
    return [
        among_none if any(is_unproved(x, step) for x in each.claims for step in cut) else among_all
        for each, among_all, among_none in verdicts
    ]


def _with_stated(row: Row, label: str, kept: Sequence[Sentence], sheet: FactSheet) -> Row:
    """Adds to a result row the catalogue's values that `kept` sentences state of its item."""
    entry = sheet.entries[label]
    references = (ref for each in kept for ref in masked(each.text, sheet).references.values())
    stated = {ref.attribute for ref in references if entry.id in ref.ids}
    facts = (fact for fact in entry.facts.values() if fact.attribute in stated)
    return row | {x.attribute.name: x.text for x in facts if x.attribute.name not in row}


def _existing(
    given: Sequence[Any], known: Collection[str], most: int, kind: str
) -> tuple[list[str], list[str]]:
    """Returns the first `most` ids in the LLM's `given` that are `known`, and notes on the rest."""
    names = list(dict.fromkeys(given))
    real = [name for name in names if name in known]
    invented = [f"{printable(name):.20}" for name in names if name not in known]
    left_out = {
        f"The model named {kind} that it never found": invented,
        f"An answer may name {most} {kind}, so these are left out": real[most:],
    }
    return real[:most], [f"{why}: {', '.join(ids[:20])}." for why, ids in left_out.items() if ids]


def _without_dangling(
    sentences: Sequence[Sentence], verdicts: Sequence[SentenceVerdict]
) -> Iterator[SentenceVerdict]:
    """Yields the verdicts, also rejecting a sentence like "It is best" after a rejected one."""
    follows_a_drop = False
    for sentence, verdict in zip(sentences, verdicts, strict=False):
        opening, reference, _ = sentence.text.partition("{")
        leans = not reference or _PRONOUN.search(opening) or _INFERENCE.search(sentence.text)
        if follows_a_drop and leans and not verdict.fault:
            verdict = SentenceVerdict(sentence.text, "it rests on a sentence that was dropped")
        follows_a_drop = bool(verdict.fault)
        yield verdict


def _spoken_of(kept: Sequence[Sentence], sheet: FactSheet) -> tuple[set[str], set[str]]:
    """Returns the ids of the items that sentences are about, and of those compared with them."""
    references = (ref for each in kept for ref in masked(each.text, sheet).references.values())
    claims = [claim for each in kept for claim in each.claims]
    subjects = {sheet.entries[c.item].id for c in claims if c.item in sheet.entries}
    compared = {sheet.entries[c.than].id for c in claims if c.than in sheet.entries}
    if any(claim.relation in _OF_ALL for claim in claims):
        compared |= set(sheet.compared)
    return subjects | {id for ref in references for id in ref.ids}, compared


def _labels(kept: Sequence[Sentence], rows: Mapping[str, Row]) -> list[str]:
    """Returns the labels, such as r7, of the query result rows that `kept` sentences mention."""
    braces = (text for each in kept for text in re.findall(r"\{([^{}.]*)", each.text))
    return [label for text in braces for label in re.findall(r"r\d+", text) if label in rows]


def sheet_of(
    catalogue: Catalogue, rows: Mapping[str, Row], picks: Sequence[Item], among: Sequence[str]
) -> FactSheet:
    """Builds the facts against which the LLM's answer is verified, from query `rows` and items.

    A superlative is checked over the item ids `among`, or else over the items found that are in the
    first pick's category.
    """
    language, entries, found = Language(), {}, list[Item]()
    titles = {row["title"] for row in rows.values() if "title" in row and "item" not in row}
    by_title = {row["title"]: id for id, row in catalogue.fields.items() if row["title"] in titles}
    for label, row in rows.items():
        items = catalogue.items([row.get("item") or by_title.get(row.get("title", ""), "")])
        facts = _row_facts(row, label, language)
        entries[label] = Entry(label, "", facts)
        for item in items:  # A query can make up any cell, so it must match the catalogue's.
            listed = facts_of(item, catalogue.attributes, language)
            unlike = {key for key in facts.keys() & listed if _differ(facts[key], listed[key])}
            facts = {key: fact for key, fact in (facts | listed).items() if key not in unlike}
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


def _differ(cell: Fact, listed: Fact) -> bool:
    if cell.number is None or listed.number is None:
        return False
    return not math.isclose(cell.number, listed.number, abs_tol=0.01)


def _row_facts(row: Row, label: str, language: Language) -> dict[str, Fact]:
    """Turns a query result row into citable facts: numbers, short values and quotable texts."""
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
