"""Counts items that are bought together: in one session, or by one user in nearby sessions."""

import numpy as np
from scipy import sparse

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows

KEPT = 100
"""The number of co-purchased items that are kept for each item."""
LARGEST_BASKET = 200
"""A session that buys more items is a reseller's or a robot's, and is not counted."""
REACH, HALF = 4, 10
"""Items bought within `REACH` purchases but in different sessions, n times, add n / (n + HALF)."""
_ROWS_AT_ONCE = 2048


def bought_together(dataset: Dataset) -> sparse.csr_array:
    """Returns [item, other item] counts of the training sessions that bought both.

    Each item keeps its top `KEPT` others, with ties broken by sales. A user's purchases in nearby
    sessions add a fraction below 1, which breaks ties and covers items always bought alone.
    """
    timeline, items = dataset.timeline, len(dataset.item_ids)
    (step,) = (timeline.action == dataset.purchase).nonzero()
    step = step[dataset.role[timeline.session[step]] == Role.TRAIN]
    places, shape = (timeline.session[step], timeline.item[step]), (len(dataset.role), items)
    baskets = sparse.csr_array((np.ones(len(step), bool), places), shape).astype(np.int32)
    sales, sizes = baskets.sum(0), np.diff(baskets.indptr)
    baskets = baskets[np.flatnonzero((sizes > 1) & (sizes <= LARGEST_BASKET))]
    by_item, nearby, parts = baskets.T.tocsr(), _nearby(dataset, step), []
    for first in range(0, items, _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        pairs = (by_item[rows] @ baskets + nearby[rows]).tocoo()
        counts = pairs.data * (pairs.col != first + pairs.row)
        order = np.lexsort((pairs.col, -sales[pairs.col], -counts, pairs.row))
        rank = np.arange(len(order)) - np.searchsorted(pairs.row[order], pairs.row[order])
        kept = order[(rank < KEPT) & (counts[order] > 0)]
        parts.append(
            sparse.csr_array((counts[kept], (pairs.row[kept], pairs.col[kept])), pairs.shape)
        )
    return sparse.vstack(parts, "csr")


def _nearby(dataset: Dataset, purchases: Rows) -> sparse.csr_array:
    """Returns a score below 1 for each pair of items that users bought in nearby sessions."""
    item, session = dataset.timeline.item[purchases], dataset.timeline.session[purchases]
    user, shape = dataset.user[session], (len(dataset.item_ids),) * 2
    counts = sparse.csr_array(shape)
    for gap in range(1, REACH + 1):
        counted = (user[gap:] == user[:-gap]) & (session[gap:] != session[:-gap])
        places = item[gap:][counted], item[:-gap][counted]
        counts += sparse.csr_array((np.ones(counted.sum()), places), shape)
    counts = (counts + counts.T).tocsr()
    counts.data /= counts.data + HALF
    return counts
