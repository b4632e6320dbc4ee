"""Counts a dataset's training sessions into the tables of `Counts`, for rare items too."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy import sparse

from recpilot_jax.catalogue.category_counts import (
    catalogue_categories,
    category_lifts,
    category_numbers,
)
from recpilot_jax.catalogue.cooccurrence import MOST_PAIRS, item_pairs, sampled_users
from recpilot_jax.catalogue.reduced_vectors import Projection, Vectors, lookalikes
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import run_starts, spread
from recpilot_jax.policy.count_features import WEIGHTS
from recpilot_jax.policy.count_tables import (
    BEST_SELLERS,
    NEIGHBOURS,
    STATISTICS,
    CountedCatalogue,
    Counts,
)
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.item_rows import LOG_TOTAL

LATELY = {"lately": 1 / 8, "very_lately": 1 / 50}
"""The half-lives of an item's recent events and sales, as shares of the training period."""
LATE = {"events_late": 4, "events_very_late": 1}
"""The half-lives of an item's events, in sessions before their user's last training session.

They show which items are rising in a log that has an order and no times.
"""


class ItemCounts(NamedTuple):
    """A log's counts, whose weights are all 0, with what they have read from its catalogue."""

    counts: Counts
    catalogue: CountedCatalogue
    projection: Projection | None
    hyper: Hyperparameters

    @property
    def vectors(self) -> Vectors | None:
        """Each token's reduced pretrained vector, if the catalogue has any."""
        return self.counts.token_counts.get("vectors")


def count_items(dataset: Dataset, hyper: Hyperparameters) -> ItemCounts:
    """Counts the training sessions, and no other."""
    dataset, first_item = dataset.in_order(), dataset.tokens.first_item
    listed, pretrained = dataset.catalogue(), dataset.vectors()
    about = catalogue_categories(listed)
    category = category_numbers(about, [listed.get(item, {}) for item in dataset.item_ids])
    users, totals = _totals(dataset)
    neighbours, pairs = _neighbours(
        _pairs(dataset, hyper.pair_reach), first_item, hyper.pair_shrinkage
    )

    statistics = {name: _lift(own, users) for name, own in (totals | {"pairs": pairs}).items()}
    in_vocabulary = np.arange(len(users)) < dataset.tokens.num_items
    statistics |= {
        "popularity": np.log((users + 1) / (users + 1)[in_vocabulary].sum()) + LOG_TOTAL,
        "is_rare": ~in_vocabulary,
        "is_added": np.zeros(len(users)),
        "scale": (pairs + hyper.pair_shrinkage) ** -0.5,
        "category": category,
    }
    columns = np.stack([statistics[name] for name in STATISTICS], 1)
    by_item, projection = {"neighbours": neighbours, "statistics": columns}, None
    if pretrained:
        projection = Projection.fit(pretrained.values)
        by_item["vectors"] = projection.reduced(pretrained.of(dataset.item_ids))
        about = about.with_vectors(projection.axes.shape[1], pretrained.text_model)
    by_token = {name: _by_token(table, first_item) for name, table in by_item.items()}
    if pretrained:
        # An item that only held-out sessions have would give away that someone buys it there.
        is_offered = np.pad(users > 0, (first_item, 0))
        by_token["lookalikes"] = lookalikes(by_token["vectors"], is_offered).astype(np.float32)

    best = np.lexsort((-users, -totals["sales"]))[:BEST_SELLERS]
    best_sellers = np.zeros(BEST_SELLERS, np.float32)
    best_sellers[: len(best)] = (best + first_item) * (users[best] > 0)
    lifts = category_lifts(dataset, category, 1 + len(about.categories), hyper)
    counts = Counts(by_token, best_sellers, *lifts, np.zeros((2, len(WEIGHTS)), np.float32))
    return ItemCounts(counts, about, projection, hyper)


def _by_token(by_item: np.ndarray, first_item: int) -> np.ndarray:
    return np.pad(by_item.astype(np.float32, copy=False), ((first_item, 0), (0, 0)))


