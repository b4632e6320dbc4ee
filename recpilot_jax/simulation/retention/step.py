"""The jitted GRPO step, in which the policy ranks items and simulated shoppers visit the ranking.

A rollout is a ranking, sampled without replacement from the policy's likeliest items and cut into
pages. Its reward is the whole visit's, and its loss covers only the pages that the shopper saw.
"""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED, Head, token_logits
from recpilot_jax.kernels.log_probs import log_normaliser
from recpilot_jax.learner import objective
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.optimiser import make_optimiser
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.candidates import by_purchase_head, list_head
from recpilot_jax.policy.spec import Params, PolicySpec
from recpilot_jax.simulation.environment import Layout
from recpilot_jax.simulation.shoppers.base import EMPTY, Played

SHORTLIST = 3
"""GRPO samples a ranking from the model's top items: this many per item that a visit shows."""


class ShopperBatch(NamedTuple):
    """A batch of simulated shoppers: their indices, histories and bit masks of excluded items."""

    rows: Int[Any, "B"]
    history: OrderedHistory
    barred: Int[Any, "words tokens"]


class Frozen(NamedTuple):
    """The arrays that GRPO on simulated visits never changes, such as the KL reference weights."""

    reference: Params
    people: Any
    items: Int[Any, "tokens"]
    """For each model token, its index in `World.item_ids`, or -1 if the simulation lacks it."""


@dataclasses.dataclass(frozen=True, eq=False)
class VisitGrpo:
    """The jitted training and validation steps of GRPO on simulated visits."""

    spec: PolicySpec
    config: GrpoConfig
    layout: Layout
    play: Callable[..., Played]

    @functools.cached_property
    def optimiser(self) -> optax.GradientTransformation:
        return make_optimiser(Rates.of(self.config), norm=optax.tree.norm)

    @property
    def _slots(self) -> int:
        return self.layout.pages * self.layout.page_size

    def _head(self, params: Params, batch: ShopperBatch) -> Head:
        return list_head(self.spec.bind(params), batch.history).without(batch.barred)

    def _shortlist(self, head: Head, fixed: Frozen) -> tuple[Int[Array, "B K"], Int[Array, "B K"]]:
        """Returns the model's top item tokens and their simulator item indices, -1 if excluded."""
        count = max(SHORTLIST * self._slots, 10)
        scores, tokens = by_purchase_head(self.spec, lax.stop_gradient(head), count)
        return tokens, jnp.where(scores > MASKED / 2, fixed.items[tokens], EMPTY)

    def _played(
        self, fixed: Frozen, rows: Array, ranked: Int[Array, "B G K"], key: Array
    ) -> Played:
        room = (0, 0), (0, 0), (0, max(self._slots - ranked.shape[-1], 0))
        plans = jnp.pad(ranked, room, constant_values=EMPTY)[..., : self._slots]
        return self.play(
            fixed.people, rows, plans.reshape(*plans.shape[:2], self.layout.pages, -1), key
        )

    def _log_probs(self, head: Head, tokens: Int[Array, "B K"]) -> Float[Array, "B K"]:
        normaliser = log_normaliser(head, self.spec.kernels.log_probs)
        return (token_logits(head, tokens[:, None])[:, 0] - normaliser).clip(-100)

    def _loss(
        self, params: Params, fixed: Frozen, batch: ShopperBatch, key: Array, kl_weight: float
    ) -> Float[Array, ""]:
        config, keys = self.config, jax.random.split(key)
        head = self._head(fixed.reference | params, batch)
        tokens, items = self._shortlist(head, fixed)
        log_probs = self._log_probs(head, tokens)
        reference = self._log_probs(self._head(fixed.reference, batch), tokens)

        logits = log_probs[:, None] / config.temperature
        noise = jax.random.gumbel(keys[0], (len(tokens), config.group_size, tokens.shape[1]))
        order = jnp.argsort(-lax.stop_gradient(logits) - noise)

        def ordered(values: Array) -> Array:
            return jnp.take_along_axis(values.reshape(len(tokens), 1, -1), order, -1)

        played = self._played(fixed, batch.rows, ordered(items), keys[1])
        seen = jnp.arange(order.shape[-1]) < played.pages[..., None] * self.layout.page_size
        seen &= ordered(items) != EMPTY
        drawn = ordered(logits) - lax.cumlogsumexp(ordered(logits), 2, reverse=True)
        ratio = jnp.exp(drawn - lax.stop_gradient(drawn))  # 1, as a batch is used only once.
        advantages = objective.group_advantages(played.reward, config.scales_advantages)
        advantages /= advantages.std() + 1e-6  # So the KL weight suits a reward of any scale.
        gain = objective.clipped_objective(ratio, advantages, config.clip)
        kl = ordered(objective.k3_divergence(log_probs, reference.clip(max=log_probs + 10)))
        # A plain mean over tokens would make the visits that last longer count for less.
        weight = seen.sum(-1) / self._slots
        return (weight * objective.trajectory_means(kl_weight * kl - gain, seen)).mean()

    @functools.partial(jax.jit, static_argnums=0)
    def step(
        self,
        params: Params,
        state: Any,
        fixed: Frozen,
        batch: ShopperBatch,
        key: Array,
        kl_weight: float,
    ) -> tuple[Params, Any]:
        """Takes one GRPO step, on a group of rankings sampled for each simulated shopper."""
        grads = jax.grad(self._loss)(params, fixed, batch, key, kl_weight)
        updates, state = self.optimiser.update(grads, state, params)
        return optax.apply_updates(params, updates), state

    @functools.partial(jax.jit, static_argnums=0)
    def validate(
        self, params: Params, fixed: Frozen, batch: ShopperBatch, keys: Array
    ) -> tuple[Float[Array, "B"], Int[Array, "B K"]]:
        """Returns each shopper's mean visit reward under the greedy ranking, and that ranking."""
        _, items = self._shortlist(self._head(fixed.reference | params, batch), fixed)
        visits = jax.vmap(lambda key: self._played(fixed, batch.rows, items[:, None], key))(keys)
        return visits.reward.mean((0, 2)), items
