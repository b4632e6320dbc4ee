"""Three ways to recommend by counting. Each sees the training events, and then a history.

Like the default policy, they can name any item of the vocabulary or of the user's own history.
"""

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows, spread
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.evaluation.protocol import Ranked

ACTION_WEIGHTS = {"favorite": 2.0, "cart": 3.0, "purchase": 2.0}
"""Any other action counts 1."""
HALF_LIFE_DAYS = 3
NAMES = ("recent", "item_knn", "popularity")


class Baselines:
    """Each method scores some items for a user. The best sellers break ties and fill the list."""

    def __init__(self, dataset: Dataset) -> None:
        self._dataset, timeline, items = dataset, dataset.timeline, len(dataset.item_ids)
        sessions = dataset.sessions(Role.TRAIN)
        row, step = timeline.known_steps(*dataset.span(sessions))
        item = timeline.item[step]
        self._sales = np.bincount(
            item,
            timeline.repeats[step] * (timeline.action[step] == dataset.purchase),
            items,
        )
        self._best_sellers = np.argsort(-self._sales[: dataset.tokens.num_items], kind="stable")[
            :DEPTH
        ]
        shape = (int(dataset.user[-1]) + 1, items)
        seen = sparse.csr_array((np.ones(len(row)), (dataset.user[sessions[row]], item)), shape)
        seen.data[:] = 1
        self._unit_columns = seen.multiply(np.maximum(seen.sum(0), 1) ** -0.5).tocsr()
        self._unit_rows = self._unit_columns.T.tocsr()
        self._is_rare = np.arange(items) >= dataset.tokens.num_items

    def popularity(self, sessions: Rows) -> sparse.csr_array:
        return sparse.csr_array((len(sessions), len(self._sales)))

    def recent(self, sessions: Rows) -> sparse.csr_array:
        """The user's own items by their events, each halved for every three days of age."""
        timeline, (start, end) = self._dataset.timeline, self._dataset.history_span(sessions)
        row, step = spread(start, end)
        age = timeline.day[end[row] - 1] - timeline.day[step]
        weights = np.array([ACTION_WEIGHTS.get(name, 1.0) for name in self._dataset.actions])
        weight = timeline.repeats[step] * weights[timeline.action[step]]
        scores = weight * 0.5 ** np.minimum(age / HALF_LIFE_DAYS, 1000)
        shape = (len(sessions), len(self._sales))
        return sparse.csr_array((scores, (row, timeline.item[step])), shape)

    def item_knn(self, sessions: Rows) -> sparse.csr_array:
        """Each item's cosine, over training users, with the items that `recent` weighs."""
        own = self.recent(sessions)
        # A rare item has no neighbours but itself.
        return (own @ self._unit_rows @ self._unit_columns + own.multiply(self._is_rare)).tocsr()

    def rank(self, name: str, sessions: Rows) -> Ranked:
        ranked = []
        # Item-kNN's rows can be nearly full, so only so many are held at once.
        for some in np.array_split(sessions, 1 + len(sessions) * len(self._sales) // 2**24):
            scores = getattr(self, name)(some)
            for start, end in zip(scores.indptr, scores.indptr[1:], strict=False):
                ranked.append(self._best(scores.indices[start:end], scores.data[start:end]))
        return np.array(ranked)

    def _best(self, items: Rows, scores: Float[np.ndarray, "items"]) -> Rows:
        if len(items) > DEPTH:
            contends = scores >= np.partition(scores, -DEPTH)[-DEPTH]
            items, scores = items[contends], scores[contends]
        best = items[np.lexsort((items, -self._sales[items], -scores))][:DEPTH]
        others = self._best_sellers[~np.isin(self._best_sellers, best)]
        return np.concatenate([best, others, np.full(DEPTH, -1)])[:DEPTH]
