"""The item table's initial embeddings, counted from training events and smoothed by text.

A target must not be predicted from rows that counted it, or the policy learns to trust them far
too much. So the users are dealt into folds, and a fold is trained on rows counted without it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.cooccurrence import cooccurrence
from recpilot_jax.catalogue.text import PieceRegression
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.policy.item_rows import LOG_TOTAL, STATISTICS, ItemRows

MOST_STEPS = 4_000_000
"""In a log with more steps than this, co-occurrence is counted over a sample of the users."""
WEAKEST_AXIS = 0.1
"""An eigenvalue counts as at least this share of the largest kept. A small catalogue has some near
zero, and dividing by those would drown a fold's directions in noise.
"""
PSEUDO_COUNT = 5
"""The strength of the smoothing: counts from this many users weigh as much as the prior."""


class _Counts(NamedTuple):
    together: sparse.csr_array
    users: Float[np.ndarray, "items"]
    buyers: Float[np.ndarray, "items"]
    sales: Float[np.ndarray, "items"]


def initial_embeddings(
    dataset: Dataset, folds: int, width: int, text: PieceRegression | None
) -> tuple[ItemRows, Iterator[ItemRows]]:
    """Returns the embeddings from all training users, and for each fold those from the others."""
    sessions, random = dataset.sessions(Role.TRAIN), np.random.default_rng(dataset.config.seed)
    share = MOST_STEPS / len(dataset.timeline.known)
    sampled = random.random(dataset.user[-1] + 1) < share
    parts = [_count(dataset, some, sampled) for some in dataset.by_fold(sessions, folds)]
    whole = _Counts(*(sum(field[1:], field[0]) for field in zip(*parts, strict=True)))
    basis = _basis(_cosines(whole.together), width - STATISTICS, random)
    others = (_Counts(*(a - b for a, b in zip(whole, part, strict=True))) for part in parts)
    return _rows(whole, basis, text), (_rows(counts, basis, text) for counts in others)


def _count(dataset: Dataset, sessions: Rows, sampled: np.ndarray) -> _Counts:
    timeline, items = dataset.timeline, dataset.tokens.num_items
    row, step = timeline.known_steps(*dataset.span(sessions))
    pairs = dataset.user[sessions[row]].astype(np.int64) * items + timeline.item[step]
    bought = pairs[timeline.action[step] == dataset.purchase]
    totals = (
        np.bincount(x % items, None, items) for x in (*map(np.unique, (pairs, bought)), bought)
    )
    return _Counts(cooccurrence(dataset, sessions[sampled[dataset.user[sessions]]]), *totals)


def _cosines(together: sparse.csr_array) -> sparse.csr_array:
    totals = together.sum(0)
    # Adding the mean damps pairs that met by chance.
    scale = sparse.diags_array((totals + totals.mean() + 1e-3) ** -0.5)
    return (scale @ together @ scale).astype(np.float32)


def _basis(cosines: sparse.csr_array, width: int, random: np.random.Generator) -> ItemRows:
    """Finds the leading eigenvectors by subspace iteration, less the first, which is popularity."""
    span = random.standard_normal((cosines.shape[0], width + 17), np.float32)
    for _ in range(5):
        span = np.linalg.qr(cosines @ span)[0]
    values, vectors = np.linalg.eigh(span.T @ (cosines @ span))
    strength = np.maximum(np.abs(values), WEAKEST_AXIS * values[-2:][0])
    basis = (span @ vectors / np.sqrt(strength + 1e-6))[:, -2 : -2 - width : -1]
    return np.pad(basis, ((0, 0), (0, width - basis.shape[1])))


def _rows(counts: _Counts, basis: ItemRows, text: PieceRegression | None) -> ItemRows:
    together, users, buyers, sales = counts
    direction = _cosines(together) @ basis
    direction /= np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-6)
    assumed = text.bags @ text.fit(direction) if text else 0
    trust = (users / (users + PSEUDO_COUNT))[:, None]
    direction = (trust * direction + (1 - trust) * assumed) * np.sqrt(basis.shape[1] + STATISTICS)
    popularity = np.log((users + 1) / (users + 1).sum()) + LOG_TOTAL
    rates = 2 * _log_lift(sales, buyers), 2 * _log_lift(buyers, users)
    return np.column_stack([direction, *rates, popularity]).astype(np.float32)


def _log_lift(
    successes: Float[np.ndarray, "items"], trials: Float[np.ndarray, "items"]
) -> Float[np.ndarray, "items"]:
    """Returns the log of each item's smoothed rate over the whole catalogue's rate."""
    usual = (successes.sum() + 1) / (trials.sum() + 1)
    return np.log((successes / usual + PSEUDO_COUNT) / (trials + PSEUDO_COUNT))
