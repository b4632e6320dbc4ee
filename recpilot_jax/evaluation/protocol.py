"""The one test that every method takes: the same users, histories, candidates and truth."""

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.metrics import CUTOFFS, PerUser, ndcg, recall

Ranked = Int[np.ndarray, "users K"]
"""Item numbers, best first. A list that runs out of items ends in -1."""


class HeldOut:
    """Held-out sessions and all that was bought in them, whether or not it has a token."""

    def __init__(self, dataset: Dataset, role: Role, most_users: int = 0) -> None:
        self.dataset, self.sessions = dataset, dataset.sessions(role)
        if 0 < most_users < len(self.sessions):
            random = np.random.default_rng(dataset.config.seed)
            self.sessions = np.sort(random.choice(self.sessions, most_users, replace=False))
        row, step = spread(*dataset.span(self.sessions))
        bought = dataset.timeline.action[step] == dataset.purchase
        self.rows, self.items = row[bought], dataset.timeline.item[step[bought]]
        """Every purchase, beside the row of its session."""

    def bought(self, row: int) -> Int[np.ndarray, "items"]:
        return self.items[self.rows == row]

    def recall_by_kind(self, ranked: Ranked) -> dict[str, PerUser]:
        """Of the same lists, for the users who bought an item of that kind."""
        dataset, size = self.dataset, len(self.dataset.item_ids)
        row, step = spread(*dataset.history_span(self.sessions))
        past, wanted = row * size + dataset.timeline.item[step], self.rows * size + self.items
        seen = np.isin(wanted, past)
        again = np.isin(wanted, past[dataset.timeline.action[step] == dataset.purchase])
        kinds = {"bought before": again, "seen before": seen & ~again, "new": ~seen}
        return {name: self.recall_of(ranked, kind) for name, kind in kinds.items() if kind.any()}

    def recall_of(self, ranked: Ranked, counted: Bool[np.ndarray, "purchases"]) -> PerUser:
        """Of some of `items` alone, for the users who bought one of them."""
        row, item = self.rows[counted], self.items[counted]
        found = (ranked[row] == item[:, None]).any(-1)
        _, user, bought = np.unique(row, return_inverse=True, return_counts=True)
        return np.bincount(user, found) / bought

    def score(self, ranked: Ranked) -> dict[str, PerUser]:
        hits = np.zeros(ranked.shape, bool)
        np.logical_or.at(hits, self.rows, ranked[self.rows] == self.items[:, None])
        bought = np.bincount(self.rows, minlength=len(self.sessions))
        return {
            f"{metric.__name__}@{k}": metric(hits, bought, k)
            for k in CUTOFFS
            for metric in (recall, ndcg)
        }
