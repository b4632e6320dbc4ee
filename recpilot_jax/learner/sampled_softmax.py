"""A softmax whose mass over the item table is estimated from a few shared negatives."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.kernels.head import MASKED, WORD, Head
from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.policy.step_features import StepFeatures
from recpilot_jax.policy.tokens import Tokens


class Negatives(NamedTuple):
    """N evenly spaced items, from a random start. Each item is among them with the same chance.

    Items are numbered by a hash, so this is as good as a uniform sample, and whether a token is in
    it can be computed with no search.
    """

    vocabulary: Tokens
    size: int
    start: Int[Array, ""]

    @staticmethod
    def draw(key: Key[Array, ""], vocabulary: Tokens, count: int) -> "Negatives":
        """Draws `count` items. With 0, or as many as there are, the softmax is exact."""
        items = vocabulary.num_items
        return Negatives(
            vocabulary, min(count or items, items), jax.random.randint(key, (), 0, items)
        )

    @property
    def weight(self) -> float:
        """The number of items that each negative stands for."""
        return self.vocabulary.num_items / self.size

    @property
    def tokens(self) -> Int[Array, "N"]:
        items = self.vocabulary.num_items
        spaced = self.start + jnp.arange(self.size) * (items // self.size)
        return self.vocabulary.first_item + spaced % items

    def places(self, tokens: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Returns each token's place among the negatives, or N if it is not one of them."""
        items, item = self.vocabulary.num_items, tokens - self.vocabulary.first_item
        place, off = jnp.divmod((item - self.start) % items, items // self.size)
        is_among = (item >= 0) & (item < items) & (off == 0) & (place < self.size)
        return jnp.where(is_among, place, self.size)

    def met_so_far(self, tokens: Int[Array, "B L"], counts: StepFeatures) -> Bool[Array, "B L N"]:
        """Returns which negatives each step's user has met, by running sums over bits."""
        place, words = self.places(tokens)[..., None], jnp.arange(ceil_div(self.size, WORD))
        is_first = counts.is_new[..., None] & (place // WORD == words)
        bits = jnp.where(is_first, jnp.uint32(1) << (place % WORD).astype(jnp.uint32), 0)
        total = bits.cumsum(1)
        own = total - jnp.take_along_axis(total - bits, counts.user_start[..., None], 1)
        is_met = (own[..., None] >> jnp.arange(WORD, dtype=jnp.uint32)) & 1 > 0
        return is_met.reshape(*tokens.shape, -1)[..., : self.size]

    def log_mass(
        self,
        hidden: Float[Array, "B R E"],
        rows: Float[Array, "N E"],
        left_out: Bool[Array, "B #R N"],
    ) -> Float[Array, "B R"]:
        """Estimates the log-sum-exp of the table's logits, without the items that are left out."""
        flat = hidden.reshape(-1, hidden.shape[-1])
        logits = jnp.matmul(flat, rows.T, preferred_element_type=jnp.float32)
        logits = jnp.where(left_out, MASKED, logits.reshape(*hidden.shape[:2], -1))
        return jax.nn.logsumexp(logits, -1) + math.log(self.weight)


def log_probs_of_extras(
    head: Head, tokens: Int[Array, "B R"], negatives: Negatives, rows: Float[Array, "N E"]
) -> Float[Array, "B R"]:
    """Estimates the log-probabilities of tokens that are all among the head's extras."""
    histories = jnp.arange(len(tokens))[:, None]
    is_extra = jnp.zeros((len(tokens), negatives.size), bool)
    is_extra = is_extra.at[histories, negatives.places(head.extra_ids)].set(True, mode="drop")
    table = negatives.log_mass(head.hidden, rows, is_extra[:, None])
    table = jnp.where(head.table_open, table, MASKED)
    chosen = jnp.where(tokens[..., None] == head.extra_ids[:, None], head.extra_logits, 0).sum(-1)
    return chosen - jnp.logaddexp(jax.nn.logsumexp(head.extra_logits, -1), table)
