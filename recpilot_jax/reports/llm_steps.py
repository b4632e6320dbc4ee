"""The LLM's version of each step of a report, and the facts that it writes from.

A step that fails is recorded in the report and returns nothing, so that built-in rules do it.
"""

import dataclasses
import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from string import ascii_uppercase
from typing import Any, Literal, Protocol

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Item, choices_of
from recpilot_jax.catalogue.plain_text import excerpts
from recpilot_jax.llm.client import Llm
from recpilot_jax.llm.config import Account, LlmError, Unreachable
from recpilot_jax.llm.schemas import list_of, reply_model
from recpilot_jax.reports import builtin, prompts, reasons
from recpilot_jax.reports.case import Case
from recpilot_jax.reports.decision import Decision
from recpilot_jax.reports.document import Evidence, Writing
from recpilot_jax.reports.grounding.judging import SentenceVerdict, judge
from recpilot_jax.reports.grounding.sheet import (
    DESCRIPTION,
    REVIEW,
    Entry,
    Fact,
    FactSheet,
    Sentence,
    facts_of,
    passage_of,
)
from recpilot_jax.reports.memory import Experience
from recpilot_jax.reports.scoring import Aspect, Rubric, Scores

MOST_RATED, TOKENS_A_SENTENCE = 24, 120
MOST_VALUES, MOST_EXCERPTS, EXCERPTS_OF_A_REVIEW = 12, 12, 2
CHARACTERS_FOR_A_TOKEN = 0.6
"""The characters of reviews and descriptions in a prompt, per token of context: about a sixth."""


