"""Log-probabilities of chosen tokens, and their gradient, without [tokens, items] logits."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED, Head, token_logits, whole_logits
from recpilot_jax.kernels.tiles import Block, LiveRows, Tile, Tiling, matmul

PerRow = Float[Array, "B R"]


def log_probs_formula(head: Head, tokens: Int[Array, "B R"]) -> tuple[PerRow, PerRow]:
    everything = jax.nn.log_softmax(whole_logits(head))
    entropy = -(jnp.exp(everything) * everything).sum(-1)
    chosen = jnp.take_along_axis(everything, tokens[..., None], -1)[..., 0]
    return chosen, lax.stop_gradient(entropy)


def log_probs(
    head: Head, tokens: Int[Array, "B R"], tiling: Tiling, *, with_entropy: bool = False
) -> tuple[PerRow, PerRow]:
    """Each token's log-probability, and each row's entropy (0 unless asked for; no gradient)."""
    normaliser, entropy = log_normaliser(head, tiling, with_entropy=with_entropy)
    return token_logits(head, tokens[..., None])[..., 0] - normaliser, entropy


def log_normaliser(
    head: Head, tiling: Tiling, *, with_entropy: bool = False
) -> tuple[PerRow, PerRow]:
    """The log-sum-exp of each row's logits, and its entropy as in `log_probs`."""
    table_total, table_mean = _table_total(head, tiling, with_entropy)
    parts = jnp.concatenate([table_total[..., None], head.extra_logits], -1)
    normaliser = jax.nn.logsumexp(parts, -1)
    if not with_entropy:
        return normaliser, jnp.zeros_like(normaliser)
    means = jnp.concatenate([table_mean[..., None], head.extra_logits], -1)
    entropy = (jnp.exp(parts - normaliser[..., None]) * (normaliser[..., None] - means)).sum(-1)
    return normaliser, lax.stop_gradient(entropy)


@functools.partial(jax.custom_vjp, nondiff_argnums=(1, 2))
def _table_total(head: Head, tiling: Tiling, with_mean: bool) -> tuple[PerRow, PerRow]:
    """Over the table less the extras: the log-sum-exp, and the expected logit."""
    rows = LiveRows(head, tiling)

    def visit(tile: Tile, block: Block, running: Float[Array, "N 3"]) -> Float[Array, "N 3"]:
        old_peak, total, weighted = block.read(running).T
        peak = jnp.maximum(old_peak, block.logits.max(-1))
        mass = jnp.exp(block.logits - peak[:, None])
        rescale = jnp.exp(old_peak - peak)
        total = total * rescale + mass.sum(-1)
        if with_mean:
            weighted = weighted * rescale + (mass * block.logits).sum(-1)
        return block.write(running, jnp.stack([peak, total, weighted], -1))

    empty = jnp.tile(jnp.array([MASKED, 1.0, 0.0]), (rows.slots, 1))
    peak, total, weighted = rows.sweep(visit, empty).T
    return rows.unpack(peak + jnp.log(total), MASKED), rows.unpack(weighted / total)


def _forward(
    head: Head, tiling: Tiling, with_mean: bool
) -> tuple[tuple[PerRow, PerRow], tuple[Head, PerRow]]:
    total, mean = _table_total(head, tiling, with_mean)
    return (total, mean), (head, total)


def _backward(
    tiling: Tiling, with_mean: bool, saved: tuple[Head, PerRow], cotangents: tuple[PerRow, PerRow]
) -> tuple[tuple[Array | None, ...]]:
    """Recomputes each tile's probabilities from the saved normaliser."""
    head, total = saved
    rows = LiveRows(head, tiling)
    tiles = rows.tiles
    total_N, weight_N = rows.pack(total), rows.pack(cotangents[0])

    def visit_tile(tile: Tile, grads: tuple[Array, Array]) -> tuple[Array, Array]:
        def visit_block(block: Block, grads: tuple[Array, Array]) -> tuple[Array, Array]:
            d_hidden, d_tile = grads
            probs = jnp.exp(block.logits - block.read(total_N)[:, None])
            d_logits = (probs * block.read(weight_N)[:, None]).astype(block.hidden.dtype)
            d_hidden = block.write(d_hidden, block.read(d_hidden) + matmul(d_logits, tile.weights))
            # [E, W] rather than [W, E]: it is the small operand that gets transposed.
            return d_hidden, d_tile + matmul(block.hidden.T, d_logits)

        d_hidden, d_table = grads
        overlap = lax.dynamic_slice_in_dim(d_table, tile.start, tiles.width)
        d_hidden, d_tile = rows.fold(tile, visit_block, (d_hidden, overlap.T))
        return d_hidden, lax.dynamic_update_slice_in_dim(d_table, d_tile.T, tile.start, 0)

    zeros = jnp.zeros((rows.slots, head.hidden.shape[-1])), jnp.zeros(tiles.table.shape)
    d_hidden, d_table = tiles.fold(visit_tile, zeros)
    gradient = Head._make([None] * len(head))._replace(
        hidden=rows.unpack(d_hidden).astype(head.hidden.dtype),
        table=d_table[: len(head.table)].astype(head.table.dtype),
    )
    return (gradient,)


_table_total.defvjp(_forward, _backward)
