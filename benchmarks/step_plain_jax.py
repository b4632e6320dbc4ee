"""GRPO as it is usually written in JAX: jitted and cached, with whole logits.

It shares our network, rewards and optimiser, so it differs only in the work over the item table.
Top-p is by binary search, as in T5X.
"""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, Key
from workloads import Workload

from recpilot_jax.batch import Batch
from recpilot_jax.learner import objective
from recpilot_jax.learner.optimiser import make_optimiser
from recpilot_jax.learner.rewards import reward_parts
from recpilot_jax.policy.network import Params, Policy
from recpilot_jax.tokens import BOS, FIRST_ACTION


def _logits(policy: Policy, states: Float[Array, "*rows E"]) -> Float[Array, "*rows V"]:
    table = policy.token_embedder.embedding[...].astype(states.dtype)
    flat = states.reshape(-1, states.shape[-1]) * states.shape[-1] ** -0.5
    logits = jnp.matmul(flat, table.T, preferred_element_type=jnp.float32)
    logits = jnp.where(jnp.arange(len(table)) >= FIRST_ACTION, logits, -1e30)
    return logits.reshape(*states.shape[:-1], -1)


def cut_to_top_p(logits: Float[Array, "*rows V"], top_p: float) -> Float[Array, "*rows V"]:
    """Finds, a bit at a time, the highest float32 with at least `top_p` of mass at or above it."""
    probs = jax.nn.softmax(logits)

    def try_bit(i: Array, bits: Array) -> Array:
        raised = bits | (1 << (29 - i))
        above = jnp.where(probs >= raised.view(jnp.float32), probs, 0).sum(-1, keepdims=True)
        return jnp.where(above >= top_p, raised, bits)

    bits = lax.fori_loop(0, 30, try_bit, jnp.zeros((*probs.shape[:-1], 1), jnp.int32))
    return jnp.where(probs >= bits.view(jnp.float32), logits, -1e30)


def _sample(
    workload: Workload, params: Params, batch: Batch, key: Key[Array, ""]
) -> Int[Array, "B G T"]:
    policy = workload.spec.bind(params)
    encoding, shape = policy.encode(batch.history), (len(batch.target), workload.grpo.group_size)

    def step(carry: tuple, position: Array) -> tuple[tuple, Array]:
        states, cache = policy.decode_step(encoding, *carry, position)
        logits = _logits(policy, states)
        if workload.top_p < 1:
            logits = cut_to_top_p(logits, workload.top_p)
        token = jax.random.categorical(jax.random.fold_in(key, position), logits)
        return (token, cache), token

    start = jnp.full(shape, BOS, jnp.int32), policy.empty_cache(*shape)
    return lax.scan(step, start, jnp.arange(workload.policy.session_length))[1].transpose(1, 2, 0)


def loss(
    workload: Workload,
    params: Params,
    reference: Params,
    batch: Batch,
    sessions: Int[Array, "B G T"],
) -> Array:
    def log_probs(policy: Policy) -> Float[Array, "B G T"]:
        logits = _logits(policy, policy.decode(policy.encode(batch.history), sessions))
        return -optax.softmax_cross_entropy_with_integer_labels(logits, sessions)

    spec, config = workload.spec, workload.grpo
    parts = reward_parts(sessions, batch, reference["token_embedder"]["embedding"], spec)
    advantages = objective.group_advantages(sum(parts.values()))
    new = log_probs(spec.bind(params))
    ratio = jnp.exp(new - lax.stop_gradient(new))
    kl = objective.k3_divergence(new, log_probs(spec.bind(reference)))
    gain = objective.clipped_objective(ratio, advantages, config.clip)
    return (config.kl_weight * kl - gain).mean()


def make_step(workload: Workload) -> Callable[[], int]:
    optimiser, (params, reference) = make_optimiser(workload.grpo), workload.weights()
    state, batch = (params, optimiser.init(params), jax.random.key(2)), workload.batch()

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: tuple, reference: Params, batch: Batch) -> tuple[tuple, Array]:
        params, opt_state, key = state
        key, now = jax.random.split(key)
        sessions = _sample(workload, params, batch, now)
        grads = jax.grad(loss, 1)(workload, params, reference, batch, sessions)
        updates, opt_state = optimiser.update(grads, opt_state, params)
        return (optax.apply_updates(params, updates), opt_state, key), sessions

    def run() -> int:
        nonlocal state
        state, sessions = jax.block_until_ready(step(state, reference, batch))
        return sessions.size

    return run
