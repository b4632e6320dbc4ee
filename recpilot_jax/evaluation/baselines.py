"""The baselines: counting, recent items, item-kNN, EASE and popularity, from the training sessions.

Each can recommend any item of the vocabulary or of the user's history, and counting a rare one too.
"""

import functools

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.item_counts import ItemCounts, count_items
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows, spread
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.evaluation.count_fitting import NamedWeights, as_weights
from recpilot_jax.evaluation.counting import Counting, first_guess
from recpilot_jax.evaluation.item_models import MOST_NEIGHBOURS, ItemKnn, ease_weights, in_parts
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.evaluation.protocol import Ranked
from recpilot_jax.policy.counted_logits import SHORTLIST_NEW
from recpilot_jax.policy.hyperparameters import Hyperparameters

NAMES = ("counting", "recent", "item_knn", "ease", "popularity")
IN_SESSION_NAMES = ("counting", "latest", "recent")
"""The baselines for predicting a session's purchases from its own earlier events.

There, repeating the last items that the user touched is hard to beat.
"""
ACTION_WEIGHTS = {"favorite": 2.0, "cart": 3.0, "purchase": 2.0}
"""The weight that the baselines give a past event, by its action. Any other action weighs 1."""
MOST_PAIRS, MOST_PAIRS_OF_MANY_ITEMS, MANY_ITEMS = 10**9, 2 * 10**8, 50_000
"""Item-kNN and EASE fit a sample of users if all users' item pairs would exceed `MOST_PAIRS`.

From `MANY_ITEMS` items up the limit is lower, since more pairs are distinct and so take memory.
"""


