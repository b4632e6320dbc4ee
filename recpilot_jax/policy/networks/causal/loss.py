"""The causal network's loss on predicted purchases, at every position of packed sequences."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import WORD
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.policy.batch import OrderedHistory, Pairs, at_places
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Mean
from recpilot_jax.policy.networks.causal.encoder import Predictions, Queries, Steps
from recpilot_jax.policy.sampled_softmax import Negatives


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


def purchase_loss(
    steps: Steps,
    found: Predictions,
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
    tokens, row = at_places(steps.tokens, target), jnp.arange(len(query))[:, None]
    is_source = at_places(found.is_latest, query) & (steps.tokens[:, None] == tokens[..., None])
    source = jnp.where(is_source, jnp.arange(is_source.shape[-1]), -1).max(-1)
    is_copied = source >= 0
    of_table = (at_places(found.hidden, query) * at_places(rows, target)).sum(-1, dtype="float32")
    copy_logits = found.copy_logits + math.log(hyper.new_item_odds / hyper.new_item_weight)
    logit = jnp.where(is_copied, copy_logits[row, query, source], of_table)

    table = negatives.log_mass(found.hidden, negative_rows, seen_negatives(negatives, steps))
    others = at_places(jnp.logaddexp(jax.nn.logsumexp(copy_logits, -1), table), query)
    normaliser = negatives.normaliser(others, logit, tokens, is_counted=is_copied)
    can_be_named = is_copied | (tokens < table_size)
    weight = pairs.weight * can_be_named * jnp.where(is_copied, 1, hyper.new_item_weight)
    return Mean.of(normaliser - logit, weight)


def seen_negatives(negatives: Negatives, steps: Steps) -> Bool[Array, "B L N"]:
    """Returns, at each position, which sampled negatives its user has already interacted with."""
    counts, words = steps.counts, jnp.arange(ceil_div(negatives.size, WORD))
    place: Int[Array, "B L 1"] = negatives.places(steps.tokens)[..., None]
    is_first = counts.is_new[..., None] & (place // WORD == words)
    bits = jnp.where(is_first, jnp.uint32(1) << (place % WORD).astype(jnp.uint32), 0)
    total = bits.cumsum(1)
    own = total - jnp.take_along_axis(total - bits, counts.user_start[..., None], 1)
    is_seen = (own[..., None] >> jnp.arange(WORD, dtype=jnp.uint32)) & 1 > 0
    return is_seen.reshape(*steps.tokens.shape, -1)[..., : negatives.size]
