"""Fits the weights of the count features, by a softmax regression over each user's shortlist."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy import linalg, optimize, special

from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.evaluation.metrics import DEPTH
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.policy.count_features import FEATURES, WEIGHTS
from recpilot_jax.policy.ndcg import discounts

Weights = Float[np.ndarray, "2 W"]
"""The weights of the features `WEIGHTS`, for the next session and within a session."""
NamedWeights = dict[str, list[float]]
"""The same weights by their names, as a run's JSON files hold them."""
FEWEST_USERS, FITTED_USERS = 30, 5000
"""Weights are fitted on at least 30 users, or else left as they are, and on at most 5,000."""


def by_name(weights: Weights) -> NamedWeights:
    return dict(zip(WEIGHTS, weights.T.astype(float).round(5).tolist(), strict=True))


def as_weights(named: Mapping[str, list[float]]) -> Weights:
    return np.array([named.get(name, (0, 0)) for name in WEIGHTS], np.float32).T


class Shortlists(NamedTuple):
    """Users' best new items and best own items, as tokens, with their features. -1 pads a list."""

    new_ids: Int[np.ndarray, "users M"]
    new_features: Float[np.ndarray, "users M F"]
    own_ids: Int[np.ndarray, "users L"]
    own_features: Float[np.ndarray, "users L G"]
    in_session: Bool[np.ndarray, "users"]

    @property
    def ids(self) -> Int[np.ndarray, "users C"]:
        return np.hstack([self.new_ids, self.own_ids])

    def logits(self, weights: Float[np.ndarray, "W"]) -> Float[np.ndarray, "users C"]:
        of_new, of_own = np.split(weights.astype(np.float32), [len(FEATURES)])
        logits = np.hstack([self.new_features @ of_new, self.own_features @ of_own])
        return np.where(self.ids >= 0, logits, -1e9)

    def only(self, users: Bool[np.ndarray, "users"]) -> "Shortlists":
        return Shortlists._make(column[users] for column in self)


def fitted(
    shortlists: Callable[[Dataset, Rows], Shortlists],
    held_out: Iterable[HeldOut],
    start: Weights,
    spread: Float[np.ndarray, "W P"],
) -> Weights:
    """Returns the likeliest weights under the prior `start + spread @ N(0, I)`.

    Each row of the weights is fitted on the first `held_out` set with enough users of its kind.
    A row that has none moves as the other does.
    """
    moves = dict[int, np.ndarray]()
    for truth in itertools.takewhile(lambda _: len(moves) < len(start), held_out):
        targets = _targets(lists := shortlists(truth.dataset, truth.sessions), truth)
        for row in {0, 1} - moves.keys():
            users = (lists.in_session == row) & targets.any(1)
            if users.sum() >= FEWEST_USERS:
                moves[row] = _newton(lists.only(users), targets[users], start[row], spread)
    no_move = np.zeros(len(WEIGHTS))
    return (start + [moves.get(row, moves.get(1 - row, no_move)) for row in (0, 1)]).astype("f4")


def _targets(lists: Shortlists, truth: HeldOut) -> Float[np.ndarray, "users C"]:
    """Marks the shortlisted items that were bought, each with the weight that it has in NDCG."""
    tokens, ids = truth.items + truth.dataset.tokens.first_item, lists.ids
    purchase, place = (ids[truth.rows] == tokens[:, None]).nonzero()
    ideal = discounts(DEPTH).cumsum()[np.minimum(np.bincount(truth.rows), DEPTH) - 1]
    targets = np.zeros(ids.shape, np.float32)
    targets[truth.rows[purchase], place] = 1 / ideal[truth.rows[purchase]]
    return targets


def _newton(
    lists: Shortlists,
    targets: Float[np.ndarray, "users C"],
    start: Float[np.ndarray, "W"],
    spread: Float[np.ndarray, "W P"],
) -> Float[np.ndarray, "W"]:
    """Returns the move from the weights `start` to the likeliest, by Newton's method."""
    blocks, totals = (lists.new_features, lists.own_features), targets.sum(1, keepdims=True)

    def by_block(values: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        return zip(np.split(values, [lists.new_ids.shape[1]], 1), blocks, strict=True)

    def feature_sums(shares: Float[np.ndarray, "users C"]) -> Float[np.ndarray, "users W"]:
        return np.hstack([(own[:, None] @ features)[:, 0] for own, features in by_block(shares)])

    def log_chances(point: np.ndarray) -> Float[np.ndarray, "users C"]:
        return special.log_softmax(lists.logits(start + spread @ point), 1)

    def chances_of(logs: np.ndarray) -> np.ndarray:
        return np.exp(np.maximum(logs, -40))  # Denormal floats are slow.

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_chances(point)
        slope = feature_sums(totals * chances_of(logs) - targets).sum(0, float)
        return point @ point / 2 - (targets * logs).sum(dtype=float), point + slope @ spread

    def curvature(point: np.ndarray) -> np.ndarray:
        chances = chances_of(log_chances(point))
        means = feature_sums(chances) * np.sqrt(totals)
        scaled = (
            (features * own[..., None]).reshape(own.size, -1)
            for own, features in by_block(np.sqrt(totals * chances))
        )
        covariance = linalg.block_diag(*(x.T @ x for x in scaled)) - means.T @ means
        return np.eye(len(point)) + spread.T @ covariance @ spread

    options = {"initial_trust_radius": 4.0, "gtol": 0.1, "maxiter": 25}
    found = optimize.minimize(
        loss, np.zeros(spread.shape[1]), (), "trust-exact", True, curvature, options=options
    )
    return spread @ found.x