@dataclasses.dataclass
class LlmSteps:
    """Makes the LLM calls for one report, or for one piece of feedback."""

    llm: Llm
    user: str
    writing: Writing
    """The report's tally of LLM tokens and failures, which each LLM call updates."""
    observer: Callable[[SentenceVerdict], None] = lambda verdict: None
    _outage: Unreachable | None = None

    async def aspects(
        self, case: Case, experiences: Sequence[Experience], rubric: Rubric
    ) -> list[Aspect]:
        """Asks the LLM for the shopper's decision criteria, each of one or two item attributes."""
        names = tuple(attribute.name for attribute in case.attributes)
        if len(names) < 2:
            return []
        leanings = {name: round(x, 2) for name, x in builtin.leanings(case).items()}
        data = _context(case, experiences) | {"attributes": {n: rubric.weight(n) for n in names}}
        data["leanings"] = leanings
        shape = {"aspects": list_of(list_of(Literal[names], 2, 1), builtin.MOST_ASPECTS, 1)}
        reply = await self._ask("aspects", prompts.ASPECTS, data, shape, 120)
        aspects: list[Aspect] = []
        for asked in reply.get("aspects", []):  # An attribute in two aspects would count twice.
            aspects.append(tuple(n for n in dict.fromkeys(asked) if n not in sum(aspects, ())))
        return list(filter(None, aspects))

    async def ratings(self, case: Case, experiences: Sequence[Experience]) -> dict[str, Scores]:
        """Asks the LLM to rate categorical values, such as brands, that the shopper cares about."""
        interest: dict[str, str] = {}
        keys: dict[str, list[tuple[str, str]]] = {}
        for name in (attribute.name for attribute in case.attributes):
            if not builtin.preferences(case, name, experiences):
                continue
            offered = dict.fromkeys(v for item in case.compared for v in choices_of(item, name))
            shares = case.history.shares(name)
            for choice in offered if len(interest) + len(offered) <= MOST_RATED else ():
                key = "_".join(re.findall("[a-z0-9]+", f"{name} {choice}".lower()))[:60]
                key = key if key and key not in interest else f"{key}_{len(interest)}"
                keys.setdefault(name, []).append((choice, key))
                interest[key] = f"{shares.get(choice, 0):.0%}"
        if not interest:
            return {}
        data = _context(case, experiences) | {"interest": interest}
        shape = dict.fromkeys(interest, Literal[1, 2, 3, 4, 5])
        reply = await self._ask("ratings", prompts.RATINGS, data, shape, 20 + 30 * len(shape))
        return {
            name: builtin.by_choice(case, name, {value: reply[key] - 1 for value, key in pairs})
            for name, pairs in keys.items()
            if reply
        }

    async def passages(self, decision: Decision, sheet: FactSheet) -> list[str]:
        """Asks the LLM for text on the shopper's intent and on each pick. A failed one is ""."""
        case, (top, *others) = decision.case, decision.winners
        wanted = {"intent": (top, 1), "top_pick": (top, 3)}
        wanted |= {f"priority_{number}": (other, 2) for number, other in enumerate(others, 1)}
        letters = {entry.id: letter for letter, entry in sheet.entries.items()}
        about, fields, tokens = {}, {}, 0
        for key, (winner, most) in wanted.items():
            if winner is top or winner.place != top.place:
                about[key] = f"{letters[case.compared[winner.place].id]} {winner.title}".strip()
                fields[key], tokens = passage_of(most), tokens + TOKENS_A_SENTENCE * most
        data = _context(case, decision.experiences) | {"kind": sheet.kind, "items": sheet.as_data()}
        prompt = prompts.passages(case.language)
        reply = await self._ask("passages", prompt, data | {"about": about}, fields, tokens)
        return [
            self._grounded(sheet, reply.get(key, []), case.compared[winner.place].id, most)
            for key, (winner, most) in wanted.items()
        ]

    async def experience(self, sheet: FactSheet, lesson: str, attribute: str) -> str:
        """Asks the LLM to word a learnt preference as a sentence to store in the user's memory."""
        data = {"kind": sheet.kind, "items": sheet.as_data(), "lesson": lesson, "about": attribute}
        prompt, shape = prompts.experience(sheet.language), {"experience": passage_of(1)}
        reply = await self._ask("experience", prompt, data, shape, TOKENS_A_SENTENCE)
        return self._grounded(sheet, reply["experience"], sheet.entries["A"].id, 1) if reply else ""

    async def _ask(
        self, step: str, prompt: Any, data: dict[str, Any], fields: Mapping[str, Any], tokens: int
    ) -> dict[str, Any]:
        """Returns the LLM's reply, or {} if it fails. An unreachable server is not asked again."""
        account = Account(self.user, self.writing.usage)
        try:
            if self._outage:
                raise self._outage
            messages, shape = prompts.messages(prompt, data), reply_model(step, fields)
            reply = await self.llm.ask(messages, shape, tokens, account)
        except LlmError as error:
            self._outage = error if isinstance(error, Unreachable) else self._outage
            self.writing.failures[step] = str(error)
            return {}
        return reply.model_dump(by_alias=True)

    def _grounded(self, sheet: FactSheet, reply: Sequence[Any], about: str, most: int) -> str:
        """Joins the first `most` LLM sentences that pass the fact check, placeholders filled in."""
        verdicts = judge(sheet, list(map(Sentence.model_validate, reply)), about)
        kept = [verdict.sentence for verdict in verdicts if not verdict.fault][:most]
        self.writing.sentences += len(verdicts)
        self.writing.sentences_kept += len(kept)
        for verdict in verdicts:
            self.observer(verdict)
        return " ".join(kept)


def _context(case: Case, experiences: Sequence[Experience]) -> dict[str, Any]:
    texts = [experience.text for experience in experiences]
    return {"intent": reasons.opening(case, "intent"), "experiences": texts}


class ReviewSource(Protocol):
    """The interface through which the report agent gets items' reviews."""

    digest: str

    def sample(self, item: Item) -> Evidence | None:
        """Returns some of an item's best and worst reviews, without calling an LLM."""

    async def evidence(self, picks: Sequence[Item], writing: Writing) -> list[Evidence]: ...


def fact_sheet(decision: Decision, reviews: ReviewSource | None, context: int) -> FactSheet:
    """Builds the facts that the LLM may cite. The top pick is labelled A, and other picks follow.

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
    """Returns an item's citable facts: attributes, the shopper's buys and views, review counts."""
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
    """Yields quotable sentences from an item's description (d1, d2) and reviews (r1) by turns."""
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
