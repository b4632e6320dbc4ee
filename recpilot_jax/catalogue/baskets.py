"""Finds complements: items that are bought together more often than their sales explain."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Column, Rows

KEPT = 100
"""The number of complements that are kept for each item."""
LARGEST_BASKET = 200
"""A session that buys more items is a reseller's or a robot's, and is not counted."""
REACH, HALF = 4, 10
"""Items bought within `REACH` purchases but in different sessions, n times, add n / (n + HALF)."""
LEAST_LIFT, PSEUDO_COUNT = 1.5, 5.0
"""The constants of `complement_scores`, which were chosen on Complete Journey's validation."""
_ROWS_AT_ONCE = 2048


class Baskets(NamedTuple):
    """Counts of joint purchases, for each item's best `KEPT` complements. They add up over logs."""

    sessions: sparse.csr_array
    """[item, other item] numbers of the sessions that bought both."""
    evidence: sparse.csr_array
    """The same, with a user's n joint purchases counting as about sqrt(n), so habits count little.

    Purchases in nearby sessions add a fraction, which covers items that are always bought alone.
    """
    exposure: Float[np.ndarray, "items"]
    """Each item's evidence summed over all other items, within sessions."""


def complement_scores(
    evidence: Float[np.ndarray, "pairs"], items: Column, others: Column, exposure: np.ndarray
) -> Float[np.ndarray, "pairs"]:
    """Returns about how many standard deviations a pair's evidence lies above 1.5 times chance."""
    expected = exposure[items] * exposure[others] / max(exposure.sum(), 1)
    return (evidence - LEAST_LIFT * expected) / np.sqrt(expected + PSEUDO_COUNT)


def bought_together(
    dataset: Dataset,
    counted: Bool[np.ndarray, "steps"] | bool = True,
    earlier: Baskets | None = None,
) -> Baskets:
    """Counts the training sessions' purchases among the `counted` steps, on top of `earlier`."""
    timeline, items = dataset.timeline, len(dataset.item_ids)
    (step,) = (timeline.action == dataset.purchase).nonzero()
    step = step[dataset.role[timeline.session[step]] == Role.TRAIN]
    is_counted = np.broadcast_to(counted, len(timeline.item))[step]
    weighted, nearby = _baskets(dataset, step, is_counted), _nearby(dataset, step, is_counted)
    none = sparse.csr_array((items, items))
    earlier = earlier or Baskets(none, none, np.zeros(items))
    by_item, plain = weighted.T.tocsr(), weighted.sign()
    exposure = earlier.exposure + by_item @ weighted.sum(1) - by_item.power(2).sum(1)
    sessions, evidence = [], []
    for first in range(0, items, _ROWS_AT_ONCE):
        rows = slice(first, first + _ROWS_AT_ONCE)
        pairs = (by_item[rows] @ weighted + nearby[rows] + earlier.evidence[rows]).tocoo()
        evidence.append(best := _best(pairs, first, exposure))
        sessions.append((by_item[rows].sign() @ plain + earlier.sessions[rows]) * best.sign())
    return Baskets(sparse.vstack(sessions, "csr"), sparse.vstack(evidence, "csr"), exposure)


def _baskets(
    dataset: Dataset, purchases: Rows, is_counted: Bool[np.ndarray, "purchases"]
) -> sparse.csr_array:
    """Returns [basket, item] weights. The squares of a user's n weights of an item sum to √n."""
    item, session = dataset.timeline.item[purchases], dataset.timeline.session[purchases]
    shape = len(dataset.role), len(dataset.item_ids)
    keys, first = np.unique(item.astype(np.int64) * shape[0] + session, return_index=True)
    item, session = np.divmod(keys, shape[0])
    pair = item * shape[0] + dataset.user[session]
    before, kept = np.arange(len(pair)) - np.searchsorted(pair, pair), is_counted[first]
    weights = np.sqrt(np.sqrt(before + 1) - np.sqrt(before), dtype=np.float32)
    baskets = sparse.csr_array((weights[kept], (session[kept], item[kept])), shape)
    sizes = np.diff(baskets.indptr)
    return baskets[np.flatnonzero((sizes > 1) & (sizes <= LARGEST_BASKET))]


def _best(pairs: sparse.coo_array, first: int, exposure: np.ndarray) -> sparse.csr_array:
    """Keeps each row's best complements. Row 0 is the item `first`, which is not its own."""
    row, other, evidence = (x[pairs.col != first + pairs.row] for x in (*pairs.coords, pairs.data))
    order = np.lexsort((other, -complement_scores(evidence, first + row, other, exposure), row))
    kept = order[np.arange(len(order)) - np.searchsorted(row[order], row[order]) < KEPT]
    return sparse.csr_array((evidence[kept], (row[kept], other[kept])), pairs.shape)


def _nearby(
    dataset: Dataset, purchases: Rows, is_counted: Bool[np.ndarray, "purchases"]
) -> sparse.csr_array:
    """Returns a score below 1 for each pair of items that users bought in nearby sessions."""
    item, session = dataset.timeline.item[purchases], dataset.timeline.session[purchases]
    user, shape = dataset.user[session], (len(dataset.item_ids),) * 2
    counts = sparse.csr_array(shape)
    for gap in range(1, REACH + 1):
        is_near = (user[gap:] == user[:-gap]) & (session[gap:] != session[:-gap]) & is_counted[gap:]
        places = item[gap:][is_near], item[:-gap][is_near]
        counts += sparse.csr_array((np.ones(is_near.sum()), places), shape)
    counts = (counts + counts.T).tocsr()
    counts.data /= counts.data + HALF
    return counts
