"""The plain JAX implementation: jitted and with a decoding cache, but holding full logits.

It shares our network, rewards and optimiser, so it differs only in the work over the item table.
Top-p is by binary search, as in T5X.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jax import lax
from jaxtyping import Array, Float, Int, Key
from workloads import INFERENCE, PAPER_SUPERVISED, Workload

from implementations import Call
from recpilot_jax.learner import objective
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.learner.cpu import keeping_freed_memory
from recpilot_jax.learner.optimiser import make_optimiser
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.rewards import reward_parts
from recpilot_jax.policy.batch import Batch, History
from recpilot_jax.policy.networks.paper import PaperNetwork
from recpilot_jax.policy.spec import Params
from recpilot_jax.policy.tokens import BOS, FIRST_ACTION


def _logits(
    policy: PaperNetwork, states: Float[Array, "*rows E"], first: int = FIRST_ACTION
) -> Float[Array, "*rows V"]:
    table = policy.token_embedder.embedding[...].astype(states.dtype)
    flat = states.reshape(-1, states.shape[-1]) * states.shape[-1] ** -0.5
    logits = jnp.matmul(flat, table.T, preferred_element_type=jnp.float32)
    logits = jnp.where(jnp.arange(len(table)) >= first, logits, -1e30)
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


class _Drawn(NamedTuple):
    tokens: Int[Array, "B G T"]
    log_probs: Float[Array, "B G T"]
    states: Float[Array, "B G T E"]


def _sample(
    workload: Workload, group: int, params: Params, history: History, key: Key[Array, ""]
) -> _Drawn:
    """Samples a group for each history. XLA drops the work for any result that goes unread."""
    policy = workload.spec.bind(params)
    encoding, shape = policy.encode(history), (len(history.tokens), group)

    def step(carry: tuple, position: Array) -> tuple[tuple, _Drawn]:
        states, cache = policy.decode_step(encoding, *carry, position)
        logits = _logits(policy, states)
        kept = cut_to_top_p(logits, workload.top_p) if workload.top_p < 1 else logits
        token = jax.random.categorical(jax.random.fold_in(key, position), kept)
        log_prob = -optax.softmax_cross_entropy_with_integer_labels(logits, token)
        return (token, cache), _Drawn(token, log_prob, states)

    start = jnp.full(shape, BOS, jnp.int32), policy.empty_cache(*shape)
    _, drawn = lax.scan(step, start, jnp.arange(workload.policy.session_length))
    return jax.tree.map(lambda x: jnp.moveaxis(x, 0, 2), drawn)


def _log_probs(
    policy: PaperNetwork, history: History, sessions: Int[Array, "B G T"], first: int = FIRST_ACTION
) -> Float[Array, "B G T"]:
    logits = _logits(policy, policy.decode(policy.encode(history), sessions), first)
    return -optax.softmax_cross_entropy_with_integer_labels(logits, sessions)


def loss(
    workload: Workload,
    params: Params,
    reference: Params,
    batch: Batch,
    sessions: Int[Array, "B G T"],
) -> Array:
    spec, config = workload.spec, workload.grpo
    parts = reward_parts(sessions, batch, reference["token_embedder"]["embedding"], spec)
    advantages = objective.group_advantages(sum(parts.values()))
    new = _log_probs(spec.bind(params), batch.history, sessions)
    ratio = jnp.exp(new - lax.stop_gradient(new))
    kl = objective.k3_divergence(new, _log_probs(spec.bind(reference), batch.history, sessions))
    gain = objective.clipped_objective(ratio, advantages, config.clip)
    return (config.kl_weight * kl - gain).mean()


def supervised_loss(workload: Workload, params: Params, batch: Batch) -> Array:
    spec, targets = workload.spec, batch.target[:, None]
    return -_log_probs(spec.bind(params), batch.history, targets, spec.tokens.first_item).mean()


def grpo(workload: Workload) -> Call:
    def gradient(params: Params, key: Key[Array, ""], reference: Params, batch: Batch) -> Params:
        sessions = _sample(workload, workload.group, params, batch.history, key).tokens
        return jax.grad(loss, 1)(workload, params, reference, batch, sessions)

    (params, reference), batch = workload.weights(), workload.batch()
    tokens = batch.target.size * workload.group
    return descending(gradient, workload.grpo, tokens, params, reference, batch)


def supervised(workload: Workload) -> Call:
    def gradient(params: Params, _: Key[Array, ""], batch: Batch) -> Params:
        return jax.grad(supervised_loss, 1)(workload, params, batch)

    batch = workload.full_batch()
    return descending(gradient, PAPER_SUPERVISED, batch.target.size, workload.weights()[0], batch)


def sampling(workload: Workload) -> Call:
    return workload.repeating(lambda *inputs: _sample(workload, workload.group, *inputs).tokens)


def inference(workload: Workload) -> Call:
    """Ranks items by their best log-likelihood as a sample's last token."""

    def rank(params: Params, history: History, key: Key[Array, ""]) -> tuple[Array, Array]:
        drawn, first_item = (
            _sample(workload, INFERENCE.samples, params, history, key),
            workload.spec.tokens.first_item,
        )
        last = jax.nn.log_softmax(_logits(workload.spec.bind(params), drawn.states[:, :, -1]))
        scores = (last + drawn.log_probs[..., :-1].sum(-1, keepdims=True)).max(1)
        return drawn.tokens, lax.top_k(scores[:, first_item:], INFERENCE.k)[1]

    return workload.repeating(rank)


def descending(
    gradient: Callable[..., Params], config: StageConfig, tokens: int, params: Params, *rest: object
) -> Call:
    optimiser, rest = make_optimiser(Rates.of(config), norm=optax.tree.norm), jax.device_put(rest)
    state = params, optimiser.init(params), jax.random.key(2)

    @functools.partial(jax.jit, donate_argnums=0)
    def step(state: tuple, *rest: object) -> tuple:
        params, opt_state, key = state
        key, now = jax.random.split(key)
        updates, opt_state = optimiser.update(gradient(params, now, *rest), opt_state, params)
        return optax.apply_updates(params, updates), opt_state, key

    def call() -> int:
        nonlocal state
        with keeping_freed_memory():
            state = jax.block_until_ready(step(state, *rest))
        return tokens

    return call
