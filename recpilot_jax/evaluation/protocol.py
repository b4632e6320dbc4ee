"""The test protocol: the model and the baselines get the same users, histories and ground truth."""

import copy
from collections.abc import Sequence

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import spread
from recpilot_jax.evaluation.metrics import CUTOFFS, MISSED, PerPurchase, PerUser, accuracy

Ranked = Int[np.ndarray, "users K"]
"""Each user's recommended item indices, best first. A list that runs out is padded with -1."""


class Truth:
    """The ground truth: distinct (user index, purchased item) pairs, at least one for each user."""

    def __init__(self, rows: PerPurchase, items: PerPurchase) -> None:
        self.rows, self.items = rows, items

    def bought(self, row: int) -> Int[np.ndarray, "items"]:
        return self.items[self.rows == row]

    def ranks(self, ranked: Ranked) -> PerPurchase:
        """Returns each purchase's rank on its user's list, counted from 0, or `MISSED`."""
        ranks = np.full(len(self.items), MISSED, np.int32)
        for place in reversed(range(ranked.shape[1])):
            ranks[ranked[self.rows, place] == self.items] = place
        return ranks

    def score(self, ranked: Ranked, cutoffs: Sequence[int] = CUTOFFS) -> dict[str, PerUser]:
        return accuracy(self.rows, self.ranks(ranked), cutoffs)

    def recall_of(self, ranked: Ranked, counted: Bool[np.ndarray, "purchases"]) -> PerUser:
        """Returns the recall of the `counted` purchases alone, for each user who made one."""
        found = self.ranks(ranked)[counted] != MISSED
        _, user, bought = np.unique(self.rows[counted], return_inverse=True, return_counts=True)
        return np.bincount(user, found) / bought


class HeldOut(Truth):
    """The validation or test sessions and their purchases, even of out-of-vocabulary items."""

    def __init__(self, dataset: Dataset, role: Role, most_users: int = 0) -> None:
        self.dataset, self.sessions = dataset, dataset.sessions(role)
        if 0 < most_users < len(self.sessions):
            random = np.random.default_rng(dataset.config.seed)
            self.sessions = np.sort(random.choice(self.sessions, most_users, replace=False))
        row, step = spread(*dataset.truth_span(self.sessions))
        bought = dataset.timeline.action[step] == dataset.purchase
        row, item = row[bought], dataset.timeline.item[step[bought]]
        first = np.sort(np.unique(row * len(dataset.item_ids) + item, return_index=True)[1])
        super().__init__(row[first], item[first])

    def only_new(self) -> "HeldOut":
        """Restricts the test to purchases of items that are not in the user's history."""
        return self._only(self._kinds()["new"])

    def before_checkout(self) -> "HeldOut":
        """Returns an in-session test: each session's events before its first purchase are history.

        Sessions that open with a purchase are dropped.
        """
        live = copy.copy(self)
        live.dataset = self.dataset.before_checkout()
        return live.under_way()

    def under_way(self) -> "HeldOut":
        """Restricts the test to the sessions of which some events are already history."""
        dataset, sessions = self.dataset, self.sessions
        return self._only(
            (dataset.history_span(sessions)[1] > dataset.span(sessions)[0])[self.rows]
        )

    def in_view(self, view: Dataset) -> "HeldOut":
        """Returns this held-out set for `view`, a copy of the dataset with other item indices."""
        other, numbers = copy.copy(self), {item: n for n, item in enumerate(view.item_ids)}
        other.dataset = view
        other.items = np.array([numbers[self.dataset.item_ids[item]] for item in self.items], int)
        return other

    @property
    def is_new_visitor(self) -> Bool[np.ndarray, "users"]:
        """Whether each held-out user has no events before their validation or test session."""
        start, end = self.dataset.history_span(self.sessions)
        return start == end

    def _only(self, kept: Bool[np.ndarray, "purchases"]) -> "HeldOut":
        """Restricts the test to the `kept` purchases and the users who made them."""
        some = copy.copy(self)
        users, some.rows = np.unique(self.rows[kept], return_inverse=True)
        some.sessions, some.items = self.sessions[users], self.items[kept]
        return some

    def recall_by_kind(self, ranked: Ranked) -> dict[str, PerUser]:
        """Returns recall separately for items the user had bought, only seen, or never seen."""
        kinds = self._kinds()
        return {name: self.recall_of(ranked, kind) for name, kind in kinds.items() if kind.any()}

    def _kinds(self) -> dict[str, Bool[np.ndarray, "purchases"]]:
        dataset, size = self.dataset, len(self.dataset.item_ids)
        row, step = spread(*dataset.history_span(self.sessions))
        past, wanted = row * size + dataset.timeline.item[step], self.rows * size + self.items
        seen = np.isin(wanted, past)
        again = np.isin(wanted, past[dataset.timeline.action[step] == dataset.purchase])
        return {"bought before": again, "seen before": seen & ~again, "new": ~seen}
