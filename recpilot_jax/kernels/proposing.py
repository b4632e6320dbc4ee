"""Candidates for top-p rejection sampling: draws from a full softmax, by segment and then item."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.backends.interface import Backend
from recpilot_jax.kernels.head import MASKED, WORD, Head
from recpilot_jax.kernels.log_probs import TablePass
from recpilot_jax.kernels.rows import ceil_div, pad_to

MOST_SHARES = 128
"""A choice among more shares than this picks a group of them first, and then one in the group."""
Picked = tuple[Int[Array, "N P"], Float[Array, "N P"]]
"""The ids and logits of items sampled from an item table shard, or 0 for other shards' draws."""


def propose(
    head: Head, backend: Backend, found: TablePass, uniform: Float[Array, "B R P 3"]
) -> tuple[Int[Array, "B R P"], Float[Array, "B R P"]]:
    """Draws P tokens from each full softmax of `head`, and returns them with their logits.

    Each draw uses three `uniform` numbers and the probabilities in `found`. The first picks a token
    of `head.extra_ids` or else the item table, the second a segment of the whole table, however it
    is sharded, and the third an item in that segment.
    """
    shards, packing, extras = head.shards, found.packing, head.extra_ids.shape[-1]
    part, _ = _pick(found.part_shares[:, :, None], uniform[..., 0])
    shard, within = _pick(found.shard_shares[:, :, None], uniform[..., 1])
    # Shards count from 1 here, since packing leaves zeros in the inactive rows.
    asked = jnp.where(part < extras, 0, shard + 1), within, uniform[..., 2]
    shard, *numbers = map(packing.pack, shards.gathered(asked))
    look_up = _in_chunks if shards.count > 1 else _items_of_shard
    items = look_up(head, backend, found, shard == shards.own + 1, *numbers)
    item, logit = shards.summed(tuple(map(packing.unpack, items)))

    extra = jnp.minimum(part, extras - 1)
    return (
        jnp.where(part < extras, jnp.take_along_axis(head.extra_ids[:, None], extra, -1), item),
        jnp.where(part < extras, jnp.take_along_axis(head.extra_logits, extra, -1), logit),
    )


def _in_chunks(
    head: Head,
    backend: Backend,
    found: TablePass,
    asked: Bool[Array, "N P"],
    *numbers: Float[Array, "N P"],
) -> Picked:
    """Samples items, a chunk at a time, for only the draws `asked` of this item table shard."""
    size = min(ceil_div(2 * asked.size, head.shards.count), asked.size)
    places = jnp.flatnonzero(asked, size=asked.size, fill_value=asked.size)
    places = pad_to(places, size, fill=asked.size)

    def pick_chunk(number: Int[Array, ""], picked: Picked) -> Picked:
        row, column = jnp.divmod(
            lax.dynamic_slice_in_dim(places, number * size, size), asked.shape[1]
        )
        rows = found.rows._replace(
            hidden=found.rows.hidden[row], history=found.rows.history[row], active=jnp.int32(size)
        )
        own = found._replace(rows=rows, span_shares=found.span_shares[row])
        new = _items_of_shard(
            head, backend, own, *(x[row, column, None] for x in (asked, *numbers))
        )
        return jax.tree.map(lambda x, y: x.at[row, column].set(y[:, 0], mode="drop"), picked, new)

    nothing = jnp.zeros(asked.shape, jnp.int32), jnp.zeros(asked.shape)
    return lax.fori_loop(0, (asked.sum() + size - 1) // size, pick_chunk, nothing)


def _items_of_shard(
    head: Head,
    backend: Backend,
    found: TablePass,
    asked: Bool[Array, "N P"],
    in_shard: Float[Array, "N P"],
    in_segment: Float[Array, "N P"],
) -> Picked:
    """Samples a segment of this item table shard and then an item, for each draw in `asked`."""
    rows, segment = found.rows, backend.segment(found.rows.whole_size)
    first = _pick(found.span_shares[:, None], in_shard)[0] * segment
    logits = backend.segment_logits(rows, jnp.where(asked, first, -segment))
    ids, history = first[..., None] + jnp.arange(segment), rows.history[:, None, None]
    mask_bits = rows.mask_bits.at[history // WORD, ids].get(mode="clip") & (1 << history % WORD)
    shares = jax.nn.softmax(jnp.where((mask_bits == 0) & (ids < len(rows.table)), logits, MASKED))
    item, _ = _pick(shares, in_segment)
    logit = jnp.take_along_axis(logits, item[..., None], -1)[..., 0]
    item += head.shards.first(head.table) + first
    return jnp.where(asked, item, 0), jnp.where(asked, logit, 0)


def _pick(
    shares: Float[Array, "*#shape N"], at: Float[Array, "*shape"]
) -> tuple[Int[Array, "*shape"], Float[Array, "*shape"]]:
    """Samples an index from `shares` by inverse CDF at the uniform number `at`.

    It also returns how far into that share `at` fell. This fraction is uniform again, so it can
    drive a further choice. Rounding never picks a share of 0.
    """
    if (count := shares.shape[-1]) == 1:
        return jnp.zeros(at.shape, jnp.int32), at
    if count > MOST_SHARES:
        size = 2 ** (count.bit_length() // 2)
        groups = pad_to(shares, size, -1).reshape(*shares.shape[:-1], -1, size)
        group, at = _pick(groups.sum(-1), at)
        place, at = _pick(jnp.take_along_axis(groups, group[..., None, None], -2)[..., 0, :], at)
        return group * size + place, at
    running = jnp.matmul(shares, jnp.tri(count).T, precision=lax.Precision.HIGHEST)
    mark = at[..., None] * jnp.where(shares > 0, running, 0).max(-1, keepdims=True)
    reached = jnp.where((running >= mark) & (shares > 0), jnp.arange(count, dtype=float), count)
    place = reached.min(-1, keepdims=True).astype(jnp.int32) % count
    end, share = (jnp.take_along_axis(x, place, -1) for x in (running, shares))
    return place[..., 0], jnp.clip(1 - (end - mark) / share, 0, 1)[..., 0]
