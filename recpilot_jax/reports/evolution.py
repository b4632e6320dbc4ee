"""Learns a shopper's preferences from what they did after a report (RecPilot's self-evolution).

A purchase raises the user's attribute weights. Any session may also leave an experience: a sentence
about a preference, which later reports retrieve.
"""

import asyncio
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from pydantic import BaseModel, Field

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item, choices_of
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.llm.cache import digest
from recpilot_jax.records.schema import Name
from recpilot_jax.reports import phrases
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.case import as_shown
from recpilot_jax.reports.document import Report, Writing
from recpilot_jax.reports.grounding.sheet import Entry, FactSheet, facts_of, key_of
from recpilot_jax.reports.language import Language
from recpilot_jax.reports.llm_steps import LlmSteps
from recpilot_jax.reports.memory import Experience, Memory, Outcome
from recpilot_jax.reports.scoring import POLICY, ndcg
from recpilot_jax.reports.titles import with_unique_titles

STANDS_OUT = 0.75
"""A session shows a liking for an attribute if all its items beat this share of their category."""
LEAST_LEAD = 0.25
"""A value (a brand, say) is preferred if its share of a session exceeds its category's by this."""
MOST_ITEMS = 1000


class Lesson(NamedTuple):
    """A preference in one attribute, learnt from a shopper's feedback, and the items behind it."""

    attribute: Attribute
    item: Item
    instead_of: Item | None = None
    choice: str | None = None
    """For a categorical attribute, the value that the shopper preferred."""

    def text(self, language: Language, is_purchase: bool) -> str:
        """States in a sentence what the shopper chose, without guessing why."""
        attribute, other, label = self.attribute, self.instead_of, language.label(self.attribute)
        if self.choice:
            better = language.say("value.choice", label=label, value=self.choice)
        else:
            better = phrases.phrase(language, attribute, "better")
        names = {"title": self.item.title, "better": better}
        if other is None:
            done = "bought" if is_purchase else "viewed"
            return language.say(f"lesson.{done}{'_value' * bool(self.choice)}", **names)
        if self.choice or attribute.scale == "yes_no":
            return language.say("lesson.over_for_value", other=other.title, **names)
        own, theirs = (phrases.figure(language, item, attribute) for item in (self.item, other))
        return language.say("lesson.over", other=other.title, own=own, theirs=theirs, **names)


def _from_a_rejection(
    bought: Item, pick: Item, report: Report, attributes: Sequence[Attribute], shelf: Sequence[Item]
) -> Lesson | None:
    """Finds the attribute in which `bought` most beats the report's top `pick`, if there is one.

    Attributes among the report's criteria come first. `shelf` has the category's items, which set
    each attribute's scale.
    """
    # The paper takes the aspect with the best NDCG, in which the purchase may in fact be worse.
    rated = {row.item: row.ratings for row in report.compared}
    in_aspects = {name for aspect in report.aspects for name in aspect.attributes}
    found = []
    for attribute in attributes:
        name, lesson = attribute.name, Lesson(attribute, bought, pick)
        if attribute.scale != "choice":
            ours, theirs, *usual = _signed_values([bought, pick, *shelf], attribute)
            gap = (ours - theirs) / (np.nanstd([ours, theirs, *usual]) or 1) if ours > theirs else 0
        else:  # Most items differ in brand, so one counts only if an aspect already named it.
            new = [v for v in choices_of(bought, name) if v not in choices_of(pick, name)]
            named = [v for v in new for aspect in report.aspects if v in aspect.title]
            if not named:
                continue
            gap = rated.get(bought.id, {}).get(name, 0) - rated[pick.id].get(name, 0)
            lesson = lesson._replace(choice=named[0])
        found += [((name in in_aspects, gap), lesson)] * bool(gap > 0)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _from_a_session(
    seen: Sequence[Item], attributes: Collection[Attribute], catalogue: Catalogue
) -> Lesson | None:
    """Finds the attribute in which a session's items all stand out most from their category."""
    kinds = [item.kind for item in seen]
    kind = max(kinds, key=kinds.count)
    seen = [item for item in seen if item.kind == kind]
    shelf, found = [item for item in catalogue.shelf(kind) if item not in seen], []
    for attribute in attributes:
        if attribute.scale == "choice":
            usual = catalogue.shares(kind, attribute.name)
            for choice in choices_of(seen[0], attribute.name) if seen[1:] else ():
                lead = len(seen) / (len(seen) + 2) - usual.get(choice, 0)
                if lead > LEAST_LEAD and all(choice in choices_of(i, attribute.name) for i in seen):
                    found.append((lead + 0.5, Lesson(attribute, seen[0], choice=choice)))
        elif attribute.scale != "yes_no" and shelf:
            values = _signed_values([*seen, *shelf], attribute)
            beaten = (values[: len(seen), None] > values[len(seen) :]).mean(1).min()
            found += [(beaten, Lesson(attribute, seen[0]))] * bool(beaten >= STANDS_OUT)
    return max(found, key=lambda pair: pair[0])[1] if found else None


