"""The weights with which a list's logits add up the network's and the counts' features.

Counting is fitted alone before training, and lists are then half its logit and half the network's.
After the supervised stage, validation moves the weights from there as far as its users justify.
"""

from collections.abc import Iterator

import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.item_counts import ItemCounts, count_items
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.count_fitting import FITTED_USERS, Weights
from recpilot_jax.evaluation.counting import BASELINE_FEATURES, Counting, direction, tied_spread
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.policy.count_features import CATEGORY_FEATURES, WEIGHTS
from recpilot_jax.policy.hyperparameters import Hyperparameters

FEWEST_USERS, ENOUGH_USERS = 100, 2000
"""No weights are fitted on under 100 users, and the first ones only on a validation set of 2,000.

A smaller validation set gives way to the latest training sessions, which are usually more.
"""
LEAST_NETWORK_SHARE = 0.05
"""The network's least weight for new items, which orders those that have no counts."""


class CountCache:
    """Keeps a run's counts from its set-up to its test."""

    def __init__(self) -> None:
        self._counted: ItemCounts | None = None

    def of(self, dataset: Dataset, hyper: Hyperparameters) -> ItemCounts:
        self._counted = self._counted or count_items(dataset, hyper)
        return self._counted


def fitting_sets(dataset: Dataset) -> Iterator[HeldOut]:
    """Yields the validation users before their session, and then partway through it."""
    whole = HeldOut(dataset, Role.VALIDATION, FITTED_USERS)
    if len(whole.sessions) >= FEWEST_USERS:
        yield whole
        live = HeldOut(dataset.in_progress(), Role.VALIDATION, FITTED_USERS).under_way()
        yield from [live] * (len(live.sessions) >= FEWEST_USERS)


def first_weights(dataset: Dataset, counted: ItemCounts) -> Weights:
    """Returns the weights that rank while the network trains. No count holds a fitted purchase."""
    hyper = counted.hyper
    if len(dataset.sessions(Role.VALIDATION)) < ENOUGH_USERS:
        counted = count_items(dataset := dataset.with_latest_held_out(), hyper)
    each = np.diag(hyper.counting_spread * (1 - direction("network")))
    spread = np.hstack([tied_spread((*BASELINE_FEATURES, *CATEGORY_FEATURES)), each])
    counting = Counting(counted).fit(list(fitting_sets(dataset)), spread)
    blend = (1 - hyper.network_share) * counting + hyper.network_share * direction("network")
    return blend + hyper.added_item_bonus * direction("new/is_added")


def blended_spread(first: Weights, hyper: Hyperparameters) -> Float[np.ndarray, "W P"]:
    """Returns the prior about the `first` weights. It is wide for whole terms, such as counting."""
    counting = first * (1 - direction("network", "is_added"))
    wide = (
        *counting,
        *(0.3 * direction(name) for name in ("network", "own/network", "popularity")),
        *(direction(name) for name in ("bias", "own/bias")),
    )
    return np.hstack([np.stack(wide, 1), hyper.blended_spread * np.eye(len(WEIGHTS))])


def with_network_kept(weights: Weights) -> Weights:
    return np.where(direction("new/network"), np.maximum(weights, LEAST_NETWORK_SHARE), weights)
