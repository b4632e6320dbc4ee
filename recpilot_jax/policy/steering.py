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
"""The keys, in a network's parameters, of the steering weights and the items' reward values."""
GAIN = 20.0
"""The steering weights are multiplied by this, so that they learn within a short GRPO stage."""
LEVELS = np.linspace(0.1, 1.2, 12, dtype=np.float32)
"""Fractions of a full basket, such as a budget. Steering sees which the basket so far exceeds."""
WIDTH_UNIT = 32
"""In bfloat16, the GPU kernels need an embedding width that is a multiple of this."""


class RewardValues(NamedTuple):
    """Each token's value, such as its price, for each of R custom rewards. Rare items have one."""

    values: Float[Array, "tokens R"]
    scores: Float[Array, "tokens R"]
    """The logarithm of each token's value for each reward, standardised over the items."""
    scales: Float[Array, "R"]
    """For each reward, the summed item values of a full basket, such as the budget."""

    def features(self, ids: Int[Array, "*shape"]) -> Float[Array, "*shape 2R"]:
        amounts = jnp.clip(self.values[ids] / self.scales, -1, 1)
        return jnp.concatenate([self.scores[ids], 4 * amounts], -1)


def steering_shapes(tokens: Tokens, items: int, rewards: int, width: int) -> dict[str, Any]:
    """Returns the shapes of the steering arrays. `items` counts out-of-vocabulary items too."""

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
    """Appends each item's reward features to its embedding, so one product gives steered logits."""
    features = values.features(shards.first(table) + jnp.arange(len(table)))
    return kernel_width(jnp.hstack([table, features]), dtype)


def kernel_width(table: Float[Array, "V E"], dtype: Any) -> Float[Array, "V W"]:
    """Pads a table's rows with zeros, to a width that the kernels can multiply in `dtype`."""
    return pad_to(table, 1 if dtype == jnp.float32 else WIDTH_UNIT, axis=1)


class Steering(NamedTuple):
    """The weights that shift item logits towards custom rewards, with the items' reward values."""

    weights: dict[str, Array]
    rewards: RewardValues
    table: Float[Array, "V E+F"]

    def of_list(self, head: Head) -> Head:
        """Shifts the logits that rank items by the items' reward values, alike for every user."""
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
        """Shifts next-token logits towards the rewards, by decoder state and the items so far.

        Every item's logit is shifted by its reward features. An item of the history also has a term
        for each earlier item with the same reward value, and one for taking the basket's total past
        a full basket's. The other items of the sampled sessions, last in `head.extra_ids`, get
        neither term: the sampler drew them from the item table, and scoring must give the same
        probabilities.
        """
        values, scales, count = self.rewards.values, self.rewards.scales, len(self.rewards.scales)
        sessions, positions, _ = prefixes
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
