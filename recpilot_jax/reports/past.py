"""What a shopper's history shows: their events by item, their tastes, and any open choice."""

import itertools
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.items import Catalogue, choices_of
from recpilot_jax.records.schema import Step

BROWSING = "cart", "favorite", "click"
PURCHASE = "purchase"
LATEST_LOOKS = 30
LEAST_SHARE, LEAST_LIFT = 0.2, 0.1
"""A taste is a value that this share of the history's items have, and this much more than the
catalogue's do.
"""
MOST_USUAL = 0.4
"""A value that more of the catalogue has than this is no taste, since it says little."""
MOST_TASTES = 3


class Taste(NamedTuple):
    """A value of an unordered attribute that a shopper favours."""

    value: str
    lift: float
    items: int
    """How many items of the history have it. It is 0 if feedback taught it."""


class Past:
    """One shopper's history, joined with the catalogue."""

    def __init__(self, history: Sequence[Step], catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._counts = Counter((step.item, step.action) for step in history)
        self.items = {item.id: item for item in catalogue.items(step.item for step in history)}
        looks = itertools.takewhile(lambda step: step.action in BROWSING, reversed(history))
        looked = catalogue.items(step.item for step in itertools.islice(looks, LATEST_LOOKS))
        kinds = Counter(item.kind for item in looked if item.kind)
        self.open_kinds = [kind for kind, count in kinds.items() if count > 1]
        """The kinds of which several items were looked at since the last purchase, latest first."""

    def times(self, item: str, action: str = PURCHASE) -> int:
        return self._counts[item, action]

    def shares(self, name: str) -> dict[str, float]:
        """Returns the share of the history's items that have each value of an attribute."""
        counts = Counter(value for item in self.items.values() for value in choices_of(item, name))
        return {value: count / len(self.items) for value, count in counts.items()}

    def tastes(self, name: str) -> list[Taste]:
        """Returns the strongest taste in an attribute, or a few if an item has several values."""
        shares, usual = self.shares(name), self._catalogue.shares(None, name)
        found = [
            Taste(value, share - usual.get(value, 0), round(share * len(self.items)))
            for value, share in shares.items()
            if share >= LEAST_SHARE and usual.get(value, 0) <= MOST_USUAL
        ]
        clear = [taste for taste in found if taste.lift >= LEAST_LIFT and taste.items > 1]
        most = MOST_TASTES if sum(shares.values()) > 1.001 else 1
        return sorted(clear, key=lambda taste: -taste.lift)[:most]
