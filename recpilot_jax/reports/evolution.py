"""The paper's self-evolution, which learns from feedback on a report.

A purchase raises weights in the user's rubric. Any session may also leave an experience: a sentence
about a preference, which later reports retrieve.
"""

import asyncio
from typing import NamedTuple

import numpy as np
import pydantic

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.llm.cache import digest
from recpilot_jax.records.schema import Candidate, Name, Record
from recpilot_jax.reports import phrases
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.case import Case, comparable, interest_in_choices, make_case
from recpilot_jax.reports.document import Report, Writing
from recpilot_jax.reports.memory import Experience, Memory, Outcome
from recpilot_jax.reports.scoring import POLICY, ndcg

MOST_ITEMS = 1000
STANDS_OUT = 0.25
"""The margin by which a session's items must differ from others of their kind to teach anything."""


class NoSuchReport(RecPilotError):
    """The memory has no report with the id that was asked for."""


class Feedback(pydantic.BaseModel, extra="forbid"):
    """What a shopper did in one session."""

    report: Name | None = pydantic.Field(
        default=None, description="Its id. Default: the user's newest."
    )
    user: Name | None = None
    bought: list[Name] = pydantic.Field(default=[], max_length=MOST_ITEMS)
    viewed: list[Name] = pydantic.Field(default=[], max_length=MOST_ITEMS)
    id: Name | None = pydantic.Field(
        default=None, description="Such as an order's. It counts once."
    )


class Lesson(NamedTuple):
    """A preference that feedback revealed: an attribute and, if it is unordered, the value."""

    attribute: Attribute
    item: Item
    """An item of the session that shows the preference."""
    choice: str | None = None

    @property
    def preference(self) -> str:
        label = self.attribute.label
        return f"the {label} {self.choice}" if self.choice else phrases.preference(self.attribute)


async def learn(agent: Agent, feedback: Feedback) -> Outcome:
    """Updates the user's memory from feedback. Repeated feedback returns its earlier outcome."""
    memory, catalogue = agent.memory, agent.catalogue
    require(bool(feedback.bought or feedback.viewed), "Name an item that was bought or viewed.")
    user, report = await asyncio.to_thread(subject, memory, feedback)
    named, purchases = [*feedback.bought, *feedback.viewed], catalogue.items(feedback.bought)
    seen, bought = purchases or catalogue.items(feedback.viewed), {item.id for item in purchases}
    require(bool(seen), f"The catalogue lacks every item named, such as {named[0]!r:.40}.")
    done = bool(bought), sorted(item.id for item in seen)
    key = digest(feedback.id or [report and report.record, done])
    if earlier := await asyncio.to_thread(memory.outcome, user, key):
        return earlier

    outcome = Outcome(user=user, missing_items=catalogue.lacks(named))
    outcome.report = report.id if report else None
    if report and any(row.item in bought for row in report.compared):
        lesson = _from_purchase(report, bought, agent, outcome)
    else:
        lesson = await asyncio.to_thread(_from_session, seen, catalogue)
    if lesson:
        outcome.experience = await _experience(agent, lesson, bool(bought), outcome)
    return await asyncio.to_thread(memory.learn, key, outcome)


def subject(memory: Memory, feedback: Feedback) -> tuple[str, Report | None]:
    """Returns the user whom the feedback is about, and the report that it answers, if any."""
    if feedback.report is None:
        require(bool(feedback.user), "Name the report, or its user.")
        return str(feedback.user), memory.newest_report(str(feedback.user))
    if not (report := memory.report(feedback.report)):
        raise NoSuchReport(f"There is no report {feedback.report!r:.40}. Its JSON has its id.")
    require(feedback.user in (None, report.user), "That report is for another user.")
    require(bool(report.user), "That report names no user, so there is nobody to remember.")
    return report.user, report


