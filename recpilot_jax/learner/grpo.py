"""The GRPO step: sample a group, reward it, and update, in one jitted function."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int, Key

from recpilot_jax.batch import Batch, History
from recpilot_jax.learner import objective
from recpilot_jax.learner.config import GrpoConfig
from recpilot_jax.learner.mesh import DATA, SPLIT, WHOLE, on_each_device, row_keys, share_of_mean
from recpilot_jax.learner.optimiser import Metrics, TrainState, descend, make_optimiser
from recpilot_jax.learner.rewards import reward_parts
from recpilot_jax.policy.network import Params, PolicySpec
from recpilot_jax.policy.sampling import sample_group, score_sessions
from recpilot_jax.tokens import PAD


class Rollout(NamedTuple):
    """Sampled sessions, with all about them that stays fixed while the policy is updated."""

    history: History
    sessions: Int[Array, "B G T"]
    """All padding in a dead row."""
    old_log_probs: Float[Array, "B G T"]
    reference_log_probs: Float[Array, "B G T"]
    advantages: Float[Array, "B G"]


def roll_out(
    spec: PolicySpec,
    config: GrpoConfig,
    params: Params,
    reference: Params,
    batch: Batch,
    keys: Key[Array, "B"],
) -> tuple[Rollout, Metrics]:
    policy, frozen = spec.bind(params), spec.bind(reference)
    encoding = policy.encode(batch.history)
    samples = sample_group(
        policy, encoding, keys, config.group_size, config.temperature, config.top_p
    )
    live = jnp.asarray(batch.target[:, 0] != PAD)
    sessions = jnp.where(live[:, None, None], samples.tokens, PAD)

    parts = reward_parts(sessions, batch, frozen.embeddings(), spec.grammar)
    rewards = jnp.stack([getattr(config, f"{name}_weight") * parts[name] for name in parts]).sum(0)
    reference_log_probs, _ = score_sessions(
        frozen,
        frozen.encode(batch.history),
        sessions,
        spec.grammar.along(sessions),
        config.temperature,
    )

    per_group = {f"reward/{name}": part.mean(-1) for name, part in parts.items()} | {
        "reward": rewards.mean(-1),
        "tied_groups": objective.is_tied(rewards),
        "groups_with_hit": parts["outcome"].max(-1),
        "session_length": (sessions != PAD).sum(-1).mean(-1),
    }
    metrics = {name: share_of_mean(values, live) for name, values in per_group.items()}
    advantages = objective.group_advantages(rewards)
    rollout = Rollout(batch.history, sessions, samples.log_probs, reference_log_probs, advantages)
    return rollout, metrics | {"tokens": (sessions != PAD).sum()}


def grpo_loss(
    spec: PolicySpec, config: GrpoConfig, params: Params, rollout: Rollout
) -> tuple[Array, Metrics]:
    """The mean over trajectories of the mean over the tokens that were a choice."""
    policy, allowed = spec.bind(params), spec.grammar.along(rollout.sessions)
    log_probs, entropy = score_sessions(
        policy,
        policy.encode(rollout.history),
        rollout.sessions,
        allowed,
        config.temperature,
        with_entropy=True,
    )
    counted = allowed.is_choice()
    ratio = jnp.exp(jnp.where(counted, log_probs - rollout.old_log_probs, 0))
    gain = objective.clipped_objective(ratio, rollout.advantages, config.clip)
    kl = objective.k3_divergence(log_probs, rollout.reference_log_probs)
    per_trajectory = objective.trajectory_means(config.kl_weight * kl - gain, counted)
    return share_of_mean(per_trajectory, counted.any(-1)), {
        "kl": share_of_mean(kl, counted),
        "entropy": share_of_mean(entropy, counted),
        "clipped_share": share_of_mean(gain < ratio * rollout.advantages[..., None], counted),
    }


def make_grpo_step(
    spec: PolicySpec, config: GrpoConfig, mesh: Mesh
) -> Callable[[TrainState, Batch, Params], tuple[TrainState, Metrics]]:
    """The step takes the state, a batch and the frozen reference."""
    optimiser = make_optimiser(config, config.updates_per_batch)

    def step(state: TrainState, batch: Batch, reference: Params) -> tuple[TrainState, Metrics]:
        keys = row_keys(state.step_key(), len(batch.target))
        rollout, sampled = roll_out(spec, config, state.params, reference, batch, keys)

        def update(state: TrainState, _: None) -> tuple[TrainState, Metrics]:
            return descend(state, lambda p: grpo_loss(spec, config, p, rollout), optimiser)

        state, updates = lax.scan(update, state, length=config.updates_per_batch)
        metrics = lax.psum(sampled, DATA) | jax.tree.map(jnp.mean, updates)
        return state._replace(step=state.step + 1), metrics

    return jax.jit(on_each_device(step, mesh, (WHOLE, SPLIT, WHOLE), WHOLE), donate_argnums=0)
