"""Co-occurrence counts of items that one user meets within a few steps of each other."""

import numpy as np
from scipy import sparse

from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows

REACH = 16
"""The greatest distance of a pair, in steps on vocabulary items. It reaches across sessions."""


def cooccurrence(dataset: Dataset, sessions: Rows) -> sparse.csr_array:
    """Returns the symmetric [items, items] counts, in which a pair adds 1 / sqrt(distance).

    `sessions` must be in order.
    """
    row, step = dataset.timeline.known_steps(*dataset.span(sessions))
    user, item = dataset.user[sessions[row]], dataset.timeline.item[step]
    shape = (dataset.tokens.num_items,) * 2
    pairs = sparse.csr_array(shape, dtype=np.float32)
    for distance in range(1, REACH + 1):
        earlier, later = item[:-distance], item[distance:]
        counted = (user[:-distance] == user[distance:]) & (earlier != later)
        weights = np.full(counted.sum(), distance**-0.5, np.float32)
        pairs += sparse.csr_array((weights, (earlier[counted], later[counted])), shape)
    return (pairs + pairs.T).tocsr()