def _from_purchase(
    report: Report, bought: set[str], agent: Agent, outcome: Outcome
) -> Lesson | None:
    """Records in `outcome` a raise for the aspect whose ranking has the best NDCG on the purchase.

    The policy's own order competes too, and wins a tie. There is a lesson only if the winning
    aspect also beat the report's overall ranking.
    """
    compared = report.compared
    by_policy = [row.item for row in sorted(compared, key=lambda row: row.policy_rank)]
    lists = [by_policy, *([row.item for row in aspect.ranking] for aspect in report.aspects)]
    gains = [ndcg(ranking, bought) for ranking in lists]
    outcome.ndcg = ndcg([row.item for row in compared], bought)
    if (best := int(np.argmax(gains))) == 0:
        outcome.best_aspect, outcome.raised = (
            "The recommender's order",
            {POLICY: agent.rubric.delta},
        )
        return None
    aspect = report.aspects[best - 1]
    outcome.best_aspect = aspect.title
    outcome.raised = dict.fromkeys(aspect.attributes, agent.rubric.delta)
    row = next(row for item in lists[best] for row in compared if item == row.item in bought)
    name = max(aspect.attributes, key=row.ratings.__getitem__)
    attribute, items = agent.catalogue.attributes.get(name), agent.catalogue.items([row.item])
    if gains[best] <= outcome.ndcg or not (attribute and items and name in items[0].values):
        return None
    is_choice = attribute.scale == "choice"
    return Lesson(attribute, items[0], items[0].values[name].choices[0] if is_choice else None)


def _from_session(seen: list[Item], catalogue: Catalogue) -> Lesson | None:
    """Finds the attribute in which the session's items stand out most from their kind."""
    kinds = [item.kind for item in seen]
    kind = max(kinds, key=kinds.count)
    seen, shelf = [item for item in seen if item.kind == kind], catalogue.shelf(kind)
    lessons = []
    for attribute in catalogue.attributes.values():
        if attribute.scale == "choice":
            own, usual = (_shares(items, attribute) for items in (seen, shelf))
            for choice, share in own.items():
                # Shrink the share for few items: any one item has some brand, which shows little.
                lead = share * len(seen) / (len(seen) + 2) - usual.get(choice, 0)
                shows = next(i for i in seen if choice in _shares([i], attribute))
                lessons.append((lead, Lesson(attribute, shows, choice)))
            continue
        merit = comparable([*seen, *shelf], attribute) * (-1 if attribute.low_is_better else 1)
        gaps = merit[: len(seen), None] - merit[len(seen) :]
        if not np.isnan(gaps).all():
            lessons.append((np.nanmean(np.sign(gaps)) / 2, Lesson(attribute, seen[0])))
    lead, lesson = max(lessons, key=lambda pair: pair[0], default=(0, None))
    return lesson if lead > STANDS_OUT else None


def _shares(items: list[Item], attribute: Attribute) -> dict[str, float]:
    interest = interest_in_choices([("", item) for item in items], attribute)
    return {choice: amount / len(items) for choice, amount in interest.items()}


async def _experience(
    agent: Agent, lesson: Lesson, is_purchase: bool, outcome: Outcome
) -> Experience:
    """Phrases a lesson as an experience, by the LLM if it can and otherwise by a template."""
    kind, writing = lesson.item.kind, Writing()
    text = f"you {'went for' if is_purchase else 'looked for'} {lesson.preference}."
    text = f"In choosing your {kind}, {text}" if kind else phrases.capital(text)
    if agent.llm and (llm := agent.prompted(_shelf_case(agent, lesson, outcome.user), writing)):
        said = await llm.experience("a purchase" if is_purchase else "a visit", lesson.preference)
        # The sentence is kept only if it names this lesson's preference.
        if said and (lesson.choice or lesson.preference).lower() in said.lower():
            text = said
        outcome.failures = writing.failures
    return Experience(text=text, attribute=lesson.attribute.name, choice=lesson.choice)


def _shelf_case(agent: Agent, lesson: Lesson, user: str) -> Case:
    """Builds a case from items of the lesson's kind, to supply the names that the LLM may use."""
    items = [lesson.item, *agent.catalogue.shelf(lesson.item.kind)]
    candidates = [Candidate(item=item.id, score=0) for item in items]
    record = Record(version=1, user=user, history=[], candidates=candidates, trajectories=[])
    return make_case(record, agent.catalogue)
