"""The types of a network's supervised losses, and the full-softmax loss on purchased items."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from recpilot_jax.kernels.head import Head, token_logits
from recpilot_jax.kernels.log_probs import log_normaliser
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.ndcg import IDEAL_DCG
from recpilot_jax.policy.spec import PolicySpec


class Mean(NamedTuple):
    """A weighted mean, kept as two sums so that devices and microbatches can add theirs up.

    Attributes:
        total: The weighted sum of the values.
        weight: The sum of the weights.
    """

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @staticmethod
    def of(values: Array, weights: Array) -> "Mean":
        """Builds a weighted mean.

        Args:
            values: The values. One whose weight is 0 may be NaN.
            weights: The weight of each value. The weights get no gradient.
        """
        weights = lax.stop_gradient(weights.astype(jnp.float32))
        return Mean((jnp.where(weights > 0, values, 0) * weights).sum(), weights.sum())


class Losses(NamedTuple):
    """A network's supervised losses. It gives one of them, or both.

    Attributes:
        purchase: The loss of the head that ranks items.
        session: The decoder's next-token loss. Beside a `purchase` loss, it is weighted by
            `SupervisedConfig.session_weight`.
    """

    purchase: Mean | None = None
    session: Mean | None = None


def purchase_loss(
    spec: PolicySpec, head: Head, batch: Batch, focus: float = 0.0, browsing: float = 0.0
) -> Mean:
    """Returns the bought items' mean negative log-probability, weighted as in NDCG.

    `focus` also weighs each item by that power of its probability. At 1 the gradient is that of
    the expected outcome reward, which ignores purchases that no short list could have held.
    `browsing` is the weight of a session that buys nothing, whose items count as its purchases.
    """
    items = jnp.asarray(batch.session_items)
    named = (items < spec.tokens.size) | (items[..., None] == head.extra_ids[:, None]).any(-1)
    buys = batch.bought.any(-1, keepdims=True)
    counted = jnp.where(buys, batch.bought, items >= spec.tokens.first_item) & named
    normaliser = log_normaliser(head, spec.kernels.log_probs)
    log_probs = jnp.where(counted, token_logits(head, items[:, None])[:, 0] - normaliser, 0)

    count = jnp.clip(counted.sum(-1, keepdims=True), 1, len(IDEAL_DCG))
    weights = counted / jnp.asarray(IDEAL_DCG, jnp.float32)[count - 1]
    weights *= jnp.where(buys, 1, browsing) * jnp.exp(focus * log_probs)
    return Mean.of(-log_probs, weights)
