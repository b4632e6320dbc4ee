"""Joins a record with the catalogue, to find the items to compare and where they differ.

The candidates that a report compares with each other are called rivals.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.items import Catalogue, Item, printable
from recpilot_jax.errors import require
from recpilot_jax.records.schema import Candidate, Record, Step

MOST_COMPARED, FEWEST_RIVALS, MOST_ATTRIBUTES = 20, 3, 8
RECENT_EVENTS, LONGEST_PATH = 200, 10
INTEREST = {"purchase": 3.0, "cart": 2.0, "favorite": 2.0}
"""The weight of each action as a sign of interest. Any other action counts 1."""

Ratings = Float[np.ndarray, "rivals"]
Visit = tuple[str, Item]
"""An action's name, and the item that it was on."""


@dataclasses.dataclass(frozen=True)
class Case:
    """The facts of one shopper's decision, from which every step of a report works."""

    record: Record
    candidates: list[Item]
    """The record's candidates that the catalogue has, in the policy's order."""
    rivals: list[Item]
    """The candidates of the same kind as the first, or all candidates if those are too few."""
    kind: str | None
    """The rivals' product category, or None if they are of several or it is unknown."""
    attributes: list[Attribute]
    """The attributes in which the rivals differ."""
    numbers: Mapping[str, Float[np.ndarray, "rivals"]]
    """The rivals' values of each ordered attribute, with NaN where a rival has none."""
    likelihood: Ratings
    """Each rival's probability under the policy, divided by that of the first."""
    history: list[Visit]
    paths: list[list[Visit]]
    """The simulated sessions, without the items that the catalogue lacks."""
    missing: list[str]
    """The ids of candidates and simulated items that the catalogue lacks."""

    def attribute(self, name: str) -> Attribute:
        return next(attribute for attribute in self.attributes if attribute.name == name)

    def merit(self, attribute: Attribute) -> Float[np.ndarray, "rivals"]:
        """Returns the rivals' values of an ordered attribute, signed so that more is better."""
        return self.numbers[attribute.name] * (-1 if attribute.low_is_better else 1)

    def has_unread(self, attribute: Attribute) -> bool:
        """Returns whether a rival has a value that cannot be compared, such as "from 349"."""
        numbers = zip(self.rivals, self.numbers.get(attribute.name, ()), strict=False)
        return any(attribute.name in item.values and np.isnan(n) for item, n in numbers)

    def path_to(self, item: Item) -> list[Visit]:
        """Returns the end of the simulated session that best shows the way to an item.

        A session that ends at the item is preferred, then one that visits it, and then the one that
        visits the most rivals.
        """
        named = next(c.trajectory for c in self.record.candidates if c.item == item.id)
        likeliest = np.argsort([-path.log_prob for path in self.record.trajectories], kind="stable")
        paths = [self.paths[index] for index in (named, *likeliest) if index is not None]
        rivals = {rival.id for rival in self.rivals}

        def telling(path: list[Visit]) -> tuple[bool, bool, int]:
            visited = [other.id for _, other in path]
            return visited[-1] == item.id, item.id in visited, len(rivals.intersection(visited))

        return max((path[-LONGEST_PATH:] for path in paths if path), key=telling, default=[])


