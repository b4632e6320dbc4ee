"""GRPO's equations."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

PerToken = Float[Array, "B G T"]


def is_tied(rewards: Float[Array, "B G"]) -> Bool[Array, "B"]:
    """Whether a group's rewards differ by no more than float32 rounding."""
    return jnp.ptp(rewards, -1) <= 1e-6 * jnp.abs(rewards).max(-1)


def group_advantages(rewards: Float[Array, "B G"], scaled: bool = True) -> Float[Array, "B G"]:
    """Returns (reward - group mean) / group std, and exactly 0 in a group of equal rewards.

    Without `scaled` there is no division, so a group whose rewards hardly differ counts little.
    """
    centred = rewards - rewards.mean(-1, keepdims=True)
    spread = jnp.maximum(rewards.std(-1, keepdims=True), 1e-12) if scaled else 1
    return jnp.where(is_tied(rewards)[:, None], 0, centred / spread)


def clipped_objective(ratio: PerToken, advantages: Float[Array, "B G"], clip: float) -> PerToken:
    advantages = advantages[..., None]
    return jnp.minimum(ratio * advantages, jnp.clip(ratio, 1 - clip, 1 + clip) * advantages)


def k3_divergence(log_probs: PerToken, reference_log_probs: PerToken) -> PerToken:
    """The non-negative estimate of KL(policy || reference) from the policy's own samples."""
    log_ratio = reference_log_probs - log_probs
    return jnp.expm1(log_ratio) - log_ratio


def trajectory_means(values: PerToken, counted: Bool[Array, "B G T"]) -> Float[Array, "B G"]:
    return jnp.where(counted, values, 0).sum(-1) / jnp.maximum(counted.sum(-1), 1)
