"""The copy head: history positions compete with the table in one softmax.

An item's probability is its own row's share plus that of every position that holds it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED


class Copyable(NamedTuple):
    ids: Int[Array, "B L"]
    """Each distinct item at its first position; -1 elsewhere."""
    holds: Float[Array, "B L L"]
    """1 where position i holds the item `ids[j]`."""


def copyable(tokens: Int[Array, "B L"], first_item: int) -> Copyable:
    same = tokens[:, :, None] == tokens[:, None, :]
    is_first = same.argmax(1) == jnp.arange(tokens.shape[1])
    ids = jnp.where(is_first & (tokens >= first_item), tokens, -1)
    return Copyable(ids, (tokens[:, :, None] == ids[:, None, :]).astype(jnp.float32))


def merge(
    own_logits: Float[Array, "B R L"], position_scores: Float[Array, "B R L"], items: Copyable
) -> Float[Array, "B R L"]:
    """The logit of each of `items.ids`: its own, and those of its positions, summed as mass."""
    scores = jnp.where(items.holds.any(-1)[:, None], position_scores, MASKED)
    peak = lax.stop_gradient(scores.max(-1, keepdims=True))
    mass = jnp.matmul(jnp.exp(scores - peak), items.holds, precision=lax.Precision.HIGHEST)
    top = lax.stop_gradient(jnp.maximum(own_logits, peak))
    return top + jnp.log(jnp.maximum(jnp.exp(own_logits - top) + mass * jnp.exp(peak - top), 1e-30))