class Baselines:
    """Ranks items by any baseline. The best sellers break ties and fill up a short list."""

    def __init__(
        self,
        dataset: Dataset,
        ease_items: int = EvaluationConfig.ease_items,
        counted: ItemCounts | None = None,
    ) -> None:
        """`counted` are the dataset's counts, if they have been made already."""
        self.counting = functools.cache(
            lambda: Counting(counted or count_items(dataset, Hyperparameters()))
        )
        self._dataset, timeline, items = dataset, dataset.timeline, len(dataset.item_ids)
        known, self._sales, parts = dataset.tokens.num_items, np.zeros(items), []
        for sessions in dataset.in_parts(dataset.sessions(Role.TRAIN)):
            step = timeline.known_steps(*dataset.span(sessions))[1]
            bought = step[timeline.action[step] == dataset.purchase]
            self._sales += np.bincount(timeline.item[bought], timeline.repeats[bought], items)
            user, item = dataset.user_item_pairs(sessions)
            parts.append(np.stack([user, item], dtype=np.int32)[:, item < known])
        self._by_sales = np.argsort(-self._sales[:known], kind="stable")
        shape = int(dataset.user[-1]) + 1, items
        of_users = sum(np.bincount(user, minlength=shape[0]) for user, _ in parts)
        of_items = sum(np.bincount(item, minlength=known) for _, item in parts)
        most_used = np.argsort(-of_items, kind="stable")
        most_pairs = MOST_PAIRS if known < MANY_ITEMS else MOST_PAIRS_OF_MANY_ITEMS
        draws = np.random.default_rng(dataset.config.seed).random(shape[0])
        is_fitted = draws * np.square(of_users).sum() < most_pairs
        self.fitted_share = float(is_fitted.mean())
        """The share of the training users that item-kNN and EASE are fitted to."""
        pairs = np.hstack([part[:, is_fitted[part[0]]] for part in parts])
        seen = sparse.csr_array((np.ones(pairs.shape[1]), tuple(pairs)), shape)
        self._item_knn, self._is_rare = ItemKnn(seen), np.arange(items) >= known
        self.ease_items = np.sort(most_used[:ease_items])
        """The items that EASE is limited to: those with the most users."""
        self._ease_weights = functools.cache(lambda l2: ease_weights(seen[:, self.ease_items], l2))

    @property
    def ease_share(self) -> float:
        """The share of the training purchases that are of items in `ease_items`."""
        return float(self._sales[self.ease_items].sum() / max(self._sales.sum(), 1))

    def rank(
        self,
        name: str,
        sessions: Rows,
        depth: int = DEPTH,
        *,
        half_life: float = 3,
        neighbours: int = MOST_NEIGHBOURS,
        l2: float = 300,
        drops_seen: bool = False,
        weights: NamedWeights | None = None,
    ) -> Ranked:
        """Returns the named baseline's top `depth` items for the history before each session.

        An event's weight halves for every `half_life` days of its age. Item-kNN keeps `neighbours`
        for each item, `l2` is EASE's penalty, and `drops_seen` excludes the history's items.
        `weights` are counting's, which otherwise ranks by its first guess.
        """
        ranked = np.full((len(sessions), min(depth, len(self._sales))), -1)
        start, end = self._dataset.history_span(sessions)
        widths = {
            "item_knn": np.minimum((end - start) * neighbours, len(self._sales)),
            "counting": end - start + 2 * max(depth, SHORTLIST_NEW),
            "ease": np.full(len(sessions), len(self.ease_items)),
        }
        for rows in in_parts(widths.get(name, end - start)):
            scores = own = self._recent(sessions[rows], half_life)
            if name == "latest":
                scores = self._latest(sessions[rows])
            elif name == "counting":
                fitted = as_weights(weights) if weights else first_guess()
                scores = self.counting().scores(self._dataset, sessions[rows], fitted, depth)
            elif name == "popularity":
                scores = sparse.csr_array(own.shape)
            elif name == "item_knn":  # A rare item is its own only neighbour.
                rare = own.multiply(self._is_rare)
                scores = (self._item_knn.scores(own, neighbours) + rare).tocsr()
            elif name == "ease":
                scores = self._ease(own, l2)
            banned = own if drops_seen else sparse.csr_array(own.shape)
            self._fill(ranked[rows[0] : rows[-1] + 1], scores, banned)
        return ranked

    def _recent(self, sessions: Rows, half_life: float) -> sparse.csr_array:
        """Scores the items in the history before each session by time-decayed event weights."""
        timeline, (start, end) = self._dataset.timeline, self._dataset.history_span(sessions)
        row, step = spread(start, end)
        age = timeline.day[end[row] - 1] - timeline.day[step]
        weights = np.array([ACTION_WEIGHTS.get(name, 1.0) for name in self._dataset.actions])
        weight = timeline.repeats[step] * weights[timeline.action[step]]
        scores = weight * 0.5 ** np.minimum(age / half_life, 1000)
        shape = (len(sessions), len(self._sales))
        return sparse.csr_array((scores, (row, timeline.item[step])), shape)

    def _latest(self, sessions: Rows) -> sparse.csr_array:
        """Scores the items in the history before each session by recency: the latest is highest."""
        row, step = (x[::-1] for x in spread(*self._dataset.history_span(sessions)))
        item, items = self._dataset.timeline.item[step], len(self._sales)
        _, last = np.unique(row * items + item, return_index=True)
        return sparse.csr_array((step[last] + 1.0, (row[last], item[last])), (len(sessions), items))

    def _ease(self, own: sparse.csr_array, l2: float) -> sparse.csr_array:
        """Scores items by EASE from `own`, each user's item weights, capped at 1 as in fitting."""
        inputs = own[:, self.ease_items].minimum(1).astype(np.float32)
        inputs.data[inputs.data < 1e-6] = 0  # They change nothing, and denormal floats are slow.
        inputs.eliminate_zeros()
        scores = sparse.csr_array(np.maximum(inputs @ self._ease_weights(l2), 0))
        return sparse.csr_array(
            (scores.data, self.ease_items[scores.indices], scores.indptr), own.shape
        )

    def _fill(self, ranked: Ranked, scores: sparse.csr_array, banned: sparse.csr_array) -> None:
        """Fills `ranked` with each user's top-scored items, then best sellers, except `banned`."""
        depth, is_out = ranked.shape[1], np.zeros(len(self._sales), bool)
        for row, listed in enumerate(ranked):
            span = slice(scores.indptr[row], scores.indptr[row + 1])
            left_out = banned.indices[banned.indptr[row] : banned.indptr[row + 1]]
            is_out[left_out] = True
            allowed = ~is_out[scores.indices[span]]
            best = self._best(scores.indices[span][allowed], scores.data[span][allowed], depth)
            is_out[best] = True
            others = self._by_sales[: depth + len(left_out)]
            items = np.concatenate([best, others[~is_out[others]]])[:depth]
            listed[: len(items)] = items
            is_out[left_out] = is_out[best] = False

    def _best(self, items: Rows, scores: Float[np.ndarray, "items"], depth: int) -> Rows:
        if len(items) > depth:
            contends = scores >= np.partition(scores, -depth)[-depth]
            items, scores = items[contends], scores[contends]
        return items[np.lexsort((items, -self._sales[items], -scores))][:depth]
