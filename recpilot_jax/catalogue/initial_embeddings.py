"""Initial item embeddings, from co-occurrence in the training events, smoothed by item text.

Embeddings that were counted from a target leak it, and the model then learns to trust them too
much. So users are split into folds, and each fold trains on embeddings from the other folds.
"""

import functools
import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np
from jaxtyping import Bool, Float
from scipy import linalg, sparse

from recpilot_jax.catalogue.cooccurrence import cooccurrence, sampled_users
from recpilot_jax.catalogue.text import PieceRegression
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows, run_starts
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.item_rows import LOG_TOTAL, STATISTICS, ItemRows

_Totals = Float[np.ndarray, "4 items"]
"""Four counts per item: users in the co-occurrence sample, all users, buyers, and purchases."""


class _Cosines:
    """The items' shrunk cosine similarities, as a linear operator over co-occurrence counts."""

    def __init__(self, cooccurrences: list[sparse.csr_array], items: int) -> None:
        self._cooccurrences = cooccurrences
        totals = sum((part.sum(0) for part in cooccurrences), np.zeros(items))
        # Adding the mean shrinks the similarity of rare items that co-occur by chance.
        self._scale = ((totals + totals.mean() + 1e-3) ** -0.5).astype(np.float32)[:, None]

    def __matmul__(self, rows: ItemRows) -> ItemRows:
        scaled = self._scale * rows
        with ThreadPoolExecutor() as pool:  # SciPy's sparse products use one core each.
            parts = pool.map(lambda part: part @ scaled, self._cooccurrences)
            return self._scale * functools.reduce(operator.iadd, parts, np.zeros_like(rows))


class FoldCounts:
    """Each user fold's co-occurrence counts, and the eigenbasis that turns them into embeddings."""

    def __init__(self, dataset: Dataset, folds: int, width: int, hyper: Hyperparameters) -> None:
        items, random = dataset.tokens.num_items, np.random.default_rng(dataset.config.seed)
        by_fold = dataset.by_fold(dataset.sessions(Role.TRAIN), folds)
        sampled = sampled_users(dataset, random)
        self._cooccurrences = [
            cooccurrence(dataset, x[sampled[dataset.user[x]]], hyper.cooccurrence_reach)
            for x in by_fold
        ]
        self._totals = np.array([_totals(dataset, some, sampled) for some in by_fold])
        cosines, self._prior = _Cosines(self._cooccurrences, items), hyper.pseudo_count
        self._basis = _basis(cosines, items, width - STATISTICS, hyper.weakest_axis, random)

    def embeddings(self, text: PieceRegression | None, left_out: int | None = None) -> ItemRows:
        """Returns item embeddings from the co-occurrences of all user folds except `left_out`."""
        kept = [fold for fold in range(len(self._cooccurrences)) if fold != left_out]
        cosines = _Cosines([self._cooccurrences[fold] for fold in kept], len(self._basis))
        return _embeddings(cosines @ self._basis, self._totals[kept].sum(0), text, self._prior)


def _totals(dataset: Dataset, sessions: Rows, sampled: Bool[np.ndarray, "users"]) -> _Totals:
    timeline, items = dataset.timeline, dataset.tokens.num_items
    row, step = timeline.known_steps(*dataset.span(sessions))
    pairs = dataset.user[sessions[row]].astype(np.int64) * items + timeline.item[step]
    bought = np.sort(pairs[timeline.action[step] == dataset.purchase])
    pairs.sort()
    met = pairs[run_starts(pairs)]
    counted = met[sampled[met // items]], met, bought[run_starts(bought)], bought
    return np.array([np.bincount(x % items, None, items) for x in counted])


def _basis(
    cosines: _Cosines, items: int, width: int, floor: float, random: np.random.Generator
) -> ItemRows:
    """Finds the item similarities' top eigenvectors, less the first, which is only popularity."""
    span = random.standard_normal((items, width + 17), np.float32)
    for _ in range(4):  # LU keeps the columns apart as QR would, in a fraction of the time.
        span = linalg.lu(cosines @ span, permute_l=True, overwrite_a=True)[0]
    span = np.ascontiguousarray(linalg.qr(cosines @ span, mode="economic")[0])
    values, vectors = np.linalg.eigh(span.T @ (cosines @ span))
    # A small catalogue has eigenvalues near zero, and dividing by those would amplify noise.
    strength = np.maximum(np.abs(values), floor * values[-2:][0])
    basis = (span @ vectors / np.sqrt(strength + 1e-6))[:, -2 : -2 - width : -1]
    return np.pad(basis, ((0, 0), (0, width - basis.shape[1])))


def _embeddings(
    direction: ItemRows, totals: _Totals, text: PieceRegression | None, prior: float
) -> ItemRows:
    sampled, users, buyers, sales = totals
    direction = direction / np.maximum(np.linalg.norm(direction, axis=1, keepdims=True), 1e-6)
    trust = (sampled / (sampled + prior)).astype(np.float32)[:, None]
    assumed = text.bags @ text.fit(direction) if text else 0
    width = direction.shape[1] + STATISTICS
    direction = (trust * direction + (1 - trust) * assumed) * width**0.5
    return np.hstack([direction, row_statistics(users, buyers, sales, prior)], dtype=np.float32)


def row_statistics(
    users: Float[np.ndarray, "items"],
    buyers: Float[np.ndarray, "items"],
    orders: Float[np.ndarray, "items"],
    prior: float,
) -> Float[np.ndarray, "items 3"]:
    """Returns the last columns of the vocabulary's embeddings, which training leaves fixed."""
    popularity = np.log((users + 1) / (users + 1).sum()) + LOG_TOTAL
    rates = 2 * _log_lift(orders, buyers, prior), 2 * _log_lift(buyers, users, prior)
    return np.stack([*rates, popularity], 1)


def _log_lift(
    successes: Float[np.ndarray, "items"], trials: Float[np.ndarray, "items"], prior: float
) -> Float[np.ndarray, "items"]:
    """Returns log(each item's smoothed successes per trial / the whole catalogue's rate)."""
    usual = (successes.sum() + 1) / (trials.sum() + 1)
    return np.log((successes / usual + prior) / (trials + prior))
