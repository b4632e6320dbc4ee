"""Log-probabilities of chosen tokens, and their gradient, without holding all the logits."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import Backend, Totals
from recpilot_jax.kernels.head import MASKED, Head, token_logits, whole_logits
from recpilot_jax.kernels.rows import Packing, QueryRows

PerRow = Float[Array, "B R"]


class Sums(NamedTuple):
    """Each softmax's normaliser and entropy, which take a pass over the item table to compute."""

    normaliser: PerRow
    """The log-sum-exp of each softmax's logits."""
    entropy: PerRow
    """Each softmax's entropy if it was asked for, and otherwise 0. It has no gradient."""


def log_probs_formula(head: Head, tokens: Int[Array, "B R"]) -> tuple[PerRow, PerRow]:
    """Computes the tokens' log-probabilities and the entropy from full logits, as a reference."""
    everything = jax.nn.log_softmax(whole_logits(head))
    entropy = -(jnp.exp(everything) * everything).sum(-1)
    chosen = jnp.take_along_axis(everything, tokens[..., None], -1)[..., 0]
    return chosen, lax.stop_gradient(entropy)


def log_probs(
    head: Head,
    tokens: Int[Array, "B R"],
    backend: Backend,
    *,
    with_entropy: bool = False,
    known: Sums | None = None,
) -> tuple[PerRow, PerRow]:
    """Returns each token's log-probability in the softmax `head`, and optionally the entropy.

    Give as `known` the normalisers that `top_p.draw` returned for the same head, and the forward
    pass over the item table is skipped.
    """
    if known is None:
        known = sums(lax.stop_gradient(head), backend, with_entropy=with_entropy)
    normaliser = _with_gradient(head, known.normaliser, backend)
    return token_logits(head, tokens[..., None])[..., 0] - normaliser, known.entropy


def log_normaliser(head: Head, backend: Backend) -> PerRow:
    """Returns the log-sum-exp of each softmax's logits, with a gradient with respect to `head`."""
    return _with_gradient(head, sums(lax.stop_gradient(head), backend).normaliser, backend)


def sums(head: Head, backend: Backend, *, with_entropy: bool = False) -> Sums:
    laid_out = backend.lay_out(head.table, head.hidden.dtype)
    return table_pass(head, backend, laid_out, by_segment=False, with_entropy=with_entropy).sums


class TablePass(NamedTuple):
    """How each softmax's probability is divided, as found by one pass over the item table.

    It is divided among the tokens of `Head.extra_ids` and the item table, within the table among
    shards, and within a shard among spans of consecutive items. Each level's shares add up to 1.
    """

    packing: Packing
    rows: QueryRows
    part_shares: Float[Array, "B R X+1"]
    """The probability of each token in `Head.extra_ids`, and last that of all other tokens."""
    shard_shares: Float[Array, "B R I"]
    span_shares: Float[Array, "N S"]
    """How the probability of this device's shard of items is divided among its spans of items."""
    sums: Sums


def table_pass(
    head: Head,
    backend: Backend,
    laid_out: Float[Array, "..."],
    *,
    by_segment: bool,
    with_entropy: bool,
) -> TablePass:
    """Reads the item table once, for each position's log-sum-exp, mass by span and entropy."""
    gathered = head.gathered()
    packing = Packing(gathered.table_open)
    with jax.named_scope("table totals"):
        rows = packing.rows(gathered, laid_out)
        span_shares, shard = _merged(
            backend.totals(rows, by_segment=by_segment, with_mean=with_entropy)
        )
    shard = Totals(packing.unpack(shard.log_mass, MASKED), packing.unpack(shard.mean_logit))
    shard_shares, table = _merged(head.shards.stacked(shard))
    parts = Totals(*(jnp.concatenate([head.extra_logits, x[..., None]], -1) for x in table))
    part_shares, (normaliser, _) = _merged(parts)
    entropy = (part_shares * (normaliser[..., None] - parts.mean_logit)).sum(-1)
    found = Sums(normaliser, entropy if with_entropy else jnp.zeros_like(normaliser))
    return TablePass(packing, rows, part_shares, shard_shares, span_shares, found)


def _merged(spans: Totals) -> tuple[Float[Array, "*rows S"], Totals]:
    """Merges the softmax statistics of spans of items, and gives each span's probability too."""
    peak = spans.log_mass.max(-1, keepdims=True)
    mass = jnp.exp(spans.log_mass - peak)
    total = mass.sum(-1, keepdims=True)
    mean = (mass * spans.mean_logit).sum(-1, keepdims=True) / total
    return mass / total, Totals((peak + jnp.log(total))[..., 0], mean[..., 0])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _with_gradient(head: Head, normaliser: PerRow, backend: Backend) -> PerRow:
    """Returns a precomputed softmax normaliser unchanged, but differentiable by `head`."""
    return normaliser


def _forward(
    head: Head, normaliser: PerRow, backend: Backend
) -> tuple[PerRow, tuple[Head, PerRow]]:
    return normaliser, (head, normaliser)


def _backward(backend: Backend, saved: tuple[Head, PerRow], weight: PerRow) -> tuple[Head, None]:
    """Computes a softmax normaliser's gradient, recomputing probabilities from the saved value."""
    head, normaliser = saved
    counts = weight != 0
    gathered = head._replace(table_open=head.table_open & counts).gathered()
    packing = Packing(gathered.table_open)
    with jax.named_scope("table gradients"):
        rows = packing.rows(gathered, backend.lay_out(head.table, head.hidden.dtype))
        per_row = map(packing.pack, head.shards.gathered((normaliser, weight)))
        d_hidden, d_table = backend.gradients(rows, *per_row)
    d_extras = weight[..., None] * jnp.exp(head.extra_logits - normaliser[..., None])
    gradient = Head._make([None] * len(head))._replace(
        hidden=head.shards.summed(packing.unpack(d_hidden)).astype(head.hidden.dtype),
        table=d_table.astype(head.table.dtype),
        extra_logits=jnp.where(counts[..., None], d_extras, 0),
        shards=head.shards,
    )
    return gradient, None


_with_gradient.defvjp(_forward, _backward)
