"""Joins a record with the catalogue, to find what the shopper is choosing and what to compare.

The candidates that a report compares with each other are called rivals.
"""

import collections
import dataclasses
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import Attribute, Value
from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.errors import require
from recpilot_jax.records.schema import CandidateToReport, RecordToReport, Step
from recpilot_jax.reports.document import Situation
from recpilot_jax.reports.language import Language, rounded
from recpilot_jax.reports.past import PURCHASE, Past, Taste

MOST_COMPARED, MOST_ATTRIBUTES, LONGEST_PATH, FEWEST_REGULARS = 20, 8, 8, 3

Ratings = Float[np.ndarray, "rivals"]


@dataclasses.dataclass(frozen=True)
class Case:
    """The facts of one shopper's decision, from which every step of a report works."""

    record: RecordToReport
    catalogue: Catalogue
    language: Language
    past: Past
    situation: Situation
    candidates: list[Item]
    """The record's candidates that the catalogue has, in the policy's order."""
    rivals: list[Item]
    """The candidates of one kind. In the regular shop, nothing rivals the first."""
    attributes: list[Attribute]
    """The attributes in which the rivals differ."""
    numbers: Mapping[str, Float[np.ndarray, "rivals"]]
    """The rivals' values of each ordered attribute, with NaN where a rival has none."""
    tastes: Mapping[str, list[Taste]]
    """The history's tastes in each unordered attribute."""
    listed: Mapping[str, CandidateToReport]

    @property
    def kind(self) -> str | None:
        return self.rivals[0].kind

    @property
    def kind_in_words(self) -> str | None:
        """The kind as a page names it, or None if it is only a code."""
        is_named = self.kind and any(map(str.isalpha, self.kind))
        return ", ".join(Value(self.kind or "").choices) if is_named else None

    @property
    def likelihood(self) -> Ratings:
        """Each rival's probability under the policy, divided by that of the first."""
        score = np.array([self.listed[item.id].score for item in self.rivals]).clip(-1e6, 1e6)
        # The policy's order stands even if a record's scores disagree with it.
        return np.minimum.accumulate(np.exp(np.minimum(score - score[0], 0)))

    @property
    def simulated(self) -> list[Step]:
        return [step for path in self.record.trajectories for step in path.steps]

    @property
    def missing(self) -> list[str]:
        """The ids of candidates that the catalogue lacks."""
        return self.catalogue.lacks(self.listed)

    def attribute(self, name: str) -> Attribute:
        return self.catalogue.attributes[name]

    def merit(self, attribute: Attribute) -> Float[np.ndarray, "rivals"]:
        """Returns the rivals' values of an ordered attribute, signed so that more is better."""
        return self.numbers[attribute.name] * (-1 if attribute.low_is_better else 1)

    def path_to(self, item: Item) -> list[Step]:
        """Returns a simulated session that buys an item and no other, without other kinds' steps.

        The candidate's own trajectory is taken if it is such a one, and else the likeliest.
        """
        paths, own = self.record.trajectories, self.listed[item.id].trajectory
        likeliest = sorted(paths, key=lambda path: -path.log_prob)
        for path in likeliest if own is None else [paths[own], *likeliest]:
            if path.steps and path.steps[-1].item == item.id:
                named = self.catalogue.items(step.item for step in path.steps)
                alike = {other.id for other in named if other.kind == item.kind}
                steps = [step for step in path.steps if step.item in alike][-LONGEST_PATH:]
                buying = PURCHASE, steps[-1].action
                if all(step.item == item.id for step in steps if step.action in buying):
                    return [Step(action=printable(s.action)[:20], item=s.item) for s in steps]
        return []

    def inputs(self) -> list[Any]:
        """Returns all that a report depends on besides the record's digest, as JSON values."""
        reasons = [[own.reason, own.because_of] for own in self.listed.values()]
        others = [*(step.item for step in self.simulated), *(own or "" for _, own in reasons)]
        items = [vars(item) for item in (*self.candidates, *self.catalogue.items(others))]
        described = [self.catalogue.description(item.id) for item in self.rivals]
        columns = [vars(attribute) for attribute in self.catalogue.attributes.values()]
        locale = self.language.code, self.language.currency
        return [reasons, items, described, columns, self.tastes, self.situation, self.kind, locale]


