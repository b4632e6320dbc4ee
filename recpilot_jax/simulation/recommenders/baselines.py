"""The simulation's baseline recommenders, which are built from counts and need no training."""

import numpy as np
from jaxtyping import Float

from recpilot_jax.evaluation.item_models import ItemKnn
from recpilot_jax.simulation.recommenders.base import Scoring
from recpilot_jax.simulation.world import Interactions, World


def random(world: World, history: Interactions) -> Scoring:
    """Ranks the log's items at random."""
    rng, items = np.random.default_rng(world.seed), len(world.item_ids)
    floor = np.where(np.arange(items) < world.logged_items, 0, -np.inf)
    return Scoring(lambda users: rng.random((len(users), items), np.float32) + floor)


def popular(world: World, history: Interactions) -> Scoring:
    """Ranks items by their number of interactions."""
    counts = _popularity(world, history)
    return Scoring(lambda users: np.tile(counts, (len(users), 1)))


def item_knn(world: World, history: Interactions) -> Scoring:
    """Ranks items by item-kNN, with all neighbours and no decay by age."""
    model = ItemKnn(seen := world.matrix(history))
    return Scoring(lambda users: model.scores(seen[users], None).toarray())


def nothing(world: World, history: Interactions) -> Scoring:
    """Recommends no items: a control in which simulated shoppers buy only what they came for."""
    return Scoring(lambda users: np.full((len(users), len(world.item_ids)), -np.inf, np.float32))


def buy_again(world: World, history: Interactions) -> Scoring:
    """Ranks each user's past items first, by frequency and recency, and then popular items."""
    counts = _popularity(world, history)
    age = (history.time.max() - history.time) / max(np.ptp(history.time), 1)
    own = world.matrix(history, np.exp2(-3 * age) * (counts.max() + 1) * 8)
    return Scoring(lambda users: counts + own[users].toarray())


def _popularity(world: World, history: Interactions) -> Float[np.ndarray, "items"]:
    counts = world.counts(history)
    return counts - np.arange(len(counts)) / len(counts)  # So that none tie.
