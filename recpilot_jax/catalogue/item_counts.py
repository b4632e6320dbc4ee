"""Counts a dataset's training sessions into the tables of `Counts`, for rare items too."""

import collections
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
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
    LIFTS,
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
Totals = dict[str, Float[np.ndarray, "items"]]
"""Each item's numbers of users, events and the like, by name. They are sums over the users."""


class ItemCounts(NamedTuple):
    """A log's counts, whose weights are all 0, with what they have read from its catalogue."""

    counts: Counts
    catalogue: CountedCatalogue
    projection: Projection | None
    hyper: Hyperparameters
    totals: Totals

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
    pairs = step_pairs(dataset, hyper.pair_reach)
    totals = item_totals(dataset) | {"pairs": pairs.sum(0) + pairs.sum(1)}
    statistics = item_statistics(totals, dataset.tokens.num_items, hyper)
    statistics |= {"is_added": np.zeros(len(category)), "category": category}
    columns = np.stack([statistics[name] for name in STATISTICS], 1)
    neighbours = nearest_items(pairs, statistics["scale"], first_item)
    by_item, projection = {"neighbours": neighbours, "statistics": columns}, None
    if pretrained:
        projection = Projection.fit(pretrained.values)
        by_item["vectors"] = projection.reduced(pretrained.of(dataset.item_ids))
        about = about.with_vectors(projection.axes.shape[1], pretrained.text_model)
    by_token = {name: _by_token(table, first_item) for name, table in by_item.items()}
    if pretrained:
        # An item that only held-out sessions have would give away that someone buys it there.
        is_offered = np.pad(totals["users"] > 0, (first_item, 0))
        by_token["lookalikes"] = lookalikes(by_token["vectors"], is_offered).astype(np.float32)

    lifts = category_lifts(dataset, category, 1 + len(about.categories), hyper)
    weights = np.zeros((2, len(WEIGHTS)), np.float32)
    counts = Counts(by_token, best_sellers(totals, first_item), *lifts, weights)
    return ItemCounts(counts, about, projection, hyper, totals)


def item_statistics(totals: Totals, vocabulary: int, hyper: Hyperparameters) -> Totals:
    """Returns the `STATISTICS` that come from the log. The vocabulary's items are the first."""
    users = totals["users"]
    return {name: _lift(totals[name], users) for name in LIFTS} | {
        "popularity": np.log((users + 1) / (users + 1)[:vocabulary].sum()) + LOG_TOTAL,
        "is_rare": np.arange(len(users)) >= vocabulary,
        "scale": (totals["pairs"] + hyper.pair_shrinkage) ** -0.5,
    }


def best_sellers(totals: Totals, first_item: int) -> Float[np.ndarray, "best"]:
    best = np.lexsort((-totals["users"], -totals["sales"]))[:BEST_SELLERS]
    tokens = (best + first_item) * (totals["users"][best] > 0)
    return np.pad(tokens, (0, BEST_SELLERS - len(best))).astype(np.float32)


def _by_token(by_item: np.ndarray, first_item: int) -> np.ndarray:
    return np.pad(by_item.astype(np.float32, copy=False), ((first_item, 0), (0, 0)))


def item_totals(dataset: Dataset, period: tuple[int, int] | None = None) -> Totals:
    """Returns each item's users, buyers and orders, and its events and sales: in all, and faded.

    `period` has the first and last days to fade over, by default those of the training sessions.
    """
    timeline, items = dataset.timeline, len(dataset.item_ids)
    start, end = dataset.span(sessions := dataset.sessions(Role.TRAIN))
    first_day, last_day = period or (timeline.day[start].min(), timeline.day[end - 1].max())
    totals: Totals = collections.defaultdict(lambda: np.zeros(items))
    for part in dataset.in_parts(sessions):
        row, step = spread(*dataset.span(part))
        is_sale = timeline.action[step] == dataset.purchase
        user = dataset.user[part]
        back = np.searchsorted(user, user, "right") - 1 - np.arange(len(part))
        faded = {name: (step, np.exp2(-back / life)[row]) for name, life in LATE.items()}
        for name, own in (("events", step), ("sales", step[is_sale])):
            age = ((last_day - timeline.day[own]) / max(last_day - first_day, 1)).astype(np.float32)
            faded[name] = own, np.ones(1)
            faded |= {f"{name}_{x}": (own, np.exp2(-age / life)) for x, life in LATELY.items()}
        for name, (own, fade) in faded.items():
            totals[name] += np.bincount(timeline.item[own], timeline.repeats[own] * fade, items)
        for name, owner, own in (
            ("users", user[row], step),
            ("buyers", user[row[is_sale]], step[is_sale]),
            ("orders", row[is_sale], step[is_sale]),
        ):
            pairs = np.sort(owner.astype(np.int64) * items + timeline.item[own])
            totals[name] += np.bincount(pairs[run_starts(pairs)] % items, minlength=items)
    return dict(totals)


def aged(totals: Totals, share: float) -> Totals:
    """Returns the totals as they would be after a `share` of the training period with no events."""
    lives = {f"{kind}_{x}": life for kind in ("events", "sales") for x, life in LATELY.items()}
    return totals | {name: totals[name] * 2 ** (-share / life) for name, life in lives.items()}


def _lift(totals: Float[np.ndarray, "items"], users: Float[np.ndarray, "items"]) -> np.ndarray:
    return np.log((totals + 1) / (users * totals.sum() / users.sum() + 1))


def step_pairs(
    dataset: Dataset, reach: int, counted: Bool[np.ndarray, "steps"] | bool = True
) -> sparse.csr_array:
    """Counts [earlier item, later item] pairs. Two steps d apart add 1 / sqrt(d).

    Consecutive steps on one item, such as a click and a cart, are one step here. A pair counts
    only if its later step is `counted`.
    """
    sessions = dataset.sessions(Role.TRAIN)
    sampled = sampled_users(dataset, np.random.default_rng(dataset.config.seed))
    sessions = sessions[sampled[dataset.user[sessions]]]
    row, step = spread(*dataset.span(sessions))
    user, item = dataset.user[sessions[row]], dataset.timeline.item[step]
    is_later = np.broadcast_to(counted, len(dataset.timeline.item))[step]
    user, item, is_later = (x[run_starts(user) | run_starts(item)] for x in (user, item, is_later))
    weights = np.arange(1, 1 + np.clip(MOST_PAIRS // max(len(item), 1), 1, reach)) ** -0.5
    return item_pairs(user, item, is_later, weights, len(dataset.item_ids))


def nearest_items(
    pairs: sparse.csr_array, scale: Float[np.ndarray, "items"], first_item: int
) -> Float[np.ndarray, "items 3K"]:
    """Returns each item's nearest items by cosine, with their pair counts after and before it."""
    both = (pairs + pairs.T * np.complex64(1j)).tocsr()  # The imaginary part counts backwards.
    cosines, items = (both.data.real + both.data.imag) * scale[both.indices], pairs.shape[0]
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
    return table.reshape(items, -1)


def kept_pairs(neighbours: Float[np.ndarray, "items 3K"], first_item: int) -> sparse.csr_array:
    """Returns the [earlier item, later item] counts that `nearest_items` kept for either item."""
    tokens, after, before = np.split(neighbours, 3, 1)
    row, place = np.nonzero(tokens)
    places, shape = (row, tokens[row, place].astype(int) - first_item), (len(tokens),) * 2
    forwards, backwards = (
        sparse.csr_array((x[row, place], places), shape) for x in (after, before)
    )
    return forwards.maximum(backwards.T).tocsr()