def _totals(dataset: Dataset) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Returns each item's number of users, and its events and sales: in all, and faded."""
    timeline, items, sessions = (
        dataset.timeline,
        len(dataset.item_ids),
        dataset.sessions(Role.TRAIN),
    )
    start, end = dataset.span(sessions)
    first_day, last_day = timeline.day[start].min(), timeline.day[end - 1].max()
    users, totals = np.zeros(items), dict[str, np.ndarray]()
    for part in dataset.in_parts(sessions):
        users += np.bincount(dataset.user_item_pairs(part)[1], minlength=items)
        row, step = spread(*dataset.span(part))
        user = dataset.user[part]
        back = np.searchsorted(user, user, "right") - 1 - np.arange(len(part))
        faded = {name: (step, np.exp2(-back / life)[row]) for name, life in LATE.items()}
        for name, own in (
            ("events", step),
            ("sales", step[timeline.action[step] == dataset.purchase]),
        ):
            age = ((last_day - timeline.day[own]) / max(last_day - first_day, 1)).astype(np.float32)
            faded[name] = own, np.ones(1)
            faded |= {f"{name}_{x}": (own, np.exp2(-age / life)) for x, life in LATELY.items()}
        for name, (own, fade) in faded.items():
            found = np.bincount(timeline.item[own], timeline.repeats[own] * fade, items)
            totals[name] = totals.get(name, 0) + found
    return users, totals


def _lift(totals: Float[np.ndarray, "items"], users: Float[np.ndarray, "items"]) -> np.ndarray:
    return np.log((totals + 1) / (users * totals.sum() / users.sum() + 1))


def _pairs(dataset: Dataset, reach: int) -> sparse.csr_array:
    """Counts [earlier item, later item] pairs. Two steps d apart add 1 / sqrt(d).

    Consecutive steps on one item, such as a click and a cart, are one step here.
    """
    sessions = dataset.sessions(Role.TRAIN)
    sampled = sampled_users(dataset, np.random.default_rng(dataset.config.seed))
    sessions = sessions[sampled[dataset.user[sessions]]]
    row, step = spread(*dataset.span(sessions))
    user, item = dataset.user[sessions[row]], dataset.timeline.item[step]
    user, item = (x[run_starts(user) | run_starts(item)] for x in (user, item))
    weights = np.arange(1, 1 + np.clip(MOST_PAIRS // max(len(item), 1), 1, reach)) ** -0.5
    return item_pairs(user, item, np.ones(len(item), bool), weights, len(dataset.item_ids))


def _neighbours(
    pairs: sparse.csr_array, first_item: int, shrinkage: float
) -> tuple[Float[np.ndarray, "items 3K"], Float[np.ndarray, "items"]]:
    """Returns each item's nearest items by cosine with their counts, and its total of pairs."""
    both = (pairs + pairs.T * np.complex64(1j)).tocsr()  # The imaginary part counts backwards.
    totals, items = pairs.sum(0) + pairs.sum(1), pairs.shape[0]
    cosines = (both.data.real + both.data.imag) * ((totals + shrinkage) ** -0.5)[both.indices]
    row = np.repeat(np.arange(items), np.diff(both.indptr))
    place = np.arange(both.nnz) - both.indptr[row]

    # One integer sort orders each row by cosine, since a positive float's bits rise with it.
    order = 2**15 - 1 - cosines.astype(np.float16).view(np.int16)
    keys, is_kept = np.sort((row * 2**15 + order) * items + place), place < NEIGHBOURS
    row, place = row[is_kept], place[is_kept]
    kept = both.indptr[row] + keys[is_kept] % items
    table = np.zeros((items, 3, NEIGHBOURS), np.float32)
    table[row, 0, place] = first_item + both.indices[kept]
    table[row, 1, place], table[row, 2, place] = both.data[kept].real, both.data[kept].imag
    return table.reshape(items, -1), totals
