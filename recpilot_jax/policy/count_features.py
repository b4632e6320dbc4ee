"""A user's candidate items, and what the counts say of each.

The candidates are the user's own items, the neighbours and lookalikes of the latest of those, and
the best sellers.
"""

import itertools
from functools import reduce
from operator import add
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.batch import OrderedHistory, at_places
from recpilot_jax.policy.count_tables import DUE_DAYS, ITEM_FEATURES, STATISTICS, Counts
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.tokens import Tokens

SOURCES, SOURCE_STEPS, LOOKALIKE_SOURCES = 10, 32, 4
"""Neighbours are read for the latest 10 items of the last 32 steps, and lookalikes for 4."""
PLACE_BITS = 13
"""The longest history and its candidates have fewer places than these bits can number."""
MEANS = "last", "fast", "slow"
"""Three means over those items, of which the first is the last item alone."""
HALF_LIVES = {"half_day": 0.5, "3_days": 3.0, "30_days": 30.0}
ACTIONS = "purchase", "cart", "favorite", "click"
"""The actions that are counted apart, by place from the funnel's end. The last has any more."""


def _names(*parts: tuple[str, ...] | dict[str, float]) -> tuple[str, ...]:
    return tuple(map("_".join, itertools.product(*parts)))


PAIR_FEATURES = _names(("after", "before", "near"), MEANS)
VECTOR_FEATURES = _names(("like", "very_like"), MEANS)
CATEGORY_FEATURES = *_names(("category_after",), MEANS), "category_due", "category_events"
OWN_FEATURES = _names(ACTIONS, ("steps", "last_visit", *HALF_LIVES))
FEATURES = (
    *("network", *ITEM_FEATURES, "bias"),
    *(*PAIR_FEATURES, *VECTOR_FEATURES, *CATEGORY_FEATURES),
)
"""The features of every candidate. One of the user's own items also has the `OWN_FEATURES`."""
WEIGHTS = *(f"new/{x}" for x in FEATURES), *(f"own/{x}" for x in (*FEATURES, *OWN_FEATURES))
"""The names of the columns of `Counts.weights`. Stored exports depend on their order."""


class Block(NamedTuple):
    """Distinct candidate tokens with their features. An unused slot has the token -1."""

    ids: Int[Array, "B X"]
    parts: tuple[Float[Array, "B X _"], ...]
    """The features in groups of columns. Joining the groups would take longer than scoring them."""

    @property
    def features(self) -> Float[Array, "B X F"]:
        return jnp.concatenate(self.parts, -1)

    def logits(self, weights: Float[Array, "B F"]) -> Float[Array, "B X"]:
        edges = np.cumsum([part.shape[-1] for part in self.parts])
        terms = zip(self.parts, jnp.split(weights, edges[:-1], -1), strict=True)
        return reduce(add, (jnp.einsum("bxf,bf->bx", *x, precision="highest") for x in terms))


class Candidates(NamedTuple):
    """Users' candidates: items that are new to them, and their own, each at its latest event."""

    new: Block
    own: Block

    def logits(self, weights: Float[Array, "B W"]) -> tuple[Array, Array]:
        """Returns the weighted sums of the features of the new items, and of the users' own."""
        of_new, of_own = jnp.split(weights, [len(FEATURES)], -1)
        return self.new.logits(of_new), self.own.logits(of_own)


def find_candidates(
    counts: Counts, history: OrderedHistory, tokens: Tokens, shards: Shards, hyper: Hyperparameters
) -> Candidates:
    """Returns each history's candidates. Their feature `network` is 0."""

    def take(table: str, ids: Array) -> Array:
        return shards.take(counts.token_counts[table], ids, jnp.float32)

    def as_items(ids: Array) -> Array:
        ids = lax.collapse(ids, 1).astype(jnp.int32)
        return jnp.where(ids >= tokens.first_item, ids, -1)

    own, has_vectors = as_items(jnp.asarray(history.tokens)), "vectors" in counts.token_counts
    back = (jnp.asarray(history.tokens) > 0).sum(1, keepdims=True) - 1 - jnp.arange(own.shape[1])
    sources, shares = _sources(own, back[:, :1], hyper.mean_decays)
    neighbours, after, before = jnp.split(take("neighbours", sources), 3, -1)
    others = [neighbours, jnp.tile(counts.best_sellers, (len(own), 1))]
    if has_vectors:
        others.append(take("lookalikes", sources[:, :LOOKALIKE_SOURCES]))
    listed = jnp.concatenate([*map(as_items, others), own], 1)
    most = len(counts.token_counts["statistics"]) * shards.count
    slot, new = _last_places(listed, most), sum(x[0].size for x in others)
    ids = jnp.where(slot == jnp.arange(listed.shape[1]), listed, -1)

    statistics, of_sources = take("statistics", listed), take("statistics", sources)
    scale, category = (STATISTICS.index(name) for name in ("scale", "category"))
    kinds = jnp.stack([after, before, (after + before) * of_sources[..., scale, None]], -1)
    pairs = lax.collapse(kinds[..., None] * shares[:, :, None, None], 3)
    pairs = _summed(lax.collapse(pairs, 1, 3), slot[:, : neighbours[0].size], listed.shape[1])
    is_cosine = np.arange(len(PAIR_FEATURES)) >= 2 * len(MEANS)
    gains = jnp.where(is_cosine, hyper.cosine_gain * statistics[..., scale, None], 1)
    pairs = jnp.log(1 + gains * pairs)

    likeness = jnp.zeros((*ids.shape, len(VECTOR_FEATURES)))
    if has_vectors:
        likeness = _likeness(take("vectors", listed), take("vectors", sources), shares)
    by_category = jnp.zeros((*ids.shape, len(CATEGORY_FEATURES)))
    if len(counts.due) > 1:
        numbers, latest = (x[..., category].astype(jnp.int32) for x in (statistics, of_sources))
        of_all = _categories(counts, history, tokens, numbers[:, new:], latest, shares)
        by_category = at_places(of_all, numbers)
    ones = jnp.ones((*ids.shape, 1))
    parts = 0 * ones, statistics[..., : len(ITEM_FEATURES)], ones, pairs, likeness, by_category

    events = _faded_events(history, tokens, jnp.maximum(back, 0))
    events = jnp.log(1 + hyper.own_gain * _summed(events, slot[:, new:] - new, own.shape[1]))
    return Candidates(
        Block(ids[:, :new], tuple(part[:, :new] for part in parts)),
        Block(ids[:, new:], (*(part[:, new:] for part in parts), events)),
    )


