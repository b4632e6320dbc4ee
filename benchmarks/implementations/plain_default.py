"""The default network's steps in plain JAX: the same network and losses, with whole logits."""

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, Key
from workloads import Workload

from implementations import Call, ours
from implementations.plain_jax import descending
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.learner import objective
from recpilot_jax.learner.grpo import total_reward
from recpilot_jax.learner.mesh import WHOLE, on_each_device
from recpilot_jax.learner.rewards import reward_parts
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Prefixes
from recpilot_jax.policy.networks.causal.network import CausalNetwork
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.tokens import BOS, PAD

Sessions = Int[Array, "B G T"]


def _sample(policy: CausalNetwork, batch: Batch, group: int, key: Key[Array, ""]) -> Sessions:
    encoding, shape = policy.encode(batch.history), (len(batch.target), group)
    grammar = policy.grammar(encoding)

    def step(position: Array, carry: tuple) -> tuple:
        sessions, previous, run, cache = carry
        states, cache = policy.decode_step(encoding, previous, cache, position)
        written = Prefixes(sessions, position.reshape(1, 1, 1))
        head = policy.head(encoding, states, grammar.allowed(previous, run, position), 1.0, written)
        token = jax.random.categorical(jax.random.fold_in(key, position), whole_logits(head))
        return sessions.at[..., position].set(token), token, grammar.next_run(run, token), cache

    nothing, start = jnp.full((*shape, grammar.length), PAD), jnp.full(shape, BOS, jnp.int32)
    carry = nothing, start, start, policy.empty_cache(*shape)
    return lax.fori_loop(0, grammar.length, step, carry)[0]


def _log_probs(policy: CausalNetwork, batch: Batch, sessions: Sessions) -> Float[Array, "B G T"]:
    encoding = policy.encode(batch.history)
    by_token = policy.decode(encoding, sessions), policy.spec.grammar.along(sessions), sessions
    states, allowed, tokens = jax.tree.map(lambda x: lax.collapse(x, 1, 3), by_token)
    written = Prefixes(sessions, jnp.arange(sessions.shape[-1])[None, None])
    logits = whole_logits(policy.head(encoding, states, allowed, 1.0, written))
    found = -optax.softmax_cross_entropy_with_integer_labels(logits, tokens)
    return jnp.where(allowed.is_choice(), found, 0).reshape(sessions.shape)


def loss(
    workload: Workload, params: Params, reference: Params, batch: Batch, sessions: Sessions
) -> Array:
    spec, config, policy = workload.spec, workload.grpo, workload.spec.bind(params)
    parts = reward_parts(sessions, batch, reference["token_embedder"]["embedding"], spec)
    rewards, _ = total_reward(spec, config, sessions, batch, parts, None)
    advantages = objective.group_advantages(rewards, config.scales_advantages)
    new = _log_probs(policy, batch, sessions)
    kl = objective.k3_divergence(new, _log_probs(spec.bind(reference), batch, sessions))
    ratio, counted = jnp.exp(new - lax.stop_gradient(new)), spec.grammar.along(sessions).is_choice()
    gain = objective.clipped_objective(ratio, advantages, config.clip)
    return objective.trajectory_means(config.kl_weight * kl - gain, counted).mean()


def grpo(workload: Workload) -> Call:
    """Trains the decoder alone, as ours does, so it too computes no gradient of the table."""

    def gradient(decoder: Params, key: Key[Array, ""], reference: Params, batch: Batch) -> Params:
        sessions = _sample(workload.spec.bind(reference | decoder), batch, workload.group, key)
        return jax.grad(lambda x: loss(workload, reference | x, reference, batch, sessions))(
            decoder
        )

    _, _, _, reference = ours.grpo_inputs(workload)
    batch, reference = workload.batch(), jax.device_get(reference)
    decoder = jax.device_put({name: reference[name] for name in CausalNetwork.decoder_weights})
    on_one = on_each_device(gradient, ours.one_device(), WHOLE, WHOLE)
    return descending(
        on_one, workload.grpo, batch.target.size * workload.group, decoder, reference, batch
    )


def supervised(workload: Workload) -> Call:
    """With the exact softmax, our own step holds whole logits and updates every row."""
    return ours.supervised(workload, negatives=0)
