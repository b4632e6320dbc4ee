"""The equations of GRPO and of the other RL objectives, which `GrpoConfig.objective` names."""

import pkgutil
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from recpilot_jax.errors import require
from recpilot_jax.learner.config import GrpoConfig

PerToken = Float[Array, "B G T"]
PerSession = Float[Array, "B G"]


class Groups(NamedTuple):
    """What an objective is given: G sampled sessions of T tokens, for each of B histories.

    Attributes:
        log_probs: Each token's log-probability under the weights being trained. Only this has a
            gradient.
        old_log_probs: The same under the weights that sampled the sessions.
        reference_log_probs: The same under the supervised weights.
        counted: Whether the policy chose the token. Padding and the tokens that the grammar forced
            are not counted, and all their log-probabilities are 0.
        rewards: Each session's weighted sum of rewards.
        advantages: The reward less its group's mean, and over the group's standard deviation if
            `GrpoConfig.scales_advantages` is true.
    """

    log_probs: PerToken
    old_log_probs: PerToken
    reference_log_probs: PerToken
    counted: Bool[Array, "B G T"]
    rewards: PerSession
    advantages: PerSession

    def token_mean(self, values: PerToken) -> PerSession:
        """Returns each session's mean over its counted tokens.

        Args:
            values: A value for each token.
        """
        return trajectory_means(values, self.counted)

    @property
    def log_ratios(self) -> PerToken:
        """The log of each token's probability now, over its probability when it was sampled."""
        return self.log_probs - self.old_log_probs

    @property
    def kl(self) -> PerToken:
        """Each token's k3 estimate of the KL divergence from the supervised policy."""
        return k3_divergence(self.log_probs, self.reference_log_probs)


class SessionLosses(NamedTuple):
    """What an objective returns. A step minimises the weighted mean over all devices' sessions.

    Attributes:
        losses: Each session's loss.
        weights: Each session's weight in the mean. The weights get no gradient.
        clipped: The share of each session that was clipped, which is logged as `clipped_share`.
    """

    losses: PerSession
    weights: PerSession | float = 1.0
    clipped: PerSession | float = 0.0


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


def clipped_objective(
    ratio: PerToken, advantages: PerSession, clip: float, clip_high: float | None = None
) -> PerToken:
    advantages, clipped = advantages[..., None], jnp.clip(ratio, 1 - clip, 1 + (clip_high or clip))
    return jnp.minimum(ratio * advantages, clipped * advantages)


def k3_divergence(log_probs: PerToken, reference_log_probs: PerToken) -> PerToken:
    """The non-negative estimate of KL(policy || reference) from the policy's own samples."""
    log_ratio = reference_log_probs - log_probs
    return jnp.expm1(log_ratio) - log_ratio


def trajectory_means(values: PerToken, counted: Bool[Array, "B G T"]) -> Float[Array, "B G"]:
    return jnp.where(counted, values, 0).sum(-1) / jnp.maximum(counted.sum(-1), 1)


def _clipped(log_ratios: PerToken, groups: Groups, config: GrpoConfig) -> tuple[PerToken, Array]:
    """Returns the clipped objective of some ratios, and where the clip has cut off its gradient."""
    ratio = jnp.exp(log_ratios)
    gain = clipped_objective(ratio, groups.advantages, config.clip, config.clip_high)
    return gain, gain < ratio * groups.advantages[..., None]


def grpo(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """GRPO (Shao et al., 2024): a ratio for each token, averaged within each session."""
    gain, is_clipped = _clipped(groups.log_ratios, groups, config)
    losses = groups.token_mean(config.kl_weight * groups.kl - gain)
    return SessionLosses(losses, clipped=groups.token_mean(is_clipped))


def dr_grpo(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """Dr. GRPO (Liu et al., 2025): a session's sum over tokens is divided by a constant."""
    found = grpo(groups, config)
    return found._replace(losses=found.losses * groups.counted.mean(-1))


def dapo(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """DAPO (Yu et al., 2025): the mean is over all tokens of the groups whose rewards differ."""
    weights = groups.counted.sum(-1) * ~is_tied(groups.rewards)[:, None]
    return grpo(groups, config)._replace(weights=weights)


def gspo(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """GSPO (Zheng et al., 2025): a session's ratio is the geometric mean of its tokens'."""
    log_ratio, kl = map(groups.token_mean, (groups.log_ratios, groups.kl))
    return _by_session(log_ratio, kl, groups, config)


def trajectory(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """RecPilot's form of GRPO: the ratio and the KL are those of a whole trajectory."""
    return _by_session(groups.log_ratios.sum(-1), groups.kl.sum(-1), groups, config)


def _by_session(
    log_ratio: PerSession, kl: PerSession, groups: Groups, config: GrpoConfig
) -> SessionLosses:
    gain, is_clipped = (x[..., 0] for x in _clipped(log_ratio[..., None], groups, config))
    return SessionLosses(config.kl_weight * kl - gain, clipped=is_clipped)


OBJECTIVES = {x.__name__: x for x in (grpo, trajectory, dr_grpo, dapo, gspo)}


def session_losses(groups: Groups, config: GrpoConfig) -> SessionLosses:
    """Calls the config's objective. A session that only pads the batch gets a weight of 0."""
    name, shape = config.objective, groups.rewards.shape
    require(
        name in OBJECTIVES or not name.isidentifier(),
        f"GrpoConfig.objective is one of {', '.join(OBJECTIVES)}, or your own module.function.",
    )
    found = (OBJECTIVES.get(name) or pkgutil.resolve_name(name))(groups, config)
    found = found if isinstance(found, SessionLosses) else SessionLosses(found)
    for field, value in found._asdict().items():
        own = value.shape if isinstance(value, jax.Array) else type(value).__name__
        require(
            own == shape or (field != "losses" and isinstance(value, int | float)),
            f"Its {field} must be an array of the shape [histories, group], {shape}, not {own}.",
        )
    return found._replace(weights=found.weights * groups.counted.any(-1))
