"""Item-kNN and EASE, each fitted to a binary user-by-item matrix of interactions."""

import functools

import numpy as np
from jaxtyping import Float
from scipy import sparse
from scipy.linalg import lapack

from recpilot_jax.data.timeline import Rows

MOST_NEIGHBOURS = 200
MOST_SCORES = 2**24
"""The most (user, item) scores that a baseline holds in memory at once, zeros included."""


def in_parts(scores_per_row: Rows) -> list[Rows]:
    """Splits a score matrix's row indices into consecutive chunks of about `MOST_SCORES` scores."""
    part = scores_per_row.cumsum() // MOST_SCORES
    return np.split(np.arange(len(scores_per_row)), np.flatnonzero(np.diff(part)) + 1)


class ItemKnn:
    """Item-kNN, which scores an item by its summed cosines with the items of a history."""

    def __init__(self, seen: sparse.csr_array) -> None:
        """Fits item-kNN to `seen`, a binary user-by-item matrix of interactions."""
        self._columns = seen.multiply(np.maximum(seen.sum(0), 1) ** -0.5).tocsr()
        self.nearest = functools.cache(self._nearest)

    def scores(self, histories: sparse.csr_array, neighbours: int | None) -> sparse.csr_array:
        """Scores items from users' weighted histories, by each item's top `neighbours`, or all."""
        if neighbours is None:  # In this order, the item-by-item matrix is never formed.
            return histories @ self._columns.T @ self._columns
        return histories @ self.nearest(neighbours)

    def _nearest(self, neighbours: int) -> sparse.csr_array:
        """Returns a sparse matrix of each item's cosines with itself and its nearest items."""
        if neighbours < MOST_NEIGHBOURS:  # Cosines are slow to compute, so prune the cached ones.
            most = self.nearest(MOST_NEIGHBOURS)
            parts = (most[some] for some in in_parts(np.diff(most.indptr)))
        else:
            columns, rows = self._columns, self._columns.T.tocsr()
            pairs = (rows != 0) @ np.diff(columns.indptr).astype(np.int64)
            parts = (rows[some] @ columns for some in in_parts(np.minimum(pairs, rows.shape[0])))
        # The parts are float32 to save memory, since they and their stack exist at once.
        whole = sparse.vstack([_pruned(part, neighbours) for part in parts], "csr")
        whole.data = whole.data.astype(float)
        return whole


def _pruned(table: sparse.csr_array, count: int) -> sparse.csr_array:
    """Keeps each row's `count` largest entries and their ties, and returns them in float32."""
    for row in np.flatnonzero(np.diff(table.indptr) > count):
        values = table.data[slice(*table.indptr[row : row + 2])]
        values[values < np.partition(values, -count)[-count]] = 0
    table.eliminate_zeros()
    return table.astype(np.float32)


def ease_weights(seen: sparse.csr_array, l2: float) -> Float[np.ndarray, "items items"]:
    """Returns EASE's weights (Steck, 2019): a ridge regression of each item on all the others.

    With P the inverse of the regularised Gram matrix, the weight of i for j is -P[i, j] / P[j, j].
    """
    seen = seen.astype(np.float32)
    rows, items = seen.T.tocsr(), seen.shape[1]
    gram = np.empty((items, items), np.float32)
    for some in in_parts(np.full(items, items)):
        gram[some] = (rows[some] @ seen).toarray()
    gram[np.diag_indices(items)] += l2
    # LAPACK works in place on the transpose, and fills one triangle of the inverse.
    factor, _ = lapack.spotrf(gram.T, overwrite_a=True)
    inverse = lapack.spotri(factor, overwrite_c=True)[0].T
    diagonal = inverse.diagonal().copy()
    inverse += inverse.T
    inverse /= -diagonal
    np.fill_diagonal(inverse, 0)
    return inverse
