"""Collects what the LLM writes a report from: the items' values, descriptions and reviews."""

import itertools
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Protocol

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item
from recpilot_jax.catalogue.plain_text import excerpts
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.decision import Decision
from recpilot_jax.reports.document import Evidence, Writing
from recpilot_jax.reports.grounding.sheet import (
    DESCRIPTION,
    REVIEW,
    Entry,
    Fact,
    FactSheet,
    facts_of,
)

MOST_VALUES, MOST_EXCERPTS, EXCERPTS_OF_A_REVIEW = 12, 12, 2
CHARACTERS_FOR_A_TOKEN = 0.6
"""The characters of quotable text per token of the LLM's context: about a sixth of it."""


class ReviewSource(Protocol):
    """The interface through which the report agent gets items' reviews."""

    digest: str

    def sample(self, item: Item) -> Evidence | None:
        """Returns some of an item's best and worst reviews, without calling an LLM."""

    async def evidence(self, picks: Sequence[Item], writing: Writing) -> list[Evidence]: ...


def fact_sheet(decision: Decision, reviews: ReviewSource | None, context: int) -> FactSheet:
    """Builds the facts that the LLM may cite. The top pick is A, and the aspects' winners follow.

    `context` is the LLM's context window in tokens, which bounds the quotable text.
    """
    case, winners = decision.case, (winner.place for winner in decision.winners)
    items = [case.compared[n] for n in dict.fromkeys([*winners, *range(len(case.compared))])]
    entries, waiting = [], []
    for item in items:
        sample = reviews.sample(item) if reviews else None
        entries.append(Entry(item.id, item.title, _values(case, item, sample)))
        waiting.append(_excerpts(case, item, sample))
    room = context * CHARACTERS_FOR_A_TOKEN
    # Every item gets a turn in each round, and the top pick gets two.
    for _, place in itertools.product(range(MOST_EXCERPTS), [0, *range(len(items))]):
        key, fact = next(waiting[place], ("", None))
        if fact and len(fact.text) <= room:
            entries[place].facts[key], room = fact, room - len(fact.text)
    lettered, ids = dict(zip(ascii_uppercase, entries, strict=False)), [item.id for item in items]
    return FactSheet(case.language, lettered, ids, ids[0], case.kind_in_words)


def _values(case: Case, item: Item, sample: Evidence | None) -> dict[str, Fact]:
    """Returns an item's attribute values, the shopper's counts for it, and its review counts."""
    facts = facts_of(item, case.catalogue.attributes, case.language).items()
    kept = (pair for pair in facts if pair[1].attribute.name != case.catalogue.kind_column)
    ordered = sorted(kept, key=lambda pair: pair[1].attribute not in case.attributes)
    numbers: dict[str, float | None] = {
        name: case.history.times(item.id, action)
        for name, action in (("times_bought", "purchase"), ("times_viewed", "click"))
        if any(case.history.times(other.id, action) for other in case.compared)
    }
    numbers |= {"reviews": sample.reviews, "mean_rating": sample.mean_rating} if sample else {}
    return {
        name: Fact(Attribute(name, "number"), case.language.number(number), number)
        for name, number in numbers.items()
        if number is not None
    } | dict(ordered[:MOST_VALUES])


def _excerpts(case: Case, item: Item, sample: Evidence | None) -> Iterator[tuple[str, Fact]]:
    """Yields quotable sentences from an item's description and reviews by turns: d1, r1, d2..."""
    described = [
        Fact(DESCRIPTION, text, source=case.language.say("page.description"))
        for text in case.catalogue.description(item.id)
    ]
    reviewed = [
        Fact(REVIEW, text, source=case.language.say("page.review", number=quote.review))
        for quote in (sample.quotes if sample else [])
        for text in excerpts(quote.text)[:EXCERPTS_OF_A_REVIEW]
    ]
    for number, pair in enumerate(itertools.zip_longest(described, reviewed), 1):
        yield from ((f"{key}{number}", fact) for key, fact in zip("dr", pair, strict=True) if fact)
