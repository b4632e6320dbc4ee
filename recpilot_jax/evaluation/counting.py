"""The `counting` baseline: a softmax regression over the count features of a user's candidates."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.item_counts import ItemCounts
from recpilot_jax.data.history_formats import ClickstreamFormat
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.evaluation.count_fitting import Shortlists, Weights, fitted
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.count_features import (
    OWN_FEATURES,
    PAIR_FEATURES,
    VECTOR_FEATURES,
    WEIGHTS,
    find_candidates,
)
from recpilot_jax.policy.count_tables import Counts
from recpilot_jax.policy.counted_logits import SHORTLIST_NEW, SHORTLIST_OWN, best_of
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.tokens import Tokens

BASELINE_FEATURES = "popularity", "sales", "events", *PAIR_FEATURES, *VECTOR_FEATURES, *OWN_FEATURES
"""The baseline's features, each with one weight for new items and a user's own."""
FIRST_GUESS = {
    0.15: OWN_FEATURES,
    0.2: ("popularity", "sales"),
    0.5: ("near_last", "near_fast", "near_slow"),
    1.0: ("own/bias", *VECTOR_FEATURES),
}
"""The weights that a fit starts from and shrinks towards, with their features. The rest are 0."""
LENGTHS = 32, 128, 512
"""Histories are padded to the least of these lengths that holds them all, or cut to the last."""
USERS_AT_ONCE, ROUNDS = 64, 2
SPREAD, BIAS_SPREAD = 0.5, 3.0
"""The prior standard deviations of a feature's weight, and of the bias of the user's own items."""


def direction(*names: str) -> Float[np.ndarray, "W"]:
    """Marks the weights with these names, in which `new/` or `own/` may be left out."""
    return np.array([x in names or x.partition("/")[2] in names for x in WEIGHTS], np.float32)


def first_guess() -> Weights:
    guess = sum(weight * direction(*names) for weight, names in FIRST_GUESS.items())
    return np.array([guess, guess])


def tied_spread(features: Sequence[str]) -> Float[np.ndarray, "W P"]:
    """Returns a prior under which each of the `features` weighs the same for new and own items."""
    columns = BIAS_SPREAD * direction("own/bias"), *(SPREAD * direction(x) for x in features)
    return np.stack(columns, 1)


class Counting:
    """Scores users' candidates by weighted count features, with no network. It runs on the CPU."""

    def __init__(self, counted: ItemCounts) -> None:
        self._device = jax.local_devices(backend="cpu")[0]
        self._counts, self._hyper = jax.device_put(counted.counts, self._device), counted.hyper

    def fit(self, users: Sequence[HeldOut], spread: Float[np.ndarray, "W P"]) -> Weights:
        """Fits the weights to held-out users. A round shortlists by the last one's weights."""
        weights = start = first_guess()
        for _ in range(ROUNDS):
            shortlists = functools.partial(self.shortlists, weights=weights)
            weights = fitted(shortlists, users, start, spread)
        return weights

    def scores(
        self, dataset: Dataset, sessions: Rows, weights: Weights, depth: int
    ) -> sparse.csr_array:
        """Returns the logits of the `depth` best new items and own items before each session."""
        parts = []
        for some in np.array_split(sessions, 1 + len(sessions) // 2048):
            lists = self.shortlists(dataset, some, weights, depth)
            logits = np.where(lists.in_session[:, None], *map(lists.logits, weights[::-1]))
            row, place = (lists.ids >= 0).nonzero()
            places = row, lists.ids[row, place] - dataset.tokens.first_item
            shape = len(some), len(dataset.item_ids)
            parts.append(sparse.csr_array((logits[row, place], places), shape))
        return sparse.vstack(parts, "csr")

    def shortlists(
        self, dataset: Dataset, sessions: Rows, weights: Weights, depth: int = 0
    ) -> Shortlists:
        """Returns the best candidates before each session, at least `depth` new and own ones."""
        dataset = dataset.in_order()
        start, end = dataset.history_span(sessions)
        length = next((x for x in LENGTHS if x > (end - start).max()), LENGTHS[-1])
        sizes = max(depth, SHORTLIST_NEW), max(depth, SHORTLIST_OWN)
        program = _program(dataset.tokens, self._hyper, *sizes)
        counts = self._counts._replace(weights=jax.device_put(weights, self._device))
        padded = np.pad(sessions, (0, -len(sessions) % USERS_AT_ONCE), "edge")
        parts = [
            program(counts, ClickstreamFormat().before(dataset, some, length))
            for some in padded.reshape(-1, USERS_AT_ONCE)
        ]
        return Shortlists._make(
            np.concatenate(x)[: len(sessions)] for x in zip(*parts, strict=True)
        )


@functools.lru_cache(8)
def _program(
    tokens: Tokens, hyper: Hyperparameters, new: int, own: int
) -> Callable[..., tuple[jax.Array, ...]]:
    def shortlists(counts: Counts, history: OrderedHistory) -> tuple[jax.Array, ...]:
        found = find_candidates(counts, history, tokens, Shards(), hyper)
        of_new, of_own = found.logits(jnp.asarray(counts.weights)[history.in_session])
        best = *best_of(found.new, of_new, new), *best_of(found.own, of_own, own)
        return *best, jnp.asarray(history.in_session) > 0

    return quick_jit(shortlists, "cpu")