def make_case(record: Record, catalogue: Catalogue) -> Case:
    """Builds a record's case. Raises `RecPilotError` if the catalogue has no candidate of it."""
    require(bool(record.candidates), "The record has no candidates.")
    listed = [candidate.item for candidate in record.candidates]
    found = catalogue.items(listed)[:MOST_COMPARED]
    require(bool(found), f"The catalogue lacks every candidate: {_some(listed)}.")
    walked = [step.item for path in record.trajectories for step in path.steps]
    recent = record.history[-RECENT_EVENTS:]
    items = {item.id: item for item in catalogue.items([*walked, *(e.item for e in recent)])}
    candidates = _told_apart(found)
    items |= {item.id: item for item in candidates}

    def visits(steps: Sequence[Step]) -> list[Visit]:
        return [(printable(s.action)[:20], items[s.item]) for s in steps if s.item in items]

    alike = [item for item in candidates if item.kind == candidates[0].kind]
    rivals = alike if len(alike) >= FEWEST_RIVALS else candidates
    is_mixed = len(rivals) > len(alike)
    attributes, numbers = _differences(rivals, list(catalogue.attributes.values()), is_mixed)
    scores = {candidate.item: candidate.score for candidate in reversed(record.candidates)}
    score = np.array([scores[item.id] for item in rivals]).clip(-1e6, 1e6)
    return Case(
        record,
        candidates,
        rivals,
        None if is_mixed else rivals[0].kind,
        attributes,
        numbers,
        # The policy's order stands even if a record's scores disagree with it.
        np.minimum.accumulate(np.exp(np.minimum(score - score[0], 0))),
        visits(recent),
        [visits(path.steps) for path in record.trajectories],
        catalogue.lacks([*listed, *walked]),
    )


def case_of_items(ids: Sequence[str], catalogue: Catalogue) -> Case:
    """Builds a case from a plain list of items, which no policy ranked and which may be empty."""
    listed = [Candidate(item=item.id, score=0) for item in catalogue.items(ids)[:MOST_COMPARED]]
    record = Record(version=1, user="", history=[], candidates=listed, trajectories=[])
    empty = Case(record, [], [], None, [], {}, np.zeros(0), [], [], [])
    return make_case(record, catalogue) if listed else empty


def interest_in_choices(visits: Sequence[Visit], attribute: Attribute) -> dict[str, float]:
    """Sums the interest that the visits show in each value of an unordered attribute."""
    interest: dict[str, float] = collections.defaultdict(float)
    for action, item in visits:
        if value := item.values.get(attribute.name):
            for choice in value.choices:
                interest[choice] += INTEREST.get(action, 1) / len(value.choices)
    return dict(interest)


def comparable(items: Sequence[Item], attribute: Attribute) -> Float[np.ndarray, "items"]:
    """Returns the items' values of an attribute as numbers that can be compared.

    A value counts if it is in the items' commonest unit or names none. The rest are NaN.
    """
    values = [item.values.get(attribute.name) for item in items]
    units = collections.Counter(v.unit for v in values if v and v.unit)
    unit = max(units, key=units.__getitem__, default=None)
    return np.array([v.number if v and v.unit in (unit, "") else None for v in values], float)


def _differences(
    rivals: list[Item], attributes: list[Attribute], is_mixed: bool
) -> tuple[list[Attribute], dict[str, Float[np.ndarray, "rivals"]]]:
    """Returns the attributes in which the rivals differ, and the numbers of the ordered ones."""
    differing, numbers = [], {}
    for attribute in sorted(attributes, key=lambda attribute: not attribute.is_price):
        if attribute.scale == "choice":
            values = [item.values.get(attribute.name) for item in rivals]
            if len({value.text for value in values if value}) > 1:
                differing.append(attribute)
        # Across kinds, the price is the only number compared: a fridge's litres are not an oven's.
        elif attribute.is_price or attribute.scale != "number" or not is_mixed:
            column = comparable(rivals, attribute)
            known = column[~np.isnan(column)]
            if len(set(known)) > 1 and len(known) >= 0.8 * len(rivals) * is_mixed:
                differing.append(attribute)
                numbers[attribute.name] = column
    return differing[:MOST_ATTRIBUTES], numbers


def _told_apart(items: list[Item]) -> list[Item]:
    """Appends the id to each title that several items share."""
    uses = collections.Counter(item.title.casefold() for item in items)
    return [
        dataclasses.replace(item, title=f"{item.title} ({printable(item.id):.40})")
        if uses[item.title.casefold()] > 1
        else item
        for item in items
    ]


def _some(ids: Sequence[str]) -> str:
    return ", ".join(f"{id!r:.40}" for id in ids[:5]) + ", …" * (len(ids) > 5)
