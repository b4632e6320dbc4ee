"""What a shopper's history says: what they own, are choosing among, prefer and need again."""

import datetime
import itertools
import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.catalogue.items import Catalogue, Item, choices_of
from recpilot_jax.data.reading.sequences import FIRST_DAY
from recpilot_jax.records.schema import StepToReport
from recpilot_jax.reports.titles import sort_of

BROWSING = CART, FAVOURITE, _ = "cart", "favorite", "click"
PURCHASE = "purchase"
RECENT_EVENTS = 30
LEAST_SHARE, LEAST_LIFT = 0.2, 0.1
"""A preferred brand's least share of a user's items, and least excess over its catalogue share."""
MOST_USUAL = 0.4
"""A value (a brand, say) on more than this share of the catalogue never counts as a preference."""
MOST_PREFERENCES = 3
LATEST_GAPS, LAPSED = 8, 2
"""A habit goes by the last 8 gaps between purchases, and ends after 2 gaps without one."""
ONE_SHOP = 30
"""Items that fall due within this many days of each other belong on one page."""
LONE_GAPS = range(7, 181)
"""Two purchases alone suggest a habit only if the days between them are in this range."""


class Preference(NamedTuple):
    """A value of a categorical attribute, such as a brand, that a shopper favours."""

    value: str
    lift: float
    items: int
    """How many of the shopper's past items have the preferred value, or 0 if feedback taught it."""


class Habit(NamedTuple):
    """When a shopper last bought an item, and how often they do."""

    last: datetime.date
    days: int
    """The usual days between purchases, or 0 if they are unknown."""
    gaps: int
    """The number of gaps between purchases that `days` rests on."""
    due: datetime.date | None
    """When the next purchase is expected, unless there is no habit or it has ended."""


class HistorySummary:
    """One shopper's history, joined with the catalogue. Its last event stands for the present."""

    def __init__(self, history: Sequence[StepToReport], catalogue: Catalogue) -> None:
        self._catalogue = catalogue
        self._counts = Counter((step.item, step.action) for step in history)
        self.items = {item.id: item for item in catalogue.items(step.item for step in history)}
        purchases = [step for step in reversed(history) if step.action == PURCHASE]
        self.owned = catalogue.items(step.item for step in purchases)
        """The items that the shopper has bought, latest first."""
        last_order = (
            x for n, x in enumerate(purchases) if not n or (x.day and x.day == purchases[0].day)
        )
        self.last_bought = catalogue.items(step.item for step in last_order)
        since = itertools.takewhile(lambda step: step.action in BROWSING, reversed(history))
        looks = list(itertools.islice(since, RECENT_EVENTS))
        self.looked_at = catalogue.items(step.item for step in looks)
        """The items that were viewed, saved or carted since the last purchase, latest first."""
        self.cart = catalogue.items(step.item for step in looks if step.action == CART)
        kinds = Counter(item.kind for item in self.looked_at if item.kind)
        self.browsed_kinds = [kind for kind, count in kinds.items() if count > 1]
        """The categories with several items viewed since the last purchase, latest first."""
        is_dated = history and str(history[0].day) != str(FIRST_DAY)
        self.today = history[-1].day if is_dated else None
        self._days = defaultdict[str, set[datetime.date]](set)
        for step in purchases:
            self._days[step.item] |= {step.day} if step.day else set()

    def already_has(self, item: Item) -> bool:
        """Says whether the shopper bought another of its kind, once, and looks no more."""
        if not item.kind or any(other.kind == item.kind for other in self.looked_at):
            return False
        alike = [other for other in self.owned if other.kind == item.kind]
        return len(alike) == 1 and alike[0].id != item.id and self.times(alike[0].id) == 1

    def is_stocked(self, item: Item) -> bool:
        """Says whether an item is not due for a month, or was just bought for the first time."""
        is_first = self.times(item.id) == 1 and any(x.id == item.id for x in self.last_bought)
        return is_first or (self.days_until_due(item) or 0) > ONE_SHOP

    def habit(self, item: Item) -> Habit | None:
        """Returns how an item is bought, or None if the history has no date for a purchase."""
        if not (days := sorted(self._days.get(item.id, ()))) or not self.today:
            return None
        gaps = [(later - day).days for day, later in itertools.pairwise(days)][-LATEST_GAPS:]
        is_known = len(gaps) > 1 or sum(gaps) in LONE_GAPS
        last, usual = days[-1], round(statistics.median(gaps)) if is_known else 0
        due = last + datetime.timedelta(min(usual, (datetime.date.max - last).days))
        is_kept = usual and (self.today - last).days <= LAPSED * usual
        is_kept = is_kept and not self._has_switched(item, last)
        return Habit(last, usual, len(gaps), due if is_kept else None)

    def _has_switched(self, item: Item, last: datetime.date) -> bool:
        """Says whether the shopper first bought a substitute after their `last` day of an item."""
        alike = (other for other in self.owned if item.kind and other.kind == item.kind)
        later = (other for other in alike if min(self._days[other.id], default=last) > last)
        return any(sort_of(x, self._catalogue) == sort_of(item, self._catalogue) for x in later)

    def days_until_due(self, item: Item) -> int | None:
        habit = self.habit(item)
        return (habit.due - self.today).days if habit and habit.due and self.today else None

    def due_next(self, items: Sequence[Item], after: int = 0) -> list[Item]:
        """Returns the items due within a month of the first, or of `after` days, soonest first."""
        waits = {x.id: days for x in items if (days := self.days_until_due(x)) is not None}
        latest = max(min(waits.values(), default=0), after) + ONE_SHOP
        return sorted(
            (x for x in items if waits.get(x.id, math.inf) <= latest), key=lambda x: waits[x.id]
        )

    def owned_like(self, item: Item, name: str) -> Item | None:
        """Returns the latest other purchase with the item's value of `name`, if that is rare."""
        others = (other for other in self.owned if other.id != item.id)
        return next((x for x in others if self.are_alike(item, x, name)), None)

    def are_alike(self, item: Item, other: Item, name: str) -> bool:
        """Says whether two items share a rare value of a categorical attribute, such as a brand."""
        catalogue = self._catalogue
        is_a_taste = name not in (catalogue.kind_column, *catalogue.only_shown, "department")
        if not is_a_taste or catalogue.attributes[name].scale != "choice":
            return False
        shared, shares = (
            {*choices_of(item, name)} & {*choices_of(other, name)},
            catalogue.shares(None, name),
        )
        # One of only two values, such as own label or national brand, is no sign of a taste.
        return len(shares) > 2 and any(shares.get(x, 0) <= MOST_USUAL for x in shared)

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
