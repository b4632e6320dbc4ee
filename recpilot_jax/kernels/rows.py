"""The input of a kernel's pass over the item table: query vectors, embeddings and item masks."""

import functools
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import WORD, Head


class QueryRows(NamedTuple):
    """A batch's N query vectors, flattened, with those that need logits for all items first.

    Only the first `active` ones read the item table. A kernel's results for others are never read.
    """

    hidden: Float[Array, "N E"]
    history: Int[Array, "N"]
    """The index in the batch of the user history that each query vector belongs to."""
    active: Int[Array, ""]
    mask_bits: Int[Array, "words V"]
    """The items that kernels skip. History h has bit `h % 32` of `mask_bits[h // 32, item]`.

    It is set for a history's `Head.extra_ids` and barred items, and for the padding of a shard.
    """
    table: Float[Array, "V E"]
    laid_out: Float[Array, "..."]
    """The item table in the memory layout that `Backend.lay_out` gave it."""
    whole_size: int
    """The number of rows in the whole item table, of which `table` may be one shard."""

    def bits(self) -> Int[Array, "words N"]:
        """Returns for each query vector a mask that selects its history's bit of `mask_bits`."""
        in_word = self.history // WORD == jnp.arange(len(self.mask_bits))[:, None]
        return jnp.where(in_word, 1 << (self.history % WORD), 0)


class Packing:
    """Moves the queries that need logits for all items to the front, so a kernel can stop early."""

    def __init__(self, is_open: Bool[Array, "B R"]) -> None:
        self._open = is_open
        self._slot = jnp.cumsum(is_open.ravel()).reshape(is_open.shape) - 1
        # Building this by a scatter aborts the TPU compiler when every row is known to be open.
        self._row = jnp.flatnonzero(is_open, size=is_open.size, fill_value=is_open.size)

    def rows(self, head: Head, laid_out: Float[Array, "..."]) -> QueryRows:
        history = jnp.minimum(self._row, self._open.size - 1) // self._open.shape[1]
        hidden, active = self.pack(head.hidden), self._open.sum()
        size = head.shards.whole_size(head.table)
        return QueryRows(hidden, history, active, item_mask_bits(head), head.table, laid_out, size)

    def pack(self, values: Array) -> Array:
        """Flattens per-query [B, R, ...] to [N, ...]: queries that score all items, then zeros."""
        return values.reshape(-1, *values.shape[2:]).at[self._row].get(mode="fill", fill_value=0)

    def unpack(self, packed: Array, fill: float = 0) -> Array:
        """Undoes `pack`, to [B, R, ...], with `fill` for the queries that `pack` left out."""
        is_open = self._open.reshape(self._open.shape + (1,) * (packed.ndim - 1))
        return jnp.where(is_open, packed[self._slot], fill)


def item_mask_bits(head: Head) -> Int[Array, "words V"]:
    """Builds the bit mask of the items that kernels skip per history: `extra_ids` and `barred`."""
    histories, items = jnp.arange(len(head.extra_ids))[:, None], len(head.table)
    first, size = head.shards.first(head.table), head.shards.whole_size(head.table)
    ids = jnp.where(
        (head.extra_ids < first) | (head.extra_ids >= size), items, head.extra_ids - first
    )
    padding = jnp.where(jnp.arange(items) < size - first, 0, -1) if head.shards.count > 1 else 0
    bits = jnp.full((ceil_div(len(histories), WORD), items), padding, jnp.int32)
    # A history's extra ids are distinct, so adding bits is the same as setting them.
    bits = bits.at[histories // WORD, ids].add(1 << (histories % WORD), mode="drop")
    return bits if head.barred is None else bits | head.barred[:, :items]


def search(
    ordered: Int[Array, "N"], values: Int[Array, "*shape"], side: str = "left"
) -> Int[Array, "*shape"]:
    """Does `jnp.searchsorted`, unrolled on a GPU, where the host would have to drive a loop."""
    by = functools.partial(jnp.searchsorted, side=side)
    unrolled = functools.partial(by, method="scan_unrolled")
    return lax.platform_dependent(ordered, values, cuda=unrolled, default=by)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def pad_to(values: Array, multiple: int, axis: int = 0, fill: float = 0) -> Array:
    """Pads the end of an axis with `fill`, up to a multiple of `multiple`."""
    widths = [(0, 0)] * values.ndim
    widths[axis] = (0, -values.shape[axis] % multiple)
    return jnp.pad(values, widths, constant_values=fill)
