"""The check of a user's RL objective on random groups, before any training."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from recpilot_jax.errors import require
from recpilot_jax.errors.user_code import blaming
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.objective import Groups, PerToken, group_advantages, session_losses

HISTORIES = 3


def try_objective(config: GrpoConfig, length: int) -> None:
    """Refuses an objective that has the wrong shape, is not finite or has no gradient."""
    random, shape = np.random.default_rng(0), (HISTORIES, config.group_size, length)
    lengths, rewards = random.integers(1, length, (*shape[:2], 1)), random.random(shape[:2])
    lengths[-1] = rewards[-1] = 0  # Such a history only pads a batch.
    counted = np.arange(length) < lengths
    old, reference = -random.random((2, *shape), np.float32) * counted

    def loss(log_probs: PerToken) -> Array:
        advantages = group_advantages(jnp.asarray(rewards), config.scales_advantages)
        fixed = map(jnp.asarray, (old, reference, counted, rewards, advantages))
        found = session_losses(Groups(log_probs, *fixed), config)
        return jnp.where(found.weights > 0, found.losses * found.weights, 0).sum()

    with blaming(f"The objective {config.objective}"):
        value, gradient = jax.jit(jax.value_and_grad(loss))(old)
        require(
            np.isfinite(value) and np.isfinite(gradient[counted]).all(),
            "Its loss or gradient is not finite.",
        )
        require(gradient[counted].any(), "It has no gradient with respect to `log_probs`.")
