"""Joins a user's history and candidates with the catalogue, to find what a report compares."""

import dataclasses
import datetime
import functools
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import Attribute, Value
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.errors import require
from recpilot_jax.records.schema import CandidateToReport, RecordToReport, Step
from recpilot_jax.reports.document import Situation
from recpilot_jax.reports.history import PURCHASE, HistorySummary, Preference
from recpilot_jax.reports.language import Language, rounded
from recpilot_jax.reports.scoring import Scores
from recpilot_jax.reports.titles import has_only_a_price, sort_of, with_unique_titles

MOST_COMPARED, MOST_ATTRIBUTES, LONGEST_PATH, FEWEST_REGULARS = 20, 8, 8, 3
LEAST_ODDS = 0.05
"""A candidate is left off the page if the model finds it 20 times less likely than the first."""
NOTICE, QUIET_DAYS = 7, 3
"""A regular shop's page is sent up to a week early, and 3 days or more after the last event."""
LEADING_ODDS = 0.5
"""Items that are browsed, follow a purchase or are due may lead if half as likely as the first."""


@dataclasses.dataclass(frozen=True)
class Case:
    """The inputs of one report: a user's history and candidates, joined with the catalogue."""

    record: RecordToReport
    catalogue: Catalogue
    language: Language
    history: HistorySummary
    situation: Situation
    candidates: list[Item]
    """The recommended items that are in the catalogue, in the model's order."""
    offered: list[Item]
    """The candidates that the page may show: likely ones, of no kind that the shopper has."""
    compared: list[Item]
    """The candidates that the report compares, all of one category. For a reorder, only one."""
    listed: Mapping[str, CandidateToReport]
    """The recommender's candidates by item id, with their scores and reasons."""

    @functools.cached_property
    def numbers(self) -> dict[str, Scores]:
        """Each numeric, graded or yes/no attribute's values for the report's items, or NaN."""
        ordered = (a for a in self.catalogue.attributes.values() if a.scale != "choice")
        return {attribute.name: as_shown(self.compared, attribute) for attribute in ordered}

    @functools.cached_property
    def attributes(self) -> list[Attribute]:
        """The first few attributes in which the compared items differ, starting with prices."""

        def differs(name: str) -> bool:
            if name in self.numbers:
                return len({n for n in self.numbers[name] if not np.isnan(n)}) > 1
            values = (item.values.get(name) for item in self.compared)
            return len({value.text for value in values if value}) > 1

        differing = [a for a in self.catalogue.attributes.values() if differs(a.name)]
        return sorted(differing, key=lambda attribute: not attribute.is_price)[:MOST_ATTRIBUTES]

    @property
    def ordered(self) -> list[Attribute]:
        """The differing attributes in which one value beats another, as in price but not brand."""
        return [attribute for attribute in self.attributes if attribute.scale != "choice"]

    @functools.cached_property
    def preferences(self) -> dict[str, list[Preference]]:
        """The values that the shopper's history favours, for each categorical attribute."""
        return {
            name: [] if name in self.catalogue.only_shown else self.history.preferences(name)
            for name, attribute in self.catalogue.attributes.items()
            if attribute.scale == "choice" and name != self.catalogue.kind_column
        }

    @property
    def kind(self) -> str | None:
        return self.compared[0].kind

    @property
    def kind_in_words(self) -> str | None:
        """The compared items' category as a page names it, or None if it is only a code."""
        is_named = self.kind and any(map(str.isalpha, self.kind))
        return ", ".join(Value(self.kind or "").choices) if is_named else None

    @property
    def likelihood(self) -> Scores:
        """The recommender's probability of each item that the report compares, over the first's."""
        score = np.array([self.listed[item.id].score for item in self.compared]).clip(-1e6, 1e6)
        # The model's order stands even if a record's scores disagree with it.
        return np.minimum.accumulate(np.exp(np.minimum(score - score[0], 0)))

    @functools.cached_property
    def days_to_wait(self) -> int:
        """The days until a regular shop's pick, or else its next item, is nearly due."""
        if self.situation != "regular":
            return 0
        history = self.history
        for item in [*self.compared, *history.due_next(self.offered)]:
            if (habit := history.habit(item)) and habit.due:
                early = min(NOTICE, habit.days // 4)
                return max((history.days_until_due(item) or 0) - early, QUIET_DAYS)
        return 0

    @property
    def sent_on(self) -> datetime.date | None:
        """The day on which the page is to be read, if the history has dates."""
        if today := self.history.today:
            return today + min(datetime.timedelta(self.days_to_wait), datetime.date.max - today)
        return None

    @property
    def simulated(self) -> list[Step]:
        return [step for path in self.record.trajectories for step in path.steps]

    @property
    def missing(self) -> list[str]:
        """The ids of the recommended items that the catalogue lacks."""
        return self.catalogue.lacks(self.listed)

    def attribute(self, name: str) -> Attribute:
        return self.catalogue.attributes[name]

    def signed(self, attribute: Attribute) -> Scores:
        """Returns the compared items' values of an attribute, signed so that higher is better."""
        return self.numbers[attribute.name] * (-1 if attribute.low_is_better else 1)

    def path_to(self, item: Item) -> list[Step]:
        """Returns a model-generated session that buys only `item`, cut to its category's events.

        The candidate's own trajectory is used if it qualifies, or else the likeliest that does.
        """
        paths, number = self.record.trajectories, self.listed[item.id].trajectory
        likeliest = sorted(paths, key=lambda path: -path.log_prob)
        for path in likeliest if number is None else [paths[number], *likeliest]:
            if path.steps and path.steps[-1].item == item.id:
                named = self.catalogue.items(step.item for step in path.steps)
                alike = {other.id for other in named if other.kind == item.kind}
                steps = [step for step in path.steps if step.item in alike][-LONGEST_PATH:]
                buying = PURCHASE, steps[-1].action
                if all(step.item == item.id for step in steps if step.action in buying):
                    return [Step(action=printable(s.action)[:20], item=s.item) for s in steps]
        return []

    def inputs(self) -> list[Any]:
        """Returns what a report's id hashes besides the recommendations, such as catalogue rows."""
        reasons = [[c.reason, c.because_of] for c in self.listed.values()]
        others = [*(step.item for step in self.simulated), *(cause or "" for _, cause in reasons)]
        items = [vars(item) for item in (*self.candidates, *self.catalogue.items(others))]
        described = [self.catalogue.description(item.id) for item in self.compared]
        columns = [vars(attribute) for attribute in self.catalogue.attributes.values()]
        history = self.history
        dates = repr([history.today, history.last_bought, *map(history.habit, self.candidates)])
        shopper = self.preferences, self.situation, self.kind, dates, [*map(vars, history.owned)]
        locale = self.language.code, self.language.currency
        return [reasons, items, described, columns, *shopper, locale]


def make_case(record: RecordToReport, catalogue: Catalogue, language: Language) -> Case:
    """Joins a user's recommendations with the catalogue. Raises an error if none is in it."""
    require(bool(record.candidates), "The record has no candidates.")
    record = record.with_items(catalogue.own_id) if catalogue.aliases else record
    catalogue.check((candidate.item for candidate in record.candidates), "the record")
    listed: dict[str, CandidateToReport] = {}
    for candidate in record.candidates:
        listed.setdefault(candidate.item, candidate)
    history = HistorySummary(record.history, catalogue)
    found = _distinguishable(catalogue.items(listed)[:MOST_COMPARED], history)
    ids = ", ".join(f"{id!r:.40}" for id in list(listed)[:5]) + ", …" * (len(listed) > 5)
    require(bool(found), f"The catalogue lacks every candidate: {ids}.")
    candidates = with_unique_titles(found, catalogue.attributes.values(), language)
    offered = _offered(history, candidates, listed, catalogue)
    situation, compared = _situation(history, offered or candidates, listed, catalogue)
    items = candidates, offered, compared, listed
    return Case(record, catalogue, language, history, situation, *items)


def _distinguishable(items: list[Item], history: HistorySummary) -> list[Item]:
    """Keeps the first of any items that look just the same, or were bought under one title."""
    first: dict[str, Item] = {}
    for item in items:
        looks = item.title if history.times(item.id) else repr(dataclasses.replace(item, id=""))
        first.setdefault(looks.casefold(), item)
    return list(first.values())


def _offered(
    history: HistorySummary,
    candidates: list[Item],
    listed: Mapping[str, CandidateToReport],
    catalogue: Catalogue,
) -> list[Item]:
    """Leaves out unlikely items, a second of a kind, and an add-on of the wrong brand."""

    def matches(item: Item, owned: Sequence[Item]) -> bool:
        return any(history.are_alike(item, x, name) for x in owned for name in item.values)

    def may_not_fit(item: Item) -> bool:
        if item.id in history.items or not (item.kind and has_only_a_price(item, catalogue)):
            return False
        owned = [x for x in history.owned if x.id == listed[item.id].because_of] or history.owned
        others = (other for other in likely if other.kind == item.kind)
        return not matches(item, owned) and any(matches(other, owned) for other in others)

    least = listed[candidates[0].id].score + np.log(LEAST_ODDS)
    looked_at = {item.id for item in history.looked_at}
    likely = [x for x in candidates if listed[x.id].score >= least or x.id in looked_at]
    return [item for item in likely if not history.already_has(item) and not may_not_fit(item)]


def _situation(
    history: HistorySummary,
    candidates: list[Item],
    listed: Mapping[str, CandidateToReport],
    catalogue: Catalogue,
) -> tuple[Situation, list[Item]]:
    """Decides from the history what the shopper is choosing, and among which candidates."""
    # Simulated sessions are no evidence of what the shopper is choosing, so only history counts.

    def of_kind(kind: str | None) -> list[Item]:
        """Returns the first candidate of a category, and its substitutes."""
        alike = [item for item in candidates if item.kind == kind]
        return [x for x in alike if sort_of(x, catalogue) == sort_of(alike[0], catalogue)]

    def may_lead(items: list[Item]) -> bool:
        score = np.logaddexp.reduce([listed[item.id].score for item in items])
        return bool(score >= listed[first.id].score + np.log(LEADING_ODDS))

    first = candidates[0]
    for kind in sorted(history.browsed_kinds, key=lambda kind: kind != first.kind):
        if len(of_kind(kind)) > 1 and may_lead(of_kind(kind)):
            return "choice", of_kind(kind)
    unbought = [item for item in candidates if not history.times(item.id)]
    last_order = {item.id for item in history.last_bought if history.times(item.id) == 1}
    follow_ups = [item for item in unbought if listed[item.id].because_of in last_order]
    bought = [times for item in candidates if (times := history.times(item.id))]
    is_regular = len(bought) >= min(FEWEST_REGULARS, len(candidates)) and max(bought) > 1
    if history.is_stocked(first) and follow_ups and may_lead(follow_ups):
        first = follow_ups[0]
    elif is_regular or history.days_until_due(first) is not None:
        due = [item for item in history.due_next(candidates) if may_lead([item])]
        has_lapsed = (habit := history.habit(first)) and habit.gaps > 1 and not habit.due
        can_wait = history.is_stocked(first) or has_lapsed or first in unbought
        return "regular", [next((x for x in candidates if x in due and can_wait), first)]
    elif history.is_stocked(first):
        first = next(iter(unbought), first)
    compared = [first] if catalogue.kind_column and not first.kind else of_kind(first.kind)
    if history.owned and catalogue.price and has_only_a_price(first, catalogue):
        compared = [first]  # Nothing says that a cheaper one would serve as well.
    return "next" if history.items else "new", compared


def comparable(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    """Returns the items' values of an attribute as numbers that can be compared.

    A value is kept if it is in the items' commonest unit or has no unit. The rest are NaN.
    """
    values = [item.values.get(attribute.name) for item in items]
    units = Counter(v.unit for v in values if v and v.unit)
    unit = max(units, key=units.__getitem__, default=None)
    return np.array([v.number if v and v.unit in (unit, "") else None for v in values], float)


def as_shown(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    """Returns the items' values of an attribute, rounded as a report shows them, for comparing."""
    return np.array([rounded(number) for number in comparable(items, attribute).tolist()])
