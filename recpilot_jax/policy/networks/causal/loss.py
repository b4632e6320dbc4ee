"""The causal network's loss on predicted purchases, at every position of packed sequences."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.attention import in_blocks
from recpilot_jax.kernels.head import MASKED, WORD
from recpilot_jax.kernels.rows import ceil_div, search
from recpilot_jax.policy.batch import OrderedHistory, Pairs, at_places
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Mean
from recpilot_jax.policy.networks.causal.purchase_head import (
    PastTerms,
    Queries,
    QueryTerms,
    Steps,
    copy_logits_at,
    predictions,
)
from recpilot_jax.policy.sampled_softmax import Negatives

MOST_QUERIES = 512
"""In a longer row, the purchase head reads the row for a block of this many positions at a time."""


class PairPredictions(NamedTuple):
    """What the loss needs of the predictions at Q positions, for P (prediction, target) pairs."""

    place: Int[Array, "#B Q"]
    hidden: Float[Array, "B Q E"]
    copy_mass: Float[Array, "B Q"]
    """The log-sum-exp of each prediction's copy logits."""
    copy_logits: Float[Array, "B P"]
    """The copy logit of each pair's target, or MASKED if the item is new to the user."""


def training_queries(history: OrderedHistory, drop: Dropout, now_share: float) -> Queries:
    """Returns a request to predict purchases after every position of the training histories.

    A request reveals only whether the next event opens a session, and sometimes that event's time.
    """
    age, opens, hour, weekday = (
        jnp.roll(x, -1, 1) for x in (history.age, history.opens, history.hour, history.weekday)
    )
    wait = jnp.where(history.repeats > 0, jnp.maximum(history.age - age, 0), 0)
    now = jnp.stack([1 + wait, hour, weekday], -1) * drop.some(now_share, (*age.shape, 1))
    return Queries(jnp.arange(age.shape[1])[None], 1 - opens, now)


def sampled_queries(
    queries: Queries, pairs: Pairs, share: float, drop: Dropout
) -> tuple[Queries, Pairs]:
    """Keeps a `share` of each row's queries, with pairs that number them and are weighted to match.

    In a log of clicks, a few positions hold most of the loss's weight. Priority sampling (Duffield
    et al., 2007) always keeps those, and leaves the expected weight of every pair as it was.
    """
    (rows, length), query = queries.in_session.shape, jnp.asarray(pairs.query)
    if (count := max(int(share * length), 1)) == length:
        return queries, pairs
    row = jnp.arange(rows)[:, None]
    sizes = jnp.sqrt(jnp.zeros((rows, length)).at[row, query].add(pairs.weight**2))
    priorities, places = lax.top_k(sizes / (1 - drop.uniform(sizes.shape)), count + 1)
    places, gains = places[:, :count], priorities[:, count:] / jnp.maximum(sizes, 1e-12)
    numbers = at_places(jnp.full((rows, length), -1).at[row, places].set(jnp.arange(count)), query)
    weight = pairs.weight * (numbers >= 0) * jnp.maximum(at_places(gains, query), 1)
    kept = Queries(places, at_places(queries.in_session, places), at_places(queries.now, places))
    return kept, Pairs(jnp.maximum(numbers, 0), pairs.target, weight)


def for_pairs(
    past: PastTerms, asked: QueryTerms, pairs: Pairs, hyper: Hyperparameters
) -> PairPredictions:
    """Makes the predictions `asked` in packed rows, and keeps nothing of a row's length squared."""

    def summed_up(asked: QueryTerms) -> tuple[Array, Array]:
        found = predictions(past, asked, hyper)
        return found.hidden, jax.nn.logsumexp(found.copy_logits, -1)

    is_long = asked.gates.shape[1] > MOST_QUERIES
    hidden, mass = in_blocks(summed_up, MOST_QUERIES, asked) if is_long else summed_up(asked)
    of_pairs = jax.tree.map(lambda x: at_places(x, jnp.asarray(pairs.query)), asked)
    source = latest_events(past.steps, of_pairs.queries.place, jnp.asarray(pairs.target))
    logits = copy_logits_at(past, of_pairs, jnp.maximum(source, 0), hyper)
    return PairPredictions(
        asked.queries.place, hidden, mass, jnp.where(source >= 0, logits, MASKED)
    )


def latest_events(
    steps: Steps, query: Int[Array, "B P"], target: Int[Array, "B P"]
) -> Int[Array, "B P"]:
    """Returns the user's latest event up to `query` on the item at `target`, or -1 for none."""
    length = steps.tokens.shape[1]
    place = jnp.broadcast_to(jnp.arange(length), steps.tokens.shape)
    by_item, order = lax.sort((steps.tokens, place), num_keys=1)
    # An item's first place in that order numbers it, and keeps the keys within 32 bits.
    first = jax.vmap(search)(by_item, jnp.hstack([by_item, at_places(steps.tokens, target)]))
    keys, item = first[:, :length] * length + order, first[:, length:] * length
    before = jax.vmap(search)(keys, item + query + 1) - 1
    source = at_places(keys, before) - item
    is_found = (before >= 0) & (source >= at_places(steps.counts.user_start, query))
    return jnp.where(is_found & at_places(steps.counts.is_item, target), source, -1)


def purchase_loss(
    steps: Steps,
    found: PairPredictions,
    pairs: Pairs,
    rows: Float[Array, "B L E"],
    negatives: Negatives,
    negative_rows: Float[Array, "N E"],
    table_size: int,
    hyper: Hyperparameters,
) -> Mean:
    """Returns the targets' weighted cross-entropy, in one softmax over repeated and new items.

    `found` is the encoder's output, and `rows` are the embeddings of the histories' items.
    """
    query, target = jnp.asarray(pairs.query), jnp.asarray(pairs.target)
    tokens, is_copied = at_places(steps.tokens, target), found.copy_logits > MASKED
    of_table = (at_places(found.hidden, query) * at_places(rows, target)).sum(-1, dtype="float32")
    shift = math.log(hyper.new_item_odds / hyper.new_item_weight)
    logit = jnp.where(is_copied, found.copy_logits + shift, of_table)

    table = negatives.log_mass(
        found.hidden, negative_rows, seen_negatives(negatives, steps, found.place)
    )
    others = at_places(jnp.logaddexp(found.copy_mass + shift, table), query)
    normaliser = negatives.normaliser(others, logit, tokens, is_counted=is_copied)
    can_be_named = is_copied | (tokens < table_size)
    weight = pairs.weight * can_be_named * jnp.where(is_copied, 1, hyper.new_item_weight)
    return Mean.of(normaliser - logit, weight)


def seen_negatives(
    negatives: Negatives, steps: Steps, places: Int[Array, "#B Q"]
) -> Bool[Array, "B Q N"]:
    """Returns, at each of `places`, which sampled negatives its user has already seen."""
    counts, words = steps.counts, jnp.arange(ceil_div(negatives.size, WORD))
    place: Int[Array, "B L 1"] = negatives.places(steps.tokens)[..., None]
    is_first = counts.is_new[..., None] & (place // WORD == words)
    bits = jnp.where(is_first, jnp.uint32(1) << (place % WORD).astype(jnp.uint32), 0)
    total = bits.cumsum(1)
    own = total - jnp.take_along_axis(total - bits, counts.user_start[..., None], 1)
    is_seen = (at_places(own, places)[..., None] >> jnp.arange(WORD, dtype=jnp.uint32)) & 1 > 0
    return lax.collapse(is_seen, 2)[..., : negatives.size]
