"""Co-visitation counts: how often one item came soon after another. They boost ranking scores.

Low-rank embeddings blur a pair of items that only a few users have shown, and the counts keep it.
The counts are not used in training, where they would contain the very targets being predicted.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED, Head, table_logits
from recpilot_jax.policy.tokens import PAD

COVISITS, COVISIT_WEIGHT = "followers", "follower_weight"
"""The keys, in a network's parameters, of the co-visitation counts and of their weight."""
KEPT = 16
"""The number of co-visited items that are stored for each item."""
REACH = 4
"""Items co-visit within this many steps. Ranking looks up this many of a history's last items."""
RECENCY = 1.5


class Covisits(NamedTuple):
    """The co-visitation counts, and their weight in the scores that rank items."""

    table: Float[Array, "V 2K"]
    """For each token, K items that often follow it and then their K counts, padded with 0."""
    weight: Float[Array, ""]


def with_covisits(head: Head, tokens: Int[Array, "B L"], covisits: Covisits) -> Head:
    """Adds `weight * log(1 + count)` to the logit of each co-visited item not in the history."""
    last, back = (tokens != PAD).sum(-1, keepdims=True) - 1, jnp.arange(REACH)
    leaders = jnp.take_along_axis(tokens, jnp.maximum(last - back, 0), 1)
    ids, counts = jnp.split(head.shards.take(covisits.table, leaders, jnp.float32), 2, -1)
    counts *= ((back <= last) * (1.0 + back) ** -RECENCY)[..., None]
    ids, counts = (x.reshape(len(tokens), -1) for x in (ids.astype(jnp.int32), counts))

    is_same = ids[:, :, None] == ids[:, None]
    is_repeat = (is_same & jnp.tri(REACH * KEPT, k=-1, dtype=bool)).any(-1)
    is_new = ~is_repeat & ~(ids[:, :, None] == head.extra_ids[:, None]).any(-1)
    bonus = covisits.weight * jnp.log1p((is_same * counts[:, None]).sum(-1))
    logits = jnp.where(is_new[:, None], table_logits(head, ids[:, None]) + bonus[:, None], MASKED)
    return head._replace(
        extra_ids=jnp.concatenate([head.extra_ids, jnp.where(is_new, ids, -1)], 1),
        extra_logits=jnp.concatenate([head.extra_logits, logits], 2),
    )
