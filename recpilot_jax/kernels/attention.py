"""Causal attention over packed rows, which never holds a row's length squared.

A fused kernel takes no mask between the users of a row, other than as a matrix of that size. So the
first columns of the queries and keys spell out each position's user, in such a way that they add
nothing to a score within one user, and at most `-APART` to any other.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.rows import ceil_div, pad_to

Heads = Float[Array, "B L H D"]
USER_COLUMNS, APART = 8, 64.0
BASE, DIGITS = 8, 4
"""A row's 4,096 users are numbered in these digits, whose squares add up exactly in bfloat16."""
BLOCK = 128


def attention_formula(
    queries: Heads, keys: Heads, values: Heads, users: Int[Array, "B L"]
) -> Heads:
    """Computes attention to the same user's positions so far from all scores, as a reference."""
    is_seen = (users[:, :, None] == users[:, None]) & jnp.tri(users.shape[1], dtype=bool)
    scores = jnp.where(is_seen[:, None], jnp.einsum("bqhd,bkhd->bhqk", queries, keys), MASKED)
    return jnp.einsum("bhqk,bkhd->bqhd", jax.nn.softmax(scores), values)


def attention(
    queries: Heads, keys: Heads, values: Heads, users: Int[Array, "B L"], backend: str
) -> Heads:
    """Attends to the same user's positions so far. `users` numbers them within each row.

    Queries and keys are `USER_COLUMNS` narrower than values. Scores are not scaled, and must stay
    within `APART / 4` of 0. Cancelling the users' codes rounds a score by up to 0.001.
    """
    digits = users[..., None] // BASE ** jnp.arange(DIGITS) % BASE
    squares, ones = (digits**2).sum(-1, keepdims=True), jnp.ones_like(digits[..., :1])

    def joined(code: list[Array], content: Heads) -> Heads:
        columns = pad_to(jnp.concatenate(code, -1), USER_COLUMNS, 2).astype(content.dtype)
        return jnp.concatenate([columns[:, :, None].repeat(content.shape[2], 2), content], -1)

    # The codes' product is -APART times the squared distance between two users' digits.
    queries = joined([APART * x for x in (2 * digits, -squares, -ones)], queries)
    return BACKENDS[backend](queries, joined([digits, ones, squares], keys), values)


def in_blocks(function: Callable[..., Any], size: int, *arrays: Any) -> Any:
    """Calls `function` on blocks of `size` positions of [B, L, ...] arrays, and joins the results.

    The backward pass computes each block again, so only one block's intermediates are ever held.
    """
    length = jax.tree.leaves(arrays)[0].shape[1]
    count = ceil_div(length, size)

    def split(x: Array) -> Array:
        return pad_to(x, size, 1).reshape(x.shape[0], count, size, *x.shape[2:]).swapaxes(0, 1)

    def join(x: Array) -> Array:
        return x.swapaxes(0, 1).reshape(x.shape[1], count * size, *x.shape[3:])[:, :length]

    each = jax.checkpoint(lambda own: function(*own), prevent_cse=False)
    return jax.tree.map(join, lax.map(each, jax.tree.map(split, arrays)))


def _by_xla(queries: Heads, keys: Heads, values: Heads) -> Heads:
    place, keys, values = jnp.arange(keys.shape[1]), keys.swapaxes(1, 2), values.swapaxes(1, 2)

    def attend(queries: Heads, own: Int[Array, "1 Q"]) -> Heads:
        scores = jnp.einsum("bqhd,bhkd->bhqk", queries, keys, preferred_element_type=jnp.float32)
        weights = jax.nn.softmax(jnp.where(place <= own[..., None], scores, MASKED))
        return (weights.astype(values.dtype) @ values).swapaxes(1, 2)

    return in_blocks(attend, BLOCK, queries, place[None])


def _by_pallas(*heads: Heads) -> Heads:
    from jax.experimental.pallas.ops.tpu.flash_attention import flash_attention

    padded = (pad_to(x, BLOCK, 1).swapaxes(1, 2) for x in heads)
    return flash_attention(*padded, causal=True).swapaxes(1, 2)[:, : heads[0].shape[1]]


BACKENDS: dict[str, Callable[..., Heads]] = {
    "xla": _by_xla,
    "cudnn": functools.partial(
        jax.nn.dot_product_attention, scale=1.0, is_causal=True, implementation="cudnn"
    ),
    "pallas_tpu": _by_pallas,
}
FUSED = {"gpu": "cudnn", "tpu": "pallas_tpu"}
"""The name of each platform's fused attention, keyed by JAX's name for the platform."""