def _sources(
    own: Int[Array, "B L"], last: Int[Array, "B 1"], decays: tuple[float, float]
) -> tuple[Int[Array, "B S"], Float[Array, "B S 3"]]:
    """Returns a history's latest distinct items, and each one's share of the three `MEANS`."""
    places = last - jnp.arange(SOURCE_STEPS)
    items = jnp.where(places >= 0, at_places(own, jnp.maximum(places, 0)), -1)
    comes_later = (items[:, :, None] == items[:, None]) & np.tri(SOURCE_STEPS, k=-1, dtype=bool)
    is_latest = (items >= 0) & ~comes_later.any(-1)
    is_chosen = is_latest[:, None] & (is_latest.cumsum(1)[:, None] == 1 + np.c_[:SOURCES])
    sources = jnp.where(is_chosen, items[:, None], -1).max(-1)
    shares = (sources >= 0)[..., None] * np.float32([0, *decays] ** np.c_[:SOURCES])
    return sources, shares / jnp.maximum(shares.sum(1, keepdims=True), 1)


def _last_places(listed: Int[Array, "B C"], most: int) -> Int[Array, "B C"]:
    """Returns, for each place of a row, the last place that has the same token, below `most`."""
    place = jnp.broadcast_to(jnp.arange(listed.shape[1]), listed.shape)
    if most < 2 ** (31 - PLACE_BITS):  # A CPU sorts single numbers four times as fast as pairs.
        keys = lax.sort(listed * 2**PLACE_BITS + place, is_stable=False)
        tokens, order = jnp.divmod(keys, 2**PLACE_BITS)
    else:
        tokens, order = lax.sort((listed, place), num_keys=1)
    ends = jnp.where(tokens != jnp.roll(tokens, -1, 1), place, place[:, -1:])
    last = at_places(order, lax.cummin(ends, 1, reverse=True))
    return place.at[jnp.arange(len(place))[:, None], order].set(last)


def _summed(values: Float[Array, "B X F"], slot: Int[Array, "B X"], size: int) -> Array:
    """Adds each of a row's `values` to its `slot`, of `size` slots."""
    empty = jnp.zeros((len(values), size, values.shape[-1]))
    return empty.at[jnp.arange(len(values))[:, None], slot].add(values)


def _faded_events(
    history: OrderedHistory, tokens: Tokens, back: Int[Array, "B L"]
) -> Float[Array, "B L own"]:
    """Returns what each event adds to its item's `OWN_FEATURES`. `back` is its steps ago."""
    visit, age = jnp.asarray(history.opens).cumsum(1), jnp.asarray(history.age)
    by_day = (jnp.exp2(-jnp.minimum(age / days, 30)) for days in HALF_LIVES.values())
    fades = jnp.stack([1 / (1 + back), visit == at_places(visit, back[:, :1]), *by_day], -1)
    from_the_end = jnp.minimum(tokens.num_actions - 1 - history.action, len(ACTIONS) - 1)
    events = (from_the_end[..., None] == jnp.arange(len(ACTIONS))) * history.repeats[..., None]
    return lax.collapse(events[..., None] * fades[:, :, None], 2)


def _likeness(
    vectors: Float[Array, "B C D"], sources: Float[Array, "B S D"], shares: Float[Array, "B S 3"]
) -> Float[Array, "B C 6"]:
    """Returns each candidate's cosines with the three means of the sources, and their cubes."""
    means = jnp.einsum("bsd,bsm->bdm", sources, shares)
    cosines = vectors @ (means * lax.rsqrt(jnp.square(means).sum(1, keepdims=True) + 1e-6))
    return jnp.concatenate([cosines, cosines**3], -1)


def _categories(
    counts: Counts,
    history: OrderedHistory,
    tokens: Tokens,
    of_events: Int[Array, "B L"],
    of_sources: Int[Array, "B S"],
    shares: Float[Array, "B S 3"],
) -> Float[Array, "B categories 5"]:
    """Returns the `CATEGORY_FEATURES` of every category, for each history."""
    size, rows, age = len(counts.due), jnp.arange(len(of_events))[:, None], jnp.asarray(history.age)
    follows = jnp.einsum("bsc,bsm->bcm", jnp.asarray(counts.follows)[of_sources], shares)
    never = len(DUE_DAYS) + 1
    ranges = (age[..., None] >= np.array(DUE_DAYS)).sum(-1)
    ranges = jnp.where(history.action == tokens.num_actions - 1, ranges, never)
    since = jnp.full((len(rows), size), never).at[rows, of_events].min(ranges) % never
    due = jnp.asarray(counts.due)[jnp.arange(size), since]
    faded = jnp.exp2(-jnp.minimum(age / HALF_LIVES["30_days"], 30)) * history.repeats
    events = jnp.log1p(_summed(faded[..., None], of_events, size))
    return jnp.concatenate([follows, due[..., None], events], -1).at[:, 0].set(0)
