"""`Head`, a network's output: a softmax over all items, held as query vectors and embeddings."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.shards import Shards

MASKED = -1e30
"""The logit of a token that cannot be chosen. With -inf, a fully masked tile would give NaNs."""
WORD = 32
"""The number of histories whose flags for a token are packed into one int32 of a bit mask."""

Bits = Int[Array, "words tokens"]
"""A packed mask over histories and tokens. History h has bit `h % 32` of `mask[h // 32, token]`."""


class Head(NamedTuple):
    """A network's output: softmax distributions over all tokens, given as the logits' factors.

    The logit of token `t` is the dot product of `hidden` with `table[t]`. The kernels compute
    log-probabilities, samples and top-k lists from a `Head` tile by tile, so the full [B, R, V]
    logits are never in memory. A few "extra" tokens for each history take their logits from
    `extra_logits` instead. Use those to score the user's own items in another way, or to mask
    tokens that are not items. The kernels apply no temperature: divide `hidden` and `extra_logits`
    by it.

    In the shapes, B is the batch of user histories, and R the query rows of each: the positions or
    samples that need a distribution, of which a ranked list has one. V is the number of tokens, E
    the embedding width, and X the number of extra tokens, which may be 0.
    """

    hidden: Float[Array, "B R E"]
    """The query vector of each distribution. The table is cast to this dtype for the product."""
    table: Float[Array, "V E"]
    """Each token's output embedding, indexed by token id: the special tokens, then the items."""
    table_open: Bool[Array, "B R"]
    """True where a softmax covers all tokens, and False where it covers only `extra_ids`."""
    extra_ids: Int[Array, "B X"]
    """The ids of each history's extra tokens, whose logits come from `extra_logits`, not `table`.

    A history's ids must be distinct, but for -1, which pads an unused slot. An id may be V or more,
    for a token that has no embedding in `table`.
    """
    extra_logits: Float[Array, "B R X"]
    """The logit of each token in `extra_ids`. Give MASKED to forbid a token, and for each -1."""
    shards: Shards = Shards()
    """How `table` is split by rows over devices. By default it is not split.

    If it is, `table` holds only this device's rows, while token ids still refer to the whole table.
    """
    barred: Bits | None = None
    """A packed mask of the tokens that each history may not choose, such as items out of stock.

    It needs an unsharded table, and does not apply to `extra_logits`. `without` masks both.
    """

    def without(self, barred: Bits | None) -> "Head":
        """Returns this softmax with the `barred` tokens masked, in `table` and `extra_logits`."""
        if barred is None:
            return self
        logits = jnp.where(is_set(barred, self.extra_ids)[:, None], MASKED, self.extra_logits)
        return self._replace(extra_logits=logits, barred=barred)

    def gathered(self) -> "Head":
        """All-gathers the queries over the item table's shards, and drops `extra_logits`."""
        hidden, is_open, ids = self.shards.gathered((self.hidden, self.table_open, self.extra_ids))
        no_logits = jnp.zeros((*is_open.shape, 0))
        return Head(hidden, self.table, is_open, ids, no_logits, self.shards, self.barred)


def is_set(bits: Bits, ids: Int[Array, "B *rest"]) -> Bool[Array, "B *rest"]:
    """Looks up each history's flags for the tokens `ids` in a packed mask."""
    history = jnp.arange(len(ids)).reshape(-1, *[1] * (ids.ndim - 1))
    return bits[history // WORD, ids] & (1 << history % WORD) != 0


def whole_logits(head: Head) -> Float[Array, "B R V"]:
    """Computes every token's logit in `head`, for reference formulas and not large catalogues."""
    logits = jnp.einsum("bre,ve->brv", head.hidden, head.table).astype(jnp.float32)
    logits = jnp.where(head.table_open[..., None], logits, MASKED)
    if head.barred is not None:
        every = jnp.tile(jnp.arange(len(head.table)), (len(logits), 1, 1))
        logits = jnp.where(is_set(head.barred, every), MASKED, logits)
    ids = jnp.where(head.extra_ids < 0, len(head.table), head.extra_ids)
    histories = jnp.arange(len(ids))[:, None]
    return logits.at[histories, :, ids].set(head.extra_logits.swapaxes(1, 2), mode="drop")


def table_logits(head: Head, ids: Int[Array, "B #R K"]) -> Float[Array, "B R K"]:
    """Computes the logits of the tokens `ids` from their embeddings, ignoring `extra_logits`."""
    rows = head.shards.take(head.table, ids, head.hidden.dtype)
    logits = jnp.matmul(rows, head.hidden[..., None], preferred_element_type=jnp.float32)[..., 0]
    if head.barred is not None:
        logits = jnp.where(is_set(head.barred, ids), MASKED, logits)
    return jnp.where(head.table_open[..., None], logits, MASKED)


def token_logits(head: Head, ids: Int[Array, "B #R K"]) -> Float[Array, "B R K"]:
    """Computes the logits of only the tokens `ids`, from `head.extra_logits` or by dot product."""
    if not head.extra_ids.shape[1]:
        return table_logits(head, ids)
    place = place_among(head.extra_ids, ids)
    as_extra = jnp.take_along_axis(head.extra_logits, place, -1, mode="clip")
    return jnp.where(place < head.extra_ids.shape[1], as_extra, table_logits(head, ids))


def place_among(listed: Int[Array, "B X"], ids: Int[Array, "B R K"]) -> Int[Array, "B R K"]:
    """Returns the first place of each of `ids` in its history's row of `listed`, or else X."""
    place = jnp.arange(size := listed.shape[1], dtype=float)  # A CPU reduces floats faster.
    return jnp.where(ids[..., None] == listed[:, None, None], place, size).min(-1).astype(int)
