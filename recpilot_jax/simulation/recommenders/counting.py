"""Baseline recommenders that need no training: random, popularity and item-kNN."""

import numpy as np
from jaxtyping import Float

from recpilot_jax.evaluation import item_models
from recpilot_jax.simulation.recommenders.base import Scoring
from recpilot_jax.simulation.world import Numbers, Pairs, World


class Random(Scoring):
    """Ranks the log's items at random."""

    def __init__(self, world: World, history: Pairs) -> None:
        self._world, self._chance = world, np.random.default_rng(world.seed)

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        scores = self._chance.random((len(users), len(self._world.item_ids)), np.float32)
        scores[:, self._world.logged_items :] = -np.inf
        return scores


class Popular(Scoring):
    """Ranks items by their number of users."""

    def __init__(self, world: World, history: Pairs) -> None:
        counts = world.counts(history)
        self._scores = counts - np.arange(len(counts)) / len(counts)  # So that none tie.

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        return np.tile(self._scores, (len(users), 1))


class Nothing(Scoring):
    """Shows no item, which leaves a shop's shoppers to what they came for."""

    def __init__(self, world: World, history: Pairs) -> None:
        self._items = len(world.item_ids)

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        return np.full((len(users), self._items), -np.inf, np.float32)


class BuyAgain(Popular):
    """Ranks a user's own items by the days on which they met them, and then the best sellers."""

    def __init__(self, world: World, history: Pairs) -> None:
        super().__init__(world, history)
        age = (history.time.max() - history.time) / max(np.ptp(history.time), 1)
        self._own = world.matrix(history, np.exp2(-3 * age) * (self._scores.max() + 1) * 8)

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        return super().scores(users) + self._own[users].toarray()


class ItemKnn(Scoring):
    """Ranks by cosine item-kNN, as the baseline of `train` does, but with no decay by age."""

    def __init__(self, world: World, history: Pairs) -> None:
        self._met = world.matrix(history)
        self._model = item_models.ItemKnn(self._met)

    def scores(self, users: Numbers) -> Float[np.ndarray, "users items"]:
        return self._model.scores(self._met[users], None).toarray()
