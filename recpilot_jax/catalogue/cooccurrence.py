"""Counts pairs of items that one user interacts with within a few events of each other."""

import numpy as np
from jaxtyping import Bool, Float
from scipy import sparse

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Column, Rows
from recpilot_jax.policy import covisitation

MOST_PAIRS = 24_000_000
"""The co-occurrence window shrinks for a long log, so that at most this many item pairs count."""
MOST_STEPS = MOST_PAIRS // covisitation.REACH
"""In a log with more events than this, co-occurrences are counted over a sample of the users."""
FULL_COUNT = 100
"""An item's co-visitation counts are scaled down so that they sum to less than this."""
_MOST_TWELFTHS = 2**15 - 1
"""Co-visitation counts, in twelfths, are capped here to fit an int64 sort key for 16M items."""


def sampled_users(dataset: Dataset, random: np.random.Generator) -> Bool[np.ndarray, "users"]:
    """Returns a mask of the users to count co-occurrences over: all, unless the log is huge."""
    return random.random(dataset.user[-1] + 1) < MOST_STEPS / len(dataset.timeline.known)


def cooccurrence(dataset: Dataset, sessions: Rows, reach: int) -> sparse.csr_array:
    """Returns symmetric [items, items] co-occurrences. Two events d apart add 1 / sqrt(d).

    `sessions` are the indices of the sessions to count over, and must be sorted. `reach` is the
    window in a user's events on vocabulary items, which crosses sessions.
    """
    reach = min(MOST_PAIRS // min(len(dataset.timeline.known), MOST_STEPS), reach)
    user, item = _steps(dataset, sessions)
    weights = np.arange(1, reach + 1) ** -0.5
    pairs = item_pairs(user, item, np.ones(len(item), bool), weights, dataset.tokens.num_items)
    return (pairs + pairs.T).tocsr()


def covisitation_table(dataset: Dataset) -> Float[np.ndarray, "V 2K"]:
    """Returns each item's co-visitation counts: the K items that most often come soon after it.

    An item's row has those K tokens and then their K counts. Two training events d apart add 1 / d.
    """
    sessions = dataset.sessions(Role.TRAIN)
    items, first = dataset.tokens.num_items, dataset.tokens.first_item
    sampled = sampled_users(dataset, np.random.default_rng(dataset.config.seed))
    user, item = _steps(dataset, sessions[sampled[dataset.user[sessions]]])
    is_new = np.zeros(len(item), bool)
    is_new[np.unique(user.astype(np.int64) * items + item, return_index=True)[1]] = True
    pairs = item_pairs(user, item, is_new, 1 / np.arange(1, covisitation.REACH + 1), items)

    # One integer sort orders the pairs by earlier item, count, and the later item's popularity.
    by_users = np.argsort(-np.bincount(item[is_new], minlength=items), kind="stable")
    earlier, totals = np.repeat(np.arange(items), np.diff(pairs.indptr)), pairs.sum(1)
    twelfths = np.minimum(np.round(12 * pairs.data), _MOST_TWELFTHS).astype(np.int64)
    keys = (earlier * (_MOST_TWELFTHS + 1) + _MOST_TWELFTHS - twelfths) * items
    keys = np.sort(keys + np.argsort(by_users)[pairs.indices])
    place = np.arange(len(keys)) - pairs.indptr[earlier]
    earlier, place, keys = (x[place < covisitation.KEPT] for x in (earlier, place, keys))
    counts = (_MOST_TWELFTHS - keys // items % (_MOST_TWELFTHS + 1)) / 12

    table = np.zeros((first + items, 2, covisitation.KEPT), np.float32)
    table[first + earlier, 0, place] = first + by_users[keys % items]
    table[first + earlier, 1, place] = counts / (1 + totals[earlier] / FULL_COUNT)
    return table.reshape(len(table), -1)


def _steps(dataset: Dataset, sessions: Rows) -> tuple[Column, Column]:
    """Returns the user and the item of each event in `sessions` whose item is in the vocabulary."""
    row, step = dataset.timeline.known_steps(*dataset.span(sessions))
    return dataset.user[sessions[row]], dataset.timeline.item[step]


def item_pairs(
    user: Column,
    item: Column,
    may_be_later: Bool[np.ndarray, "N"],
    weights: Float[np.ndarray, "reach"],
    items: int,
) -> sparse.csr_array:
    """Counts [earlier item, later item] pairs in users' events, with `weights` by distance."""
    found = []
    for distance, weight in enumerate(weights, 1):
        earlier, later = item[:-distance], item[distance:]
        counted = (
            (user[:-distance] == user[distance:]) & (earlier != later) & may_be_later[distance:]
        )
        found.append((np.full(counted.sum(), weight, np.float32), earlier[counted], later[counted]))
    values, *places = map(np.concatenate, zip(*found, strict=True))
    return sparse.csr_array((values, places), (items, items))
