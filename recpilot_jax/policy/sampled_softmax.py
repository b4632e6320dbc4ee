"""Sampled softmax: the normaliser over all items, estimated from negatives that a batch shares."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.kernels.head import MASKED, Head
from recpilot_jax.kernels.products import product
from recpilot_jax.kernels.rows import search
from recpilot_jax.policy.tokens import Tokens

NO_TOKEN = 2**31 - 1
Chances = Int[Array | np.ndarray, "items"]
"""The items' cumulative probabilities of being sampled as negatives, as fixed-point integers."""


def _certain(count: int) -> int:
    return 2**31 // (count + 1)


def chances(popularity: Float[np.ndarray, "items"], count: int) -> Chances | None:
    """Returns the distribution for sampling `count` negatives, or None to use every item.

    An item's probability is proportional to exp(`popularity`), since popular items hold most of the
    softmax's mass.
    """
    if not 0 < count < len(popularity):
        return None
    shares = np.exp(popularity.astype(np.float64))
    for _ in range(20):  # No probability may pass 1, so the excess is spread over the other items.
        shares = np.minimum(shares * count / shares.sum(), 1)
    units = 1 + shares * (_certain(count) - 2 - len(shares) // count)
    return units.astype(np.int32).cumsum(dtype=np.int32)


class Negatives(NamedTuple):
    """N distinct sampled items, in token order, with the logs of their importance weights."""

    tokens: Int[Array, "N"]
    log_weights: Float[Array, "N"]
    """Each negative's log importance weight, or MASKED for a last slot that drew no item."""

    @staticmethod
    def draw(
        key: Key[Array, ""], vocabulary: Tokens, count: int, chances: Chances | None
    ) -> "Negatives":
        """Draws `count` negatives at even steps along the CDF `chances`, from a random start."""
        if chances is None:
            every = jnp.arange(vocabulary.first_item, vocabulary.size)
            return Negatives(every, jnp.zeros(every.shape))
        certain, sums = _certain(count), jnp.asarray(chances)
        marks = jax.random.randint(key, (), 0, certain) + certain * jnp.arange(count)
        item = search(sums, marks, "right")
        units = sums[item] - jnp.where(item > 0, sums[item - 1], 0)
        is_item = item < len(sums)
        return Negatives(
            jnp.where(is_item, vocabulary.first_item + item, NO_TOKEN),
            jnp.where(is_item, jnp.log(certain / jnp.maximum(units, 1)), MASKED),
        )

    @property
    def size(self) -> int:
        return len(self.tokens)

    def places(self, tokens: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Returns each token's index among the N sampled negatives, or N if it is not one."""
        place = search(self.tokens, tokens)
        return jnp.where(self.tokens[place] == tokens, place, self.size)

    def weights(self, tokens: Int[Array, "*shape"]) -> Float[Array, "*shape"]:
        """Returns each token's importance weight as a sampled negative, or 0 if it is not one."""
        return jnp.exp(self.log_weights).at[self.places(tokens)].get(mode="fill", fill_value=0)

    def log_mass(
        self,
        hidden: Float[Array, "B R E"],
        rows: Float[Array, "N E"],
        left_out: Bool[Array, "B #R N"] | bool = False,
    ) -> Float[Array, "B R"]:
        """Estimates the log-sum-exp of all items' logits, from the negatives' embeddings `rows`."""
        flat = hidden.reshape(-1, hidden.shape[-1])
        logits = product(flat, rows.T, jnp.float32) + self.log_weights
        logits = jnp.where(left_out, MASKED, logits.reshape(*hidden.shape[:2], -1))
        return jax.nn.logsumexp(logits, -1)

    def normaliser(
        self,
        log_mass: Float[Array, "B P"],
        logit: Float[Array, "B P"],
        targets: Int[Array, "B P"],
        is_counted: Bool[Array, "B P"] | bool = False,
    ) -> Float[Array, "B P"]:
        """Corrects the sampled log-sum-exp `log_mass` to count each target's `logit` just once.

        A target that is not among the negatives is added, and one that is loses its importance
        weight. `is_counted` marks the targets that `log_mass` already holds exactly.
        """
        own_weight = jnp.where(is_counted, 0, 1 - self.weights(targets))
        peak = lax.stop_gradient(jnp.maximum(log_mass, logit))
        own = jnp.exp(logit - peak)
        return peak + jnp.log(jnp.maximum(jnp.exp(log_mass - peak) + own_weight * own, own))

    def log_probs_of_extras(
        self, head: Head, tokens: Int[Array, "B R"], rows: Float[Array, "N E"]
    ) -> Float[Array, "B R"]:
        """Estimates by sampled softmax the log-probabilities of `tokens` under `head`.

        All the tokens must be in `head.extra_ids`. `rows` are the negatives' embeddings.
        """
        histories = jnp.arange(len(tokens))[:, None]
        is_extra = jnp.zeros((len(tokens), self.size), bool)
        is_extra = is_extra.at[histories, self.places(head.extra_ids)].set(True, mode="drop")
        table = self.log_mass(head.hidden, rows, is_extra[:, None])
        table = jnp.where(head.table_open, table, MASKED)
        is_chosen = tokens[..., None] == head.extra_ids[:, None]
        chosen = jnp.where(is_chosen, head.extra_logits, 0).sum(-1)
        return chosen - jnp.logaddexp(jax.nn.logsumexp(head.extra_logits, -1), table)
