"""Steering: a few extra weights, by which GRPO moves a network towards a user's own rewards.

The causal network scores an item of the history by its counts, so it cannot tell a costly item from
a cheap one. Each reward therefore gives every item a value, and GRPO learns how much of that value
to add to the item's logit.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED, Head
from recpilot_jax.kernels.rows import pad_to
from recpilot_jax.kernels.shards import Shards
from recpilot_jax.policy.grammar import Grammar, Prefixes
from recpilot_jax.policy.tokens import Tokens

STEERING, REWARD_VALUES = "steering", "reward_values"
"""The keys, among a network's weights, of the trained steering weights and the fixed values."""
GAIN = 20.0
"""The weights are multiplied by this, so that they learn within a short stage."""
LEVELS = np.linspace(0.1, 1.2, 12, dtype=np.float32)
"""The decoder reads which of these fractions of a reward's scale its basket's total has passed."""
WIDTH_UNIT = 32
"""The GPU kernels need a width that is a multiple of this, in bfloat16."""


class RewardValues(NamedTuple):
    """The value that each of R rewards gives to each token, including rare items' tokens."""

    values: Float[Array, "tokens R"]
    scores: Float[Array, "tokens R"]
    """The values' logarithms, standardised over the items."""
    scales: Float[Array, "R"]
    """The total of a full basket, such as the budget."""

    def features(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape 2R"]:
        amounts = jnp.clip(self.values[ids] / self.scales, -1, 1)
        return jnp.concatenate([self.scores[ids], 4 * amounts], -1)


def steering_shapes(tokens: Tokens, items: int, rewards: int, width: int) -> dict[str, Any]:
    """Returns the shapes of the steering weights and values. `items` includes the rare items."""

    def of(*shape: int) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, jnp.float32)

    outputs = 4 * rewards + tokens.first_item
    trained = {"list": of(2 * rewards), "by_state": of(width, outputs)}
    trained["by_total"] = of(1 + rewards * len(LEVELS), outputs)
    by_token = of(tokens.first_item + items, rewards)
    fixed = {"values": by_token, "scores": by_token, "scales": of(rewards)}
    return {STEERING: trained, REWARD_VALUES: fixed} if rewards else {}


def wide_table(
    table: Float[Array, "V E"], values: RewardValues, shards: Shards, dtype: Any
) -> Float[Array, "V E+F"]:
    """Returns the table with the rewards' features as further columns, for the kernels' passes."""
    features = values.features(shards.first(table) + jnp.arange(len(table)))
    return pad_to(jnp.hstack([table, features]), 1 if dtype == jnp.float32 else WIDTH_UNIT, axis=1)


class Steering(NamedTuple):
    """The steering weights, the rewards' values, and the item table widened by those values."""

    weights: dict[str, Array]
    rewards: RewardValues
    table: Float[Array, "V E+F"]

    def of_list(self, head: Head) -> Head:
        """Steers the purchase head, in the same way for every user."""
        gates = GAIN * self.weights["list"]
        return self._with_gates(head, jnp.tile(gates, (*head.table_open.shape, 1)), 0)

    def of_session(
        self,
        head: Head,
        states: Float[Array, "B GP E"],
        prefixes: Prefixes,
        grammar: Grammar,
        temperature: float,
    ) -> Head:
        """Steers the next token, by the decoder state and by the items generated before it.

        Besides its features, an item of the history has a term for each earlier item with the same
        value, and one for taking the basket's total past the scale. The other items of the
        group's sessions, which are the head's last extras, get neither term: the sampler drew them
        from the table, and scoring must give the same probabilities.
        """
        values, scales, count = self.rewards.values, self.rewards.scales, len(self.rewards.scales)
        sessions, positions = prefixes
        named, offered = values[sessions], values[head.extra_ids]
        is_item, place = sessions >= grammar.tokens.first_item, jnp.arange(sessions.shape[-1])
        is_named = (is_item[:, :, None] & (place < positions[..., None])).astype(jnp.float32)
        is_bought = grammar.runs(sessions) == grammar.tokens.purchase
        totals = lax.collapse((is_named * is_bought[:, :, None]) @ named, 1, 3) / scales
        passed = lax.collapse(jax.nn.sigmoid(20 * (totals[..., None] - LEVELS)), 2)
        inputs = jnp.pad(passed, ((0, 0), (0, 0), (1, 0)), constant_values=1)
        terms = GAIN * inputs @ self.weights["by_total"] + states @ self.weights["by_state"]
        gates, for_same, for_over, for_specials = jnp.split(terms, np.arange(2, 5) * count, -1)

        is_same = (named[:, :, :, None] == offered[:, None, None]).astype(jnp.float32)
        same = lax.collapse(jnp.einsum("bgpt,bgtxr->bgpxr", is_named, is_same), 1, 3)
        is_over = totals[:, :, None] + offered[:, None] / scales > 1
        of_items = (same * for_same[:, :, None] + is_over * for_over[:, :, None]).sum(-1)
        of_items = of_items.at[..., -sessions[0].size :].set(0)
        of_extras = of_items.at[..., : for_specials.shape[-1]].set(for_specials)
        gates += GAIN * lax.stop_gradient(self.weights["list"])
        return self._with_gates(head, gates / temperature, of_extras / temperature)

    def _with_gates(
        self, head: Head, gates: Float[Array, "B R F"], of_extras: Float[Array, "B R X"] | float
    ) -> Head:
        hidden = jnp.concatenate([head.hidden, gates.astype(head.hidden.dtype)], -1)
        of_extras += gates @ self.rewards.features(head.extra_ids).swapaxes(1, 2)
        logits = jnp.where(head.extra_logits > MASKED / 2, head.extra_logits + of_extras, MASKED)
        hidden = pad_to(hidden, self.table.shape[1], axis=2)
        return head._replace(hidden=hidden, table=self.table, extra_logits=logits)
