"""Generates sessions that end in given items, by editing sessions that were sampled freely."""

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.policy.grammar import Grammar
from recpilot_jax.policy.networks.encoder_decoder import EncoderDecoder, Encoding
from recpilot_jax.policy.sampling import last_item, score_sessions
from recpilot_jax.policy.tokens import PAD


def paths_to(
    network: EncoderDecoder,
    encoding: Encoding,
    samples: Int[Array, "B N T"],
    ends: Int[Array, "B K"],
    temperature: float,
) -> tuple[Int[Array, "B K T"], Float[Array, "B K"]]:
    """Returns, for each item of `ends`, a session that ends in it and its log-probability.

    If one of the sampled sessions `samples` ends in the item, it is used. Otherwise the sample with
    the most similar items is taken, and the wanted item is swapped with that sample's last item
    wherever either occurs. So the result has the actions and the length of a sampled session. An
    item below 0 gets only padding.
    """
    first_item = network.spec.tokens.first_item
    is_item, endings = samples >= first_item, last_item(samples, first_item)
    mean_direction = (_directions(network, samples) * is_item[..., None]).sum(2)
    mean_direction /= jnp.maximum(is_item.sum(-1, keepdims=True), 1)
    likeness = _directions(network, jnp.maximum(ends, 0)) @ mean_direction.swapaxes(1, 2)
    fitness = likeness + 4 * (endings[:, None] == ends[..., None]) + 4 * is_item.any(-1)[:, None]
    chosen = fitness.argmax(-1)

    paths = jnp.take_along_axis(samples, chosen[..., None], 1)
    old, new = jnp.take_along_axis(endings, chosen, 1)[..., None], ends[..., None]
    paths = jnp.where(paths == old, new, jnp.where(paths == new, old, paths))
    grammar = network.grammar(encoding)
    paths = jnp.where(new < 0, PAD, _looking_first(paths, new, grammar))
    allowed = grammar.along(paths)
    log_probs, _ = score_sessions(network, encoding, paths, allowed, temperature)
    return paths, jnp.where(allowed.is_choice(), log_probs, 0).sum(-1)


def _looking_first(
    paths: Int[Array, "B K T"], ends: Int[Array, "B K 1"], grammar: Grammar
) -> Int[Array, "B K T"]:
    """Makes each session view its final item `ends` before buying, in place of its last view."""
    first_item = grammar.tokens.first_item
    is_look = (paths >= first_item) & (grammar.runs(paths) != grammar.tokens.purchase)
    looked_at = jnp.where(is_look, paths, PAD)
    is_last = looked_at == last_item(looked_at, first_item)[..., None]
    return jnp.where(is_look & is_last & ~(looked_at == ends).any(-1, keepdims=True), ends, paths)


def _directions(
    network: EncoderDecoder, tokens: Int[Array, "B *rest"]
) -> Float[Array, "B *rest D"]:
    rows = network.embed(tokens)[..., network.spec.traits.direction].astype(jnp.float32)
    return rows / jnp.maximum(jnp.linalg.norm(rows, axis=-1, keepdims=True), 1e-6)
