"""Top-k selection on the host, with optional caps such as at most two items of each brand."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.columns import CatalogueColumn
from recpilot_jax.model.api_types import Json
from recpilot_jax.model.item_index import Items

RARE_SCORE = -50.0
"""The score of an item that was too rare to get an embedding, if it is not in the history."""


class Cap(NamedTuple):
    """A limit on a ranked list's items that share a value in a catalogue column, such as brand."""

    column: CatalogueColumn
    most: int


class ScoredItems(NamedTuple):
    """Some items with their scores."""

    items: Items
    scores: Float[np.ndarray, "_"]

    def at(self, places: np.ndarray) -> "ScoredItems":
        return ScoredItems(self.items[places], self.scores[places])

    def as_candidates(self, item_ids: Sequence[str]) -> list[Json]:
        pairs = zip(self.items.tolist(), self.scores.tolist(), strict=True)
        return [{"item": item_ids[item], "score": round(score, 4)} for item, score in pairs]

    def best(self, k: int, caps: Sequence[Cap] = ()) -> "ScoredItems":
        """Returns the best k items in order, skipping any that break a cap, such as 2 per brand."""
        if not caps:
            return self.at(highest(self.scores, k))
        left, taken = np.arange(len(self.items)), list[int]()
        counts = [np.zeros(len(cap.column.values) + 1, int) for cap in caps]
        while len(left):
            tried = highest(self.scores[left], 8 * k)
            for place in left[tried].tolist():
                codes = [cap.column.codes[self.items[place]] for cap in caps]
                own = list(zip(caps, counts, codes, strict=True))
                if all(count[code] < cap.most for cap, count, code in own):
                    taken.append(place)
                    if len(taken) == k:
                        return self.at(np.array(taken))
                    for _, count, code in own:
                        count[code] += code >= 0  # Items with no value have nothing in common.
            left = np.delete(left, tried)
            for cap, count in zip(caps, counts, strict=True):
                left = left[count[cap.column.codes[self.items[left]]] < cap.most]
        return self.at(np.array(taken, int))


def highest(scores: Float[np.ndarray, "_"], k: int) -> Items:
    """Returns the indices of the k highest scores, best first. Ties go to the lower index."""
    least = -np.inf
    if 0 < k < len(scores):
        # The k-th highest block maximum is a lower bound, and is faster than `np.partition`.
        starts = np.arange(0, len(scores), max(len(scores) // (8 * k), 1))
        least = np.sort(np.maximum.reduceat(scores, starts))[-k]
    (places,) = (scores >= least).nonzero()
    return places[np.argsort(-scores[places], kind="stable")[:k]]
