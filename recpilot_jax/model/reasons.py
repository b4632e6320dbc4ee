"""A reason for each listed item: a fact about the history or the model that can be checked."""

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
from recpilot_jax.policy.item_rows import POPULARITY

LEAST_COSINE = 0.5
"""The least cosine between two embeddings for the reason `goes with X`."""
LATEST_ITEMS = 100
POPULAR_SHARE = 0.05
_VERBS = {
    "click": "viewed",
    "favorite": "saved as a favourite",
    "cart": "put in the cart",
    "purchase": "bought",
}
Reason = dict[str, str]
"""A candidate's `reason` in English, and as `because_of` any item of the history that it names."""


class UserEvents(NamedTuple):
    """One user's events, oldest first. An unknown item is -1."""

    items: Items
    actions: Column
    times: Int[np.ndarray, "_"]
    layout: LogFormat
    """The log format, which says whether the times are real and gives their time zone."""


class Reasons:
    """Explains listed items. A reason names an item by its entry in `titles`, or else by its id."""

    def __init__(
        self, bundle: Bundle, related: RelatedItems, titles: Sequence[str | None] = ()
    ) -> None:
        self._bundle, self._related, self._titles = bundle, related, titles
        self._card = bundle.card

    def of(self, listed: Items, past: UserEvents, now: int | None) -> list[Reason]:
        latest = past.items[(past.items >= 0) & (past.items < self._card.num_items)][::-1]
        latest = np.array(list(dict.fromkeys(latest.tolist()))[:LATEST_ITEMS], int)
        return [
            self._from_history(item, past, now)
            or self._goes_with(item, latest)
            or self._general(item)
            for item in listed.tolist()
        ]

    def _from_history(self, item: int, past: UserEvents, now: int | None) -> Reason | None:
        """Says how often and when the user last took their furthest funnel action on the item."""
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
        """Names the history's item with the most similar embedding, if it is similar enough."""
        directions = self._related.directions
        if item >= len(directions) or not len(latest):
            return None
        cosines = directions[latest] @ directions[item]
        if cosines.max() < LEAST_COSINE:
            return None
        other = int(latest[cosines.argmax()])
        other_id, together = self._bundle.item_ids[other], self._related.times_together(item, other)
        text = f"goes with {(self._titles and self._titles[other]) or other_id}"
        if together > 1:
            text += f": shoppers bought them together {_times(together)}"
        return {"reason": text, "because_of": other_id}

    def _general(self, item: int) -> Reason:
        if item < self._card.num_items and self._is_popular[item]:
            return {"reason": f"among the {POPULAR_SHARE:.0%} most popular items"}
        return {"reason": "a general suggestion"}

    @functools.cached_property
    def _is_popular(self) -> np.ndarray:
        """Marks the most popular items. Only packed training leaves counted popularity as it is."""
        card, is_popular = self._card, np.zeros(self._card.num_items, bool)
        if card.policy.traits.item_statistics and card.policy.traits.packed:
            counted = self._related.table[: card.num_items - card.described_items, POPULARITY]
            is_popular[: len(counted)] = counted > np.quantile(counted, 1 - POPULAR_SHARE)
        return is_popular


def _times(count: int) -> str:
    return {1: "once", 2: "twice"}.get(count, f"{count:,} times")