def make_case(record: RecordToReport, catalogue: Catalogue, language: Language) -> Case:
    """Builds a record's case. Raises `RecPilotError` if the catalogue has no candidate of it."""
    require(bool(record.candidates), "The record has no candidates.")
    record = record.with_items(catalogue.own_id) if catalogue.aliases else record
    catalogue.check((candidate.item for candidate in record.candidates), "the record")
    listed: dict[str, CandidateToReport] = {}
    for candidate in record.candidates:
        listed.setdefault(candidate.item, candidate)
    found = catalogue.items(listed)[:MOST_COMPARED]
    require(bool(found), f"The catalogue lacks every candidate: {_some(list(listed))}.")
    past, candidates = (
        Past(record.history, catalogue),
        told_apart(found, catalogue.attributes.values(), language),
    )
    situation, rivals = _decision(past, candidates, has_kinds=bool(catalogue.kind_column))
    attributes, numbers = _differences(rivals, list(catalogue.attributes.values()))
    unordered = [name for name, own in catalogue.attributes.items() if own.scale == "choice"]
    tastes = {
        name: [] if name in catalogue.only_shown else past.tastes(name)
        for name in unordered
        if name != catalogue.kind_column
    }
    shop = record, catalogue, language, past
    return Case(*shop, situation, candidates, rivals, attributes, numbers, tastes, listed)


def _decision(past: Past, candidates: list[Item], has_kinds: bool) -> tuple[Situation, list[Item]]:
    """Decides from the history what the shopper is choosing, and among which candidates."""

    def of_kind(kind: str | None) -> list[Item]:
        return [item for item in candidates if item.kind == kind]

    first = candidates[0]
    for kind in sorted(past.open_kinds, key=lambda kind: kind != first.kind):
        if len(of_kind(kind)) > 1:
            return "choice", of_kind(kind)
    bought = [times for item in candidates if (times := past.times(item.id))]
    if len(bought) >= min(FEWEST_REGULARS, len(candidates)) and max(bought) > 1:
        return "regular", [first]
    rivals = [first] if has_kinds and not first.kind else of_kind(first.kind)
    return "next" if past.items else "new", rivals


def comparable(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    """Returns the items' values of an attribute as numbers that can be compared.

    A value counts if it is in the items' commonest unit or names none. The rest are NaN.
    """
    values = [item.values.get(attribute.name) for item in items]
    units = collections.Counter(v.unit for v in values if v and v.unit)
    unit = max(units, key=units.__getitem__, default=None)
    return np.array([v.number if v and v.unit in (unit, "") else None for v in values], float)


def as_shown(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    """Returns `comparable` values rounded as on a page, so that no difference is unseen."""
    return np.array([rounded(number) for number in comparable(items, attribute).tolist()])


def _differences(
    rivals: list[Item], attributes: list[Attribute]
) -> tuple[list[Attribute], dict[str, Float[np.ndarray, "rivals"]]]:
    """Returns the attributes in which the rivals differ, and the numbers of the ordered ones."""
    differing, numbers = [], {}
    for attribute in sorted(attributes, key=lambda attribute: not attribute.is_price):
        if attribute.scale == "choice":
            values = [item.values.get(attribute.name) for item in rivals]
            is_different = len({value.text for value in values if value}) > 1
        else:
            column = numbers[attribute.name] = as_shown(rivals, attribute)
            is_different = len(set(column[~np.isnan(column)])) > 1
        differing += [attribute] * is_different
    return differing[:MOST_ATTRIBUTES], numbers


def told_apart(
    items: list[Item], attributes: Collection[Attribute], language: Language
) -> list[Item]:
    """Adds to a title that several items share a value in which all of them differ, or the id."""
    sharing = collections.defaultdict(list)
    for item in items:
        sharing[item.title.casefold()].append(item)

    def with_mark(item: Item) -> Item:
        if len(alike := sharing[item.title.casefold()]) == 1:
            return item
        mark = printable(item.id)[:40]
        for attribute in attributes:
            name = attribute.name
            values = [own.values[name] for own in alike if name in own.values]
            shown = {language.value(attribute, value).casefold() for value in values}
            speaks = attribute.scale == "choice" or all(value.unit for value in values)
            if speaks and not attribute.is_price and len(shown) == len(alike):
                mark = language.value(attribute, item.values[name])
        return dataclasses.replace(item, title=f"{item.title} ({mark})")

    return list(map(with_mark, items))


def _some(ids: Sequence[str]) -> str:
    return ", ".join(f"{id!r:.40}" for id in ids[:5]) + ", …" * (len(ids) > 5)
