"""Summarises a shopper's history for a report: event counts, preferred values and browsing."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.items import Catalogue, choices_of
from recpilot_jax.records.schema import Step

BROWSING = "cart", "favorite", "click"
PURCHASE = "purchase"
RECENT_EVENTS = 30
LEAST_SHARE, LEAST_LIFT = 0.2, 0.1
"""The least share of a history's items with a preferred value, and its least excess over usual."""
MOST_USUAL = 0.4
"""A value that more than this share of the catalogue has is too common to be a preference."""
MOST_PREFERENCES = 3


class Preference(NamedTuple):
    """A value of a categorical attribute, such as a brand, that a shopper favours."""

    value: str
    lift: float
    items: int
    """How many items in the history have the value, or 0 if it was learnt from feedback."""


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
        """Returns the share of the history's items that have each value of an attribute."""
        counts = Counter(value for item in self.items.values() for value in choices_of(item, name))
        return {value: count / len(self.items) for value, count in counts.items()}

    def preferences(self, name: str) -> list[Preference]:
        """Returns the shopper's favourite value of an attribute, or a few if items have several."""
        shares, usual = self.shares(name), self._catalogue.shares(None, name)
        found = [
            Preference(value, share - usual.get(value, 0), round(share * len(self.items)))
            for value, share in shares.items()
            if share >= LEAST_SHARE and usual.get(value, 0) <= MOST_USUAL
        ]
        clear = [p for p in found if p.lift >= LEAST_LIFT and p.items > 1]
        most = MOST_PREFERENCES if sum(shares.values()) > 1.001 else 1
        return sorted(clear, key=lambda p: -p.lift)[:most]
