"""A sample of the item table, which stands in for all of it while GRPO trains only the decoder.

Each sampled item's logit gains its log importance weight, so the sample holds about the whole
table's probability. The policy over the sample is a policy of its own: its sessions are drawn and
scored exactly, and so its ratios and its gradient are exact too.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import Head
from recpilot_jax.kernels.rows import pad_to
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.sampled_softmax import Negatives
from recpilot_jax.policy.steering import kernel_width


class SampledTable(NamedTuple):
    """N sampled items. Kernels know each by its place here, and any other token as N + its id."""

    negatives: Negatives
    rows: Float[Array, "N W"]
    """The items' embeddings, then their log importance weights, and then any padding."""

    @staticmethod
    def of(
        negatives: Negatives, table: Float[Array, "V E"], shards: Shards, dtype: Any
    ) -> "SampledTable":
        # The kernels round these weights to `dtype`, so a session's own items must get the same.
        log_weights = negatives.log_weights.astype(dtype).astype(jnp.float32)
        rows = shards.take(table, negatives.tokens[None], table.dtype)[0]
        rows = kernel_width(jnp.hstack([rows, log_weights[:, None]]), dtype)
        return SampledTable(negatives._replace(log_weights=log_weights), rows)

    def in_head(self, head: Head) -> Head:
        """Returns `head` with the sample as its table, and its extra tokens renumbered."""
        hidden = jnp.pad(head.hidden, ((0, 0), (0, 0), (0, 1)), constant_values=1)
        hidden, ids = pad_to(hidden, self.rows.shape[1], axis=2), self.numbers(head.extra_ids)
        return Head(hidden, self.rows, head.table_open, ids, head.extra_logits)

    def numbers(self, tokens: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Returns the numbers by which kernels know `tokens`. An unused slot stays -1."""
        place, size = self.negatives.places(tokens), self.negatives.size
        return jnp.where(tokens < 0, -1, jnp.where(place < size, place, size + tokens))

    def tokens(self, numbers: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        size = self.negatives.size
        return jnp.where(numbers < size, self.negatives.tokens[numbers], numbers - size)

    def log_weights(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        places = self.negatives.places(tokens)
        return self.negatives.log_weights.at[places].get(mode="fill", fill_value=0)
