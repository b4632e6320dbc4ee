"""The purchase head's work on pairs of a prediction and a past event. It holds no weights.

A prediction is one softmax. An item that the user has already seen gets a copy logit from its
latest event, in place of its logit from the item table. So the table learns only about new items.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.products import product
from recpilot_jax.policy.batch import at_places
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.item_rows import POPULARITY
from recpilot_jax.policy.layers import scores
from recpilot_jax.policy.networks.causal.step_features import StepFeatures

COPY_WIDTH = 16


class Steps(NamedTuple):
    """What the encoder computes for each event of a history on its own, before attention."""

    tokens: Int[Array, "B L"]
    age: Int[Array, "B L"]
    counts: StepFeatures
    rows: Float[Array, "B L E"]
    codes: Float[Array, "B L E"]
    """An encoding of each event's count features and context, without its item's identity."""


class Queries(NamedTuple):
    """The Q points in each history at which to predict purchases, with each request's context."""

    place: Int[Array, "#B Q"]
    """The position of the last event of the history that each prediction may read."""
    in_session: Int[Array, "B Q"]
    now: Int[Array, "B Q 3"]


class Predictions(NamedTuple):
    """The softmax over what will be bought, at each of Q prediction points in a history."""

    hidden: Float[Array, "B Q E"]
    """The vector whose dot product with an unseen item's embedding is that item's logit."""
    is_latest: Bool[Array, "B Q L"]
    """Whether an event is the user's latest so far on its item, and so holds its copy logit."""
    copy_logits: Float[Array, "B Q L"]


class Gaps(NamedTuple):
    """The time from a past event to a prediction, on several scales, for scoring a repeat."""

    days: Array
    root_of_days: Array
    visits: Array
    steps: Array
    is_last_visit: Array


class PastTerms(NamedTuple):
    """What each event of a history offers to later predictions."""

    steps: Steps
    pooled: tuple[Float[Array, "B L E"], ...]
    """For each mean of the history, the item's weighted direction, and last its weight."""
    copy_keys: Float[Array, "B L C"]


class QueryTerms(NamedTuple):
    """What each prediction asks of the events before it."""

    queries: Queries
    gates: Float[Array, "B Q means"]
    own_hidden: Float[Array, "B Q E"]
    """The part of the user vector that comes from the encoder's state, and from no mean."""
    copy_queries: Float[Array, "B Q C"]


def predictions(past: PastTerms, asked: QueryTerms, hyper: Hyperparameters) -> Predictions:
    """Scores every event of the histories for each of the predictions `asked`."""
    counts, queries = past.steps.counts, asked.queries
    place, last = jnp.arange(counts.is_item.shape[1]), queries.place[..., None]
    is_own = counts.is_item[:, None] & (place <= last)
    is_own &= place >= at_places(counts.user_start, queries.place)[..., None]
    is_latest = is_own & (counts.superseded_at[:, None] > last)
    products = scores(asked.copy_queries[..., :COPY_WIDTH], past.copy_keys[..., :COPY_WIDTH])
    logits = products + _by_gaps(past, asked, past.copy_keys[:, None], place[None, None], hyper)
    hidden = _user_vectors(past, asked, is_latest, jnp.maximum(last - place, 0), hyper)
    return Predictions(hidden, is_latest, jnp.where(is_latest, logits, MASKED))


def copy_logits_at(
    past: PastTerms, asked: QueryTerms, places: Int[Array, "B Q"], hyper: Hyperparameters
) -> Float[Array, "B Q"]:
    """Returns each prediction's copy logit for one event, as `predictions` would give it."""
    keys = at_places(past.copy_keys, places)
    factors = (x[..., :COPY_WIDTH].astype(jnp.float32) for x in (asked.copy_queries, keys))
    of_gaps = _by_gaps(past, asked, keys[:, :, None], places[..., None], hyper)
    return jnp.multiply(*factors).sum(-1) + of_gaps[..., 0]


def _by_gaps(
    past: PastTerms,
    asked: QueryTerms,
    keys: Float[Array, "B #Q X C"],
    places: Int[Array, "#B #Q X"],
    hyper: Hyperparameters,
) -> Float[Array, "B Q X"]:
    """Returns the part of a copy logit that is linear in the times since the events `places`.

    With a dot product, that makes a copy logit, so a pair of positions needs no hidden layer.
    """
    logits = jnp.float32(hyper.first_copy_logit)
    scales = jnp.float32(2), *gaps(past.steps, asked.queries, places)
    for column, gap in enumerate(scales, COPY_WIDTH):
        logits += gap * (asked.copy_queries[:, :, None, column] + keys[..., column])
    return logits


def _user_vectors(
    past: PastTerms,
    asked: QueryTerms,
    is_latest: Bool[Array, "B Q L"],
    steps_ago: Int[Array, "#B Q L"],
    hyper: Hyperparameters,
) -> Float[Array, "B Q E"]:
    """Returns the vectors that score unseen items: at first, item-kNN times popularity."""
    pooled = jnp.zeros_like(asked.own_hidden)
    for number, (power, rows) in enumerate(zip(hyper.pooling_decays, past.pooled, strict=True)):
        by_recency = is_latest * jnp.exp(-power * jnp.log(1.0 + steps_ago))  # `**` is far slower.
        sums = product(by_recency.astype(rows.dtype), rows)
        pooled += asked.gates[..., number, None] * sums / (sums[..., POPULARITY, None] + 0.1)
    hidden = pooled.at[..., POPULARITY].set(0) * (hyper.pooling_scale / pooled.shape[-1])
    return (hidden + asked.own_hidden).at[..., POPULARITY].add(1)


def gaps(steps: Steps, queries: Queries, places: Int[Array, "#B #Q X"]) -> Gaps:
    """Returns the time from the history's events at positions `places` to each prediction."""

    def apart(values: Int[Array, "B L"]) -> Int[Array, "B Q X"]:
        return at_places(values, queries.place)[..., None] - at_places(values, places)

    wait = jnp.maximum(queries.now[..., :1] - 1, 0)
    days = jnp.maximum(wait - apart(steps.age), 0).astype(jnp.float32)
    visits = jnp.maximum(apart(steps.counts.visit), 0)
    steps_ago = jnp.maximum(queries.place[..., None] - places, 0)
    return Gaps(
        days=0.5 * jnp.log(1 + days),
        root_of_days=0.1 * jnp.sqrt(jnp.minimum(days, 400)),
        visits=0.5 * jnp.log(1.0 + visits),
        steps=0.5 * jnp.log(1.0 + steps_ago),
        is_last_visit=(visits == 0) * 1.0,
    )