def _signed_values(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    return as_shown(items, attribute) * (-1 if attribute.low_is_better else 1)


class NoSuchReport(RecPilotError):
    """No stored report has the id that was asked for."""


class Feedback(BaseModel, extra="forbid"):
    """What a shopper did in one session."""

    report: Name | None = Field(default=None, description="A report's id. Default: the newest.")
    user: Name | None = None
    bought: list[Name] = Field(default=[], max_length=MOST_ITEMS)
    viewed: list[Name] = Field(default=[], max_length=MOST_ITEMS)
    id: Name | None = Field(default=None, description="An order's id, say. Each id counts once.")


async def learn(agent: Agent, feedback: Feedback) -> Outcome:
    """Learns a user's preferences from what they bought or viewed. A repeat changes nothing."""
    memory, catalogue = agent.memory, agent.catalogue
    require(bool(feedback.bought or feedback.viewed), "Name an item that was bought or viewed.")
    user, report = await asyncio.to_thread(subject, memory, feedback)
    named, purchases = [*feedback.bought, *feedback.viewed], catalogue.items(feedback.bought)
    catalogue.check(named, "the feedback")
    seen, bought = purchases or catalogue.items(feedback.viewed), {item.id for item in purchases}
    require(bool(seen), f"The catalogue lacks every item named, such as {named[0]!r:.40}.")
    done = bool(bought), sorted(item.id for item in seen)
    key = digest(feedback.id or [report and report.record, done])
    if earlier := await asyncio.to_thread(memory.outcome, user, key):
        return earlier

    outcome = Outcome(user=user, missing_items=catalogue.lacks(named))
    outcome.report = report.id if report else None
    outcome.lesson = agent.language.say("lesson.nothing")
    if report and any(row.item in bought for row in report.compared):
        outcome.ndcg = ndcg([row.item for row in report.compared], bought)
    if lesson := await asyncio.to_thread(_lesson, agent, report, seen, bool(bought), outcome):
        outcome.lesson = lesson.text(agent.language, bool(bought))
        text, name = await _reworded_by_llm(agent, lesson, outcome), lesson.attribute.name
        outcome.experience = Experience(
            text=text,
            attribute=name,
            choice=lesson.choice,
            chosen=lesson.item.id if lesson.instead_of else None,
            passed_over=lesson.instead_of.id if lesson.instead_of else None,
            language=agent.language.base,
        )
    return await asyncio.to_thread(memory.learn, key, outcome)


def subject(memory: Memory, feedback: Feedback) -> tuple[str, Report | None]:
    """Returns the user whom a piece of feedback is about, and the report it refers to, if any."""
    if feedback.report is None:
        require(bool(feedback.user), "Name the report, or its user.")
        # A report that was written after the purchase cannot have led to it.
        reports, bought = memory.newest_reports(str(feedback.user)), set(feedback.bought)
        earlier = (x for x in reports if not bought or not bought <= set(x.last_bought))
        return str(feedback.user), next(earlier, None)
    if not (report := memory.report(feedback.report)):
        raise NoSuchReport(f"There is no report {feedback.report!r:.40}. Its JSON has its id.")
    require(feedback.user in (None, report.user), "That report is for another user.")
    require(bool(report.user), "That report names no user, so there is nobody to remember.")
    return report.user, report


def _lesson(
    agent: Agent, report: Report | None, seen: list[Item], is_purchase: bool, outcome: Outcome
) -> Lesson | None:
    """Returns the preference that the `seen` items reveal, and notes weight gains in `outcome`."""
    catalogue, language = agent.catalogue, agent.language
    attributes = [a for a in catalogue.attributes.values() if a.name != catalogue.kind_column]
    if report:  # A column that the report left out stays out, whatever flags the feedback has.
        shown = {name for listing in report.items.values() for name in listing.values}
        attributes = [a for a in attributes if a.name in shown]
    if not (report and is_purchase):
        return _from_a_session(seen, attributes, catalogue)
    if report.situation == "regular":  # It compared nothing, and the model learns repeats itself.
        return None
    if any(item.id == report.top_pick.item for item in seen):
        _confirm(agent, report, outcome)
        return None
    picks, ids = catalogue.items([report.top_pick.item]), [row.item for row in report.compared]
    alike = [item for item in seen if item.id in ids or (item.kind and item.kind == report.kind)]
    if not (picks and alike):
        return _from_a_session(seen, attributes, catalogue)
    bought, pick = with_unique_titles([alike[0], *picks], attributes, language)
    lesson = _from_a_rejection(bought, pick, report, attributes, catalogue.shelf(pick.kind))
    if lesson:
        name = lesson.attribute.name
        outcome.raised = {name: agent.rubric.delta}
        outcome.best_aspect = next((a.title for a in report.aspects if name in a.attributes), None)
    elif bought.id == _listed_first(report):
        _raise_the_policy(agent, outcome)
    else:
        outcome.lesson = language.say("lesson.no_advantage", title=bought.title, other=pick.title)
    return lesson


def _listed_first(report: Report) -> str:
    return min(report.compared, key=lambda row: row.policy_rank).item


def _confirm(agent: Agent, report: Report, outcome: Outcome) -> None:
    """After a report's top pick is bought, raises the weight of what put it first.

    That is the recommender's own score, or else the criterion, such as price, that promoted it.
    """
    top, first = report.top_pick.item, _listed_first(report)
    if top == first:
        _raise_the_policy(agent, outcome)
        return
    ahead = [aspect for aspect in report.aspects if aspect.score_of(top) > aspect.score_of(first)]
    if not ahead:  # Earlier feedback put it first, or an attribute that is no aspect.
        return
    aspect = max(ahead, key=lambda aspect: aspect.score_of(top) - aspect.score_of(first))
    outcome.best_aspect, outcome.lesson = aspect.title, agent.language.say("lesson.followed")
    outcome.raised = dict.fromkeys(aspect.attributes, agent.rubric.delta)


def _raise_the_policy(agent: Agent, outcome: Outcome) -> None:
    say, outcome.raised = agent.language.say, {POLICY: agent.rubric.delta}
    outcome.best_aspect, outcome.lesson = say("lesson.policy_title"), say("lesson.policy")


async def _reworded_by_llm(agent: Agent, lesson: Lesson, outcome: Outcome) -> str:
    """Returns the LLM's wording of a learnt preference if it is grounded, else the template's."""
    if not agent.llm:
        return outcome.lesson
    language, attribute = agent.language, lesson.attribute
    llm = LlmSteps(agent.llm, outcome.user, Writing(), agent.observer)
    items, entries = filter(None, (lesson.item, lesson.instead_of)), {}
    for handle, item in zip("AB", items, strict=False):
        facts = facts_of(item, agent.catalogue.attributes, language).items()
        cited = {key: fact for key, fact in facts if fact.attribute == attribute}
        entries[handle] = Entry(item.id, item.title, cited)
    sheet = FactSheet(language, entries, [e.id for e in entries.values()], kind=lesson.item.kind)
    text = await llm.experience(sheet, outcome.lesson, key_of(attribute))
    outcome.failures = llm.writing.failures
    return text if phrases.shown(language, lesson.item, attribute) in text else outcome.lesson
