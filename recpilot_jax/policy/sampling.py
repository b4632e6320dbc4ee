"""Sampling a group of sessions for each history, and scoring given sessions the same way."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, Key

from recpilot_jax.kernels.log_probs import Sums, log_probs
from recpilot_jax.kernels.top_p import draw
from recpilot_jax.policy.batch import Batch
from recpilot_jax.policy.grammar import Allowed, Prefixes
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.losses import Mean
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder, Encoding
from recpilot_jax.policy.t5 import Cache
from recpilot_jax.policy.tokens import BOS, EOS, PAD


class Samples(NamedTuple):
    """G sampled sessions for each history, with what the sampler computed at each position."""

    tokens: Int[Array, "B G T"]
    log_probs: Float[Array, "B G T"]
    """Each token's log-probability, which is 0 for a forced token.

    It reflects the temperature, the grammar and the copying of seen items, but no top-p cut.
    """
    states: Float[Array, "B G T E"]
    """The decoder states that chose the tokens."""
    normalisers: Float[Array, "B G T"]
    entropies: Float[Array, "B G T"]
    """The entropy at each position if it was asked for, and otherwise 0."""


class _Loop(NamedTuple):
    position: Int[Array, ""]
    previous: Int[Array, "B G"]
    run: Int[Array, "B G"]
    cache: Cache
    samples: Samples
    slots: Int[Array, "B G T"] | None


def fold_each(keys: Key[Array, "*shape"], numbers: Int[Array, "..."]) -> Key[Array, "*shape"]:
    """Applies `jax.random.fold_in` elementwise, with broadcasting."""
    return jnp.vectorize(jax.random.fold_in)(keys, numbers)


def sample_group(
    network: EncoderDecoder,
    encoding: Encoding,
    keys: Key[Array, "B"],
    group: int,
    temperature: float,
    top_p: float,
    *,
    with_entropy: bool = False,
) -> Samples:
    """Samples `group` sessions for each history, in one loop that stops when all have ended."""
    spec, grammar = network.spec, network.grammar(encoding)
    sample_keys = fold_each(keys[:, None], jnp.arange(group))
    backend, sample = spec.kernels.draw, network.sampled_table
    table = backend.lay_out(sample.rows if sample else network.table, spec.dtype)

    def unfinished(loop: _Loop) -> Array:
        going = (loop.previous != EOS) & (loop.previous != PAD)
        return spec.shards.any(going) & (loop.position < grammar.length)

    def step(loop: _Loop) -> _Loop:
        states, cache = network.decode_step(encoding, loop.previous, loop.cache, loop.position)
        allowed = grammar.allowed(loop.previous, loop.run, loop.position)
        prefixes = Prefixes(loop.samples.tokens, loop.position.reshape(1, 1, 1), loop.slots)
        head = network.head(encoding, states, allowed, temperature, prefixes)
        read, now = sample.in_head(head) if sample else head, fold_each(sample_keys, loop.position)
        token, log_prob, sums = draw(
            read, now, top_p, backend, laid_out=table, with_entropy=with_entropy
        )
        token = sample.tokens(token) if sample else token
        samples = jax.tree.map(
            lambda so_far, new: lax.dynamic_update_index_in_dim(so_far, new, loop.position, 2),
            loop.samples,
            Samples(token, log_prob, states, *sums),
        )
        slots = network.with_slots(head, prefixes._replace(sessions=samples.tokens)).slots
        run = grammar.next_run(loop.run, token)
        return _Loop(loop.position + 1, token, run, cache, samples, slots)

    shape = (len(keys), group, grammar.length)
    empty = Samples(
        jnp.full(shape, PAD, jnp.int32),
        jnp.zeros(shape),
        jnp.zeros((*shape, spec.config.width), spec.dtype),
        jnp.zeros(shape),
        jnp.zeros(shape),
    )
    start = jnp.full(shape[:2], BOS, jnp.int32)
    first = _Loop(jnp.int32(0), start, start, network.empty_cache(*shape[:2]), empty, empty.tokens)
    return lax.while_loop(unfinished, step, first).samples


def score_sessions(
    network: EncoderDecoder,
    encoding: Encoding,
    sessions: Int[Array, "B G T"],
    allowed: Allowed,
    temperature: float = 1.0,
    *,
    drop: Dropout | None = None,
    with_entropy: bool = False,
    sampled: Samples | None = None,
) -> tuple[Float[Array, "B G T"], Float[Array, "B G T"]]:
    """Returns the log-probability of each token of `sessions`, and each position's entropy.

    The results match `sample_group`'s. If the same weights drew these sessions, give its result as
    `sampled`: reusing its softmax normalisers saves one pass over the item table.
    """
    states, known = network.decode(encoding, sessions, drop), None
    if sampled is not None:
        # The sums are of the sampler's states, which in bfloat16 are rounded differently.
        states = sampled.states + (states - lax.stop_gradient(states))
        known = Sums(sampled.normalisers, sampled.entropies)
    states, allowed, tokens, known = jax.tree.map(
        lambda x: lax.collapse(x, 1, 3), (states, allowed, sessions, known)
    )
    head = network.head(encoding, states, allowed, temperature, Prefixes.all_of(sessions))
    if sample := network.sampled_table:
        head, tokens = sample.in_head(head), sample.numbers(tokens)
    backend = network.spec.kernels.log_probs
    chosen, entropy = log_probs(head, tokens, backend, with_entropy=with_entropy, known=known)
    return chosen.reshape(sessions.shape), entropy.reshape(sessions.shape)


def session_loss(network: EncoderDecoder, encoding: Encoding, batch: Batch, drop: Dropout) -> Mean:
    """Returns the next-token cross-entropy of the sessions that really followed the histories."""
    targets = jnp.asarray(batch.target)[:, None]
    allowed = network.spec.grammar.in_training(targets)
    log_probs, _ = score_sessions(network, encoding, targets, allowed, drop=drop)
    return Mean.of(-log_probs, allowed.is_choice())


def last_item_position(sessions: Int[Array, "*shape T"], first_item: int) -> Int[Array, "*shape"]:
    """Returns the position of each session's last item.

    It is 0 for a session with no item, which only a policy with no grammar writes.
    """
    return jnp.where(sessions >= first_item, jnp.arange(sessions.shape[-1]), 0).max(-1)


def last_item(sessions: Int[Array, "*shape T"], first_item: int) -> Int[Array, "*shape"]:
    position = last_item_position(sessions, first_item)
    return jnp.take_along_axis(sessions, position[..., None], -1)[..., 0]
