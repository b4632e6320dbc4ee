"""Each history's K highest-scoring tokens, found without holding all the logits in memory."""

from collections.abc import Callable
from typing import Protocol, runtime_checkable

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.backends.interface import TopLogits
from recpilot_jax.kernels.backends.xla import Tile, Tiles, Xla, matmul
from recpilot_jax.kernels.head import MASKED, Bits, Head, is_set, whole_logits
from recpilot_jax.kernels.rows import QueryRows, item_mask_bits

Pool = Callable[..., Array]
"""A reduction of scores over a history's queries, such as max or log-sum-exp. It takes `axis`."""
Ranking = tuple[Float[Array, "B K"], Int[Array, "B K"]]


@runtime_checkable
class Ranks(Protocol):
    """A back end that finds a softmax's top logits and normaliser in one pass over the items."""

    def top_logits(self, rows: QueryRows, k: int, floors: Float[Array, "N"]) -> TopLogits:
        """An item whose logit is below its query's floor may be left out."""


def top_k_formula(head: Head, offsets: Float[Array, "B R"], pool: Pool, k: int) -> Ranking:
    """Computes each history's `k` best scores and tokens from the full logits, as a reference."""
    scores, ids = lax.top_k(pool(whole_logits(head) + offsets[..., None], axis=1), k)
    return scores, ids


def top_k(head: Head, offsets: Float[Array, "B R"], pool: Pool, k: int, backend: Xla) -> Ranking:
    """Returns each history's K best scores and token ids, best first. Ties go to the lower id.

    A token's score is `pool(logit + offset)` over the history's softmaxes in `head`.
    """
    shards = head.shards
    of_table = _of_shard(head.gathered(), shards.gathered(offsets), pool, k, backend)
    scores, ids = (lax.collapse(x, 1) for x in shards.stacked(of_table))
    extras = pool(head.extra_logits + offsets[..., None], axis=1), head.extra_ids
    return _merge((scores, ids), extras, k)


def likeliest(head: Head, k: int, backend: Ranks) -> Ranking:
    """Returns the log-probabilities and ids of each history's K likeliest tokens, best first.

    `head` must have one softmax for each history, over all tokens. Ties go to the lower id.
    """
    shards, gathered = head.shards, head.gathered()
    count, table, mask_bits = len(gathered.hidden), head.table, item_mask_bits(gathered)
    every = jnp.arange(count), jnp.int32(count)
    rows = QueryRows(
        gathered.hidden[:, 0], *every, mask_bits, table, table, shards.whole_size(table)
    )
    extras = head.extra_logits[:, 0]
    best, places = lax.top_k(extras, min(k, extras.shape[1]))
    floors = best.min(1) if best.shape[1] == k else jnp.full(len(best), MASKED)
    found = backend.top_logits(rows, k, shards.gathered(floors))
    mass, logits, ids = shards.stacked(found._replace(items=shards.first(table) + found.items))
    normaliser = jax.nn.logsumexp(jnp.hstack([mass, extras]), 1, keepdims=True)
    of_extras = best, jnp.take_along_axis(head.extra_ids, places, 1)
    logits, ids = _merge((lax.collapse(logits, 1), lax.collapse(ids, 1)), of_extras, k)
    return logits - normaliser, ids


def is_listed(ranking: Ranking, barred: Bits, first_item: int) -> Bool[Array, "B K"]:
    """Returns which entries of a top-K list are allowed items, since fewer than K may be allowed.

    The scores alone cannot tell: if every item is masked, the normaliser is as low as the logits.
    """
    scores, ids = ranking
    return (ids >= first_item) & ~is_set(barred, ids) & (scores > MASKED / 2)


def _of_shard(
    head: Head, offsets: Float[Array, "B R"], pool: Pool, k: int, backend: Xla
) -> Ranking:
    width, first = backend.tile_items(offsets.size, len(head.table)), head.shards.first(head.table)
    tiles = Tiles(head.table, item_mask_bits(head), width, head.hidden.dtype)
    table_offsets = jnp.where(head.table_open, offsets, MASKED)[..., None]

    def visit(tile: Tile, best: Ranking) -> Ranking:
        pooled = pool(matmul(head.hidden, tile.weights.T) + table_offsets, axis=1)
        pooled = jnp.where(tile.is_masked(jnp.arange(len(offsets))), -jnp.inf, pooled)
        scores, columns = lax.top_k(pooled, min(k, tiles.width))
        return _merge(best, (scores, first + tile.start + columns), k)

    nothing = jnp.full((len(offsets), k), -jnp.inf), jnp.zeros((len(offsets), k), jnp.int32)
    return tiles.fold(visit, nothing)


def _merge(left: Ranking, right: Ranking, k: int) -> Ranking:
    scores, ids = (jnp.concatenate(pair, -1) for pair in zip(left, right, strict=True))
    negated, ids = lax.sort((-scores, ids), num_keys=2)
    return -negated[:, :k], ids[:, :k]
