"""The one test that every method takes: the same users, histories, candidates and truth."""

import numpy as np
from jaxtyping import Int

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
        self._row, self._item = row[bought], dataset.timeline.item[step[bought]]

    def bought(self, row: int) -> Int[np.ndarray, "items"]:
        return self._item[self._row == row]

    def score(self, ranked: Ranked) -> dict[str, PerUser]:
        hits = np.zeros(ranked.shape, bool)
        np.logical_or.at(hits, self._row, ranked[self._row] == self._item[:, None])
        bought = np.bincount(self._row, minlength=len(self.sessions))
        return {
            f"{metric.__name__}@{k}": metric(hits, bought, k)
            for k in CUTOFFS
            for metric in (recall, ndcg)
        }
