"""Joins a user's history and candidates with the catalogue, to find what a report compares."""

import dataclasses
import functools
import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import Attribute, Value
from recpilot_jax.catalogue.items import Catalogue, Item, choices_of
from recpilot_jax.catalogue.plain_text import printable
from recpilot_jax.errors import require
from recpilot_jax.records.schema import CandidateToReport, RecordToReport, Step
from recpilot_jax.reports.document import Situation
from recpilot_jax.reports.language import Language, rounded
from recpilot_jax.reports.scoring import Scores

BROWSING = "cart", "favorite", "click"
PURCHASE = "purchase"
RECENT_EVENTS = 30
LEAST_SHARE, LEAST_LIFT = 0.2, 0.1
"""A preferred brand's least share of a user's items, and least excess over its catalogue share."""
MOST_USUAL = 0.4
"""A value (a brand, say) on more than this share of the catalogue never counts as a preference."""
MOST_PREFERENCES = 3
MOST_COMPARED, MOST_ATTRIBUTES, LONGEST_PATH, FEWEST_REGULARS = 20, 8, 8, 3


class Preference(NamedTuple):
    """A value of a categorical attribute, such as a brand, that a shopper favours."""

    value: str
    lift: float
    items: int
    """How many of the shopper's past items have the preferred value, or 0 if feedback taught it."""


class HistorySummary:
    """One shopper's history, joined with the catalogue."""

    def __init__(self, history: Sequence[Step], catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._counts = Counter((step.item, step.action) for step in history)
        self.items = {item.id: item for item in catalogue.items(step.item for step in history)}
        looks = itertools.takewhile(lambda step: step.action in BROWSING, reversed(history))
        looked = catalogue.items(step.item for step in itertools.islice(looks, RECENT_EVENTS))
        kinds = Counter(item.kind for item in looked if item.kind)
        self.browsed_kinds = [kind for kind, count in kinds.items() if count > 1]
        """The categories with several items viewed since the last purchase, latest first."""

    def times(self, item: str, action: str = PURCHASE) -> int:
        return self._counts[item, action]

    def shares(self, name: str) -> dict[str, float]:
        """Returns the share of the shopper's past items with each value of the attribute `name`."""
        counts = Counter(value for item in self.items.values() for value in choices_of(item, name))
        return {value: count / len(self.items) for value, count in counts.items()}

    def preferences(self, name: str) -> list[Preference]:
        """Returns the shopper's favourite value of attribute `name`, or a few if multi-valued."""
        shares, usual = self.shares(name), self._catalogue.shares(None, name)
        found = [
            Preference(value, share - usual.get(value, 0), round(share * len(self.items)))
            for value, share in shares.items()
            if share >= LEAST_SHARE and usual.get(value, 0) <= MOST_USUAL
        ]
        clear = [p for p in found if p.lift >= LEAST_LIFT and p.items > 1]
        most = MOST_PREFERENCES if sum(shares.values()) > 1.001 else 1
        return sorted(clear, key=lambda p: -p.lift)[:most]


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
        shopper = self.preferences, self.situation, self.kind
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
    found = catalogue.items(listed)[:MOST_COMPARED]
    ids = ", ".join(f"{id!r:.40}" for id in list(listed)[:5]) + ", …" * (len(listed) > 5)
    require(bool(found), f"The catalogue lacks every candidate: {ids}.")
    history = HistorySummary(record.history, catalogue)
    candidates = with_unique_titles(found, catalogue.attributes.values(), language)
    situation, compared = _situation(history, candidates, has_kinds=bool(catalogue.kind_column))
    return Case(record, catalogue, language, history, situation, candidates, compared, listed)


def _situation(
    history: HistorySummary, candidates: list[Item], has_kinds: bool
) -> tuple[Situation, list[Item]]:
    """Decides from the history what the shopper is choosing, and among which candidates."""
    # Simulated sessions are no evidence of what the shopper is choosing, so only history counts.

    def of_kind(kind: str | None) -> list[Item]:
        return [item for item in candidates if item.kind == kind]

    first = candidates[0]
    for kind in sorted(history.browsed_kinds, key=lambda kind: kind != first.kind):
        if len(of_kind(kind)) > 1:
            return "choice", of_kind(kind)
    bought = [times for item in candidates if (times := history.times(item.id))]
    if len(bought) >= min(FEWEST_REGULARS, len(candidates)) and max(bought) > 1:
        return "regular", [first]
    compared = [first] if has_kinds and not first.kind else of_kind(first.kind)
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


def with_unique_titles(
    items: list[Item], attributes: Collection[Attribute], language: Language
) -> list[Item]:
    """Makes duplicate titles unique by appending a value in which the items differ, or the id."""
    sharing = defaultdict(list)
    for item in items:
        sharing[item.title.casefold()].append(item)

    def with_mark(item: Item) -> Item:
        if len(alike := sharing[item.title.casefold()]) == 1:
            return item
        mark = printable(item.id)[:40]
        for attribute in attributes:
            name = attribute.name
            values = [other.values[name] for other in alike if name in other.values]
            shown = {language.value(attribute, value).casefold() for value in values}
            speaks = attribute.scale == "choice" or all(value.unit for value in values)
            if speaks and not attribute.is_price and len(shown) == len(alike):
                mark = language.value(attribute, item.values[name])
        return dataclasses.replace(item, title=f"{item.title} ({mark})")

    return list(map(with_mark, items))
