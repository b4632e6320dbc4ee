"""Candidate generation and features for the boosted trees."""

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from recpilot_jax.catalogue.cooccurrence import cooccurrence
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows
from recpilot_jax.policy.hyperparameters import Hyperparameters

HALF_LIVES = (1, 3, 10, 30, 90, np.inf)
"""The half-lives of the decayed counts, in days."""
STEP_HALF_LIVES = (1, 6, 40)
OWN, NEAR, POPULAR = 120, 60, 15
"""How many candidates come from the user's history, its items' neighbours and the best sellers."""


class Statistics:
    """Item statistics and similarities, counted from some of the training sessions."""

    def __init__(self, dataset: Dataset, sessions: Rows) -> None:
        timeline, size = dataset.timeline, len(dataset.item_ids)
        row, step = timeline.known_steps(*dataset.span(sessions))
        item, bought = timeline.item[step], timeline.action[step] == dataset.purchase
        pairs = dataset.user[sessions[row]].astype(np.int64) * size + item
        users, buyers = (
            np.bincount(np.unique(p) % size, None, size) for p in (pairs, pairs[bought])
        )
        sales, events = (
            np.bincount(item, bought, size),
            np.bincount(item, timeline.repeats[step], size),
        )
        lately = np.bincount(
            item, 0.5 ** ((timeline.day[step].max() - timeline.day[step]) / 14), size
        )
        totals = np.stack([users, sales, events, lately], -1)
        conversion = (buyers + 5 * buyers.sum() / users.sum()) / (users + 5)
        rates = [conversion, (sales + 0.1) / (events + 10), (sales - buyers) / (buyers + 3)]
        # Shares, so that statistics from four fifths of the users compare with those from all.
        self.columns = np.column_stack([totals / totals.sum(0), *rates])
        self.best_sellers = np.argsort(-sales, kind="stable")[:POPULAR]

        together = cooccurrence(dataset, sessions, Hyperparameters.cooccurrence_reach)
        scale = sparse.diags_array((together.sum(0) + 20) ** -0.5)
        self.cosines = (scale @ together @ scale).tocsr()
        self.cosines.resize(size, size)


def describe(
    dataset: Dataset, statistics: Statistics, session: int
) -> tuple[Int[np.ndarray, "C"], Float[np.ndarray, "C F"]]:
    """Returns a session's candidate items, and a row of features for each."""
    timeline, steps = dataset.timeline, slice(*dataset.history_span(session))
    item, action, repeats = timeline.item[steps], timeline.action[steps], timeline.repeats[steps]
    age = timeline.day[steps][-1] - timeline.day[steps]
    visits_ago = timeline.session[steps][-1] - timeline.session[steps]
    steps_ago = np.arange(len(item))[::-1]
    own, place = np.unique(item, return_inverse=True)

    def total(weights: np.ndarray) -> np.ndarray:
        return np.bincount(place, weights, len(own))

    def extreme(pick: np.ufunc, values: np.ndarray) -> np.ndarray:
        found = np.full(len(own), np.nan)
        pick.at(found, place, values)
        return found

    bought, decays = action == dataset.purchase, [0.5 ** (age / days) for days in HALF_LIVES]
    by_visit = [0.5 ** (visits_ago / visits) for visits in (2, 8, 32)]
    count, latest, first = total(np.ones(len(item))), *(extreme(f, age) for f in (np.fmin, np.fmax))
    gap = (first - latest) / np.maximum(count - 1, 1)
    personal = [total(repeats * decay) for decay in decays] + [
        *(total(decay) / total(decay).sum() for decay in decays[1::2]),
        *map(total, by_visit),
        *(total((action == a) * d) for a in range(dataset.purchase + 1) for d in decays[1::4]),
        *(count, count / (visits_ago[0] + 1), latest, first, gap, latest / (gap + 1)),
        *(extreme(np.fmin, x) for x in (visits_ago, steps_ago, np.where(bought, age, np.nan))),
    ]

    recent = slice(-100, None)
    weights = np.stack([0.5 ** (steps_ago[recent] / n) for n in STEP_HALF_LIVES])
    near = (weights / weights.sum(-1, keepdims=True)) @ statistics.cosines[item[recent]]
    new = near[1] * statistics.columns[:, 0] ** 0.1
    new[own] = 0
    (related,) = new.nonzero()
    mine = own[np.argsort(-total((1 + visits_ago) ** -0.7 * np.sqrt(repeats)))[:OWN]]
    related = (
        related[np.argpartition(-new[related], min(NEAR, len(related) - 1))[:NEAR]]
        if len(related)
        else related
    )
    candidates = np.unique(np.concatenate([mine, related, statistics.best_sellers]))

    at = np.minimum(np.searchsorted(own, candidates), len(own) - 1)
    known = np.where((own[at] == candidates)[:, None], np.column_stack(personal)[at], np.nan)
    user = [len(item), len(own) / len(item), visits_ago[0], age[0], bought.mean(), (age == 0).sum()]
    user.append(statistics.columns[item[-20:], 0].mean())
    columns = known, near[:, candidates].T, statistics.columns[candidates]
    return candidates, np.column_stack([*columns, np.tile(user, (len(at), 1))]).astype(np.float32)
