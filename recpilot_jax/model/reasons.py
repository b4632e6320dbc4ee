"""Explains each recommended item by a checkable fact about the user's history or the model."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.reading.clock import Clock
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.timeline import Column
from recpilot_jax.model.bundle import Bundle
from recpilot_jax.model.item_index import Items
from recpilot_jax.model.related import RelatedItems
from recpilot_jax.policy.count_features import SOURCES
from recpilot_jax.policy.item_rows import POPULARITY

LEAST_COSINE = 0.5
"""The least embedding cosine at which a recommendation is explained as `goes with` a past item."""
LEAST_PAIRS = 2.0
"""The least pair count with one of the latest items, which is tried before any cosine."""
LATEST_ITEMS = 100
POPULAR_SHARE = 0.05
_VERBS = {
    "click": "viewed",
    "favorite": "saved as a favourite",
    "cart": "put in the cart",
    "purchase": "bought",
}
Reason = dict[str, str]
"""An item's explanation: `reason` in English, and `because_of`, the id of any past item cited."""


class UserEvents(NamedTuple):
    """One user's events, oldest first. An item that the model does not know has the index -1."""

    items: Items
    actions: Column
    times: Int[np.ndarray, "_"]
    layout: LogFormat
    """The log format, which says whether the times are real and gives their time zone."""


class Reasons:
    """Explains recommended items, naming an item by its entry in `titles`, or else by its id."""

    def __init__(
        self, bundle: Bundle, related: RelatedItems, titles: Sequence[str | None] = ()
    ) -> None:
        self._bundle, self._related, self._titles = bundle, related, titles
        self._card = bundle.card

    def of(self, listed: Items, past: UserEvents, now: int | None) -> list[Reason]:
        latest = past.items[past.items >= 0][::-1]
        latest = np.array(list(dict.fromkeys(latest.tolist()))[:LATEST_ITEMS], int)
        return [
            self._from_history(item, past, now)
            or self._goes_with(item, latest)
            or self._general(item)
            for item in listed.tolist()
        ]

    def _from_history(self, item: int, past: UserEvents, now: int | None) -> Reason | None:
        """Explains an item by the user's strongest past action on it, as in `bought twice`."""
        if not (is_own := past.items == item).any():
            return None
        action = past.actions[is_own].max()
        times, name = past.times[is_own & (past.actions == action)], self._card.actions[action]
        text = f"{_VERBS.get(name, f'{name}:')} {_times(len(times))}"
        if past.layout.sequences:
            return {"reason": text}
        clock = Clock(past.layout.time_zone)
        last, today = clock.days_and_hours(np.array([times.max(), now or 0]))[0].tolist()
        when = f"on {np.datetime64(last, 'D')}"
        if now is not None:
            when = {0: "today", 1: "yesterday"}.get(today - last, f"{today - last} days ago")
        return {"reason": f"{text}, {'last ' * (len(times) > 1)}{when}"}

    def _goes_with(self, item: int, latest: Items) -> Reason | None:
        """Explains an item by one of the user's `latest` that it is counted or embedded near."""
        other = self._counted_near(item, latest[:SOURCES])
        if other is None and (other := self._embedded_near(item, latest)) is None:
            return None
        other_id, together = self._bundle.item_ids[other], self._related.times_together(item, other)
        text = f"goes with {(self._titles and self._titles[other]) or other_id}"
        if together > 1:
            text += f": shoppers bought them together {_times(together)}"
        return {"reason": text, "because_of": other_id}

    def _counted_near(self, item: int, latest: Items) -> int | None:
        counts = self._related.pair_counts(latest, item)
        decay = self._card.policy.hyper.mean_decays[0]
        faded = counts * (counts >= LEAST_PAIRS) * decay ** np.arange(len(latest))
        return int(latest[faded.argmax()]) if faded.any() else None

    def _embedded_near(self, item: int, latest: Items) -> int | None:
        directions = self._related.directions
        if item >= len(directions) or not len(latest := latest[latest < len(directions)]):
            return None
        cosines = directions[latest] @ directions[item]
        return int(latest[cosines.argmax()]) if cosines.max() >= LEAST_COSINE else None

    def _general(self, item: int) -> Reason:
        if item < self._card.num_items and self._is_popular[item]:
            return {"reason": f"among the {POPULAR_SHARE:.0%} most popular items"}
        return {"reason": "a general suggestion"}

    @functools.cached_property
    def _is_popular(self) -> np.ndarray:
        """Marks the most popular items, by the popularity column of the item table.

        It marks none unless training used packed sequences, as other training alters that column.
        """
        card, is_popular = self._card, np.zeros(self._card.num_items, bool)
        if card.policy.traits.item_statistics and card.policy.traits.packed:
            counted = self._related.table[: card.trained_items, POPULARITY]
            is_popular[: len(counted)] = counted > np.quantile(counted, 1 - POPULAR_SHARE)
        return is_popular


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
