"""Exact top-p sampling with no sort and no [tokens, items] logits.

A token is in the top-p set when the tokens strictly likelier than it hold less than p. Drawing
from the whole distribution until such a token comes up is therefore an exact top-p draw, and each
try succeeds with probability at least p.
"""

import math

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.kernels.head import MASKED, Head, table_logits, whole_logits
from recpilot_jax.kernels.tiles import Block, LiveRows, Tile, Tiles, Tiling

MIN_TOP_P = 0.01
"""The work grows as 1 / p."""


def top_p_formula(head: Head, top_p: float) -> Float[Array, "B R V"]:
    """The probability with which `draw` returns each token."""
    probs = jax.nn.softmax(whole_logits(head))
    likelier = jnp.where(probs[..., None, :] > probs[..., None], probs[..., None, :], 0).sum(-1)
    kept = jnp.where(likelier < top_p, probs, 0)
    return kept / kept.sum(-1, keepdims=True)


def draw(
    head: Head, keys: Key[Array, "B R"], top_p: float, tiling: Tiling
) -> tuple[Int[Array, "B R"], Float[Array, "B R"]]:
    """One token for each row, and its log-probability before the top-p cut.

    A row's token depends on its own key and logits alone.
    """
    tiling = tiling.for_drawing(len(head.table))
    rows = LiveRows(head, tiling)
    parts = jnp.concatenate([head.extra_logits, _segment_totals(rows, tiling.segment)], -1)
    normaliser = jax.nn.logsumexp(parts, -1)
    shares = jnp.exp(parts - normaliser[..., None])
    ladder = shares, shares.cumsum(-1)

    def propose(attempt: Int[Array, ""] | int, count: int) -> tuple[Array, Array]:
        fold = jax.vmap(jax.vmap(lambda key: jax.random.fold_in(key, attempt)))
        return _propose(head, ladder, rows.tiles, tiling.segment, fold(keys), count)

    if top_p >= 1:
        tokens, logits = propose(0, 1)
        return tokens[..., 0], logits[..., 0] - normaliser

    # Enough proposals that one checking pass nearly always settles every row.
    count = min(8, math.ceil(math.log(2e-4) / math.log1p(-top_p)))
    # Sound logits outlast this many rounds less than once in 1e12 draws; NaNs always would.
    most_rounds = math.ceil(math.log(1e-12) / (count * math.log1p(-top_p)))

    def try_again(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        attempt, pending, token, logit = state
        tokens, logits = propose(attempt, count)
        waiting = head._replace(table_open=head.table_open & pending)
        accepted = _likelier_mass(waiting, tokens, logits, normaliser, tiling) < top_p
        first = accepted.argmax(-1, keepdims=True)
        token = jnp.where(pending, jnp.take_along_axis(tokens, first, -1)[..., 0], token)
        logit = jnp.where(pending, jnp.take_along_axis(logits, first, -1)[..., 0], logit)
        return attempt + 1, pending & ~accepted.any(-1), token, logit

    start = jnp.int32(0), jnp.ones(keys.shape, bool), jnp.zeros(keys.shape, jnp.int32), normaliser
    _, _, token, logit = lax.while_loop(
        lambda state: state[1].any() & (state[0] < most_rounds), try_again, start
    )
    return token, logit - normaliser


def _segment_totals(rows: LiveRows, segment: int) -> Float[Array, "B R segments"]:
    """The log-sum-exp of each segment of each tile."""
    per_tile = rows.tiles.width // segment

    def visit(tile: Tile, block: Block, totals: Array) -> Array:
        found = jax.nn.logsumexp(block.logits.reshape(-1, per_tile, segment), -1)
        return lax.dynamic_update_slice(totals, found, (block.start, tile.number * per_tile))

    return rows.unpack(
        rows.sweep(visit, jnp.zeros((rows.slots, rows.tiles.count * per_tile))), MASKED
    )


def _propose(
    head: Head,
    ladder: tuple[Float[Array, "B R X+segments"], Float[Array, "B R X+segments"]],
    tiles: Tiles,
    segment: int,
    keys: Key[Array, "B R"],
    count: int,
) -> tuple[Int[Array, "B R P"], Float[Array, "B R P"]]:
    """P draws from the whole distribution: an extra or a segment, then an item of the segment."""
    num_extras = head.extra_ids.shape[-1]
    uniform = jax.vmap(jax.vmap(lambda key: jax.random.uniform(key, (count, 2))))(keys)
    part = _pick(ladder[0][:, :, None], ladder[1][:, :, None], uniform[..., 0])

    tile, place = jnp.divmod(jnp.maximum(part - num_extras, 0), tiles.width // segment)
    first = tiles.start(tile) + place * segment
    ids = first[..., None] + jnp.arange(segment)
    logits = table_logits(head, ids.reshape(*keys.shape, -1)).reshape(ids.shape)
    allowed = tiles.owns(tile[..., None], ids) & ~_is_extra(head, first, segment)
    shares = jax.nn.softmax(jnp.where(allowed, logits, MASKED))
    running = jnp.matmul(shares, jnp.tri(segment).T, precision=lax.Precision.HIGHEST)
    item = _pick(shares, running, uniform[..., 1])

    extra = jnp.minimum(part, num_extras - 1)
    tokens = jnp.where(
        part < num_extras, jnp.take_along_axis(head.extra_ids[:, None], extra, -1), first + item
    )
    return tokens, jnp.where(
        part < num_extras,
        jnp.take_along_axis(head.extra_logits, extra, -1),
        jnp.take_along_axis(logits, item[..., None], -1)[..., 0],
    )


def _pick(
    shares: Float[Array, "*#shape N"],
    running: Float[Array, "*#shape N"],
    at: Float[Array, "*shape"],
) -> Int[Array, "*shape"]:
    """The share in which a uniform number falls. Rounding can never make it an empty one."""
    total = jnp.where(shares > 0, running, 0).max(-1)
    return ((running >= (at * total)[..., None]) & (shares > 0)).argmax(-1)


def _is_extra(head: Head, first: Int[Array, "B R P"], segment: int) -> Bool[Array, "B R P segment"]:
    """Which of the `segment` ids from `first` on are extras."""
    offsets = head.extra_ids[:, None, None] - first[..., None]
    # One bit for each id: a 32nd of the work of comparing every id with every extra.
    bits = jnp.uint32(1) << (offsets & 31).astype(jnp.uint32)
    in_word = (offsets >> 5)[..., None, :] == jnp.arange(-(-segment // 32))[:, None]
    words = jnp.where(in_word, bits[..., None, :], 0).sum(-1)
    marked = (words[..., None] >> jnp.arange(32, dtype=jnp.uint32)) & 1
    return marked.reshape(*first.shape, -1)[..., :segment] > 0


def _likelier_mass(
    head: Head,
    tokens: Int[Array, "B R P"],
    logits: Float[Array, "B R P"],
    normaliser: Float[Array, "B R"],
    tiling: Tiling,
) -> Float[Array, "B R P"]:
    """The probability of all tokens strictly likelier than each proposal."""
    rows = LiveRows(head, tiling)
    # A proposal's logit and the tile's are summed in different orders. The margin keeps equal
    # logits equal, and the proposal itself is left out by id.
    bars = logits + 1e-6 * (1 + jnp.abs(logits))
    tokens_N, bars_N, normaliser_N = rows.pack(tokens), rows.pack(bars), rows.pack(normaliser)

    def visit(tile: Tile, block: Block, mass: Float[Array, "N P"]) -> Float[Array, "N P"]:
        probs = jnp.exp(block.logits - block.read(normaliser_N)[:, None])
        ids = tile.start + jnp.arange(rows.tiles.width)
        found = [
            jnp.where((block.logits > bar[:, None]) & (ids != token[:, None]), probs, 0).sum(-1)
            for bar, token in zip(block.read(bars_N).T, block.read(tokens_N).T, strict=True)
        ]
        return block.write(mass, block.read(mass) + jnp.stack(found, -1))

    in_table = rows.unpack(rows.sweep(visit, jnp.zeros(bars_N.shape)))
    extras = head.extra_logits[:, :, None]
    extra_probs = jnp.exp(extras - normaliser[..., None, None])
    return in_table + jnp.where(extras > bars[..., None], extra_probs, 0).sum(-1)
