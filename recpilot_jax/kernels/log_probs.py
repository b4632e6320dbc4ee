"""Log-probabilities of chosen tokens, and their gradient, without [tokens, items] logits."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import Backend, Totals
from recpilot_jax.kernels.head import MASKED, Head, token_logits, whole_logits
from recpilot_jax.kernels.rows import Packing, Rows

PerRow = Float[Array, "B R"]


class Sums(NamedTuple):
    """The statistics of each row's softmax that take a pass over the whole table to compute."""

    normaliser: PerRow
    """The log-sum-exp of the row's logits."""
    entropy: PerRow
    """The row's entropy if it was asked for, and otherwise 0. It has no gradient."""


def log_probs_formula(head: Head, tokens: Int[Array, "B R"]) -> tuple[PerRow, PerRow]:
    """Computes `log_probs` the plain way, from the full logits."""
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
    """Returns each token's log-probability, and each row's entropy.

    With the sums `known` from a draw of the same distributions, only the gradient reads the table.
    """
    if known is None:
        known = sums(lax.stop_gradient(head), backend, with_entropy=with_entropy)
    normaliser = _with_gradient(head, known.normaliser, backend)
    return token_logits(head, tokens[..., None])[..., 0] - normaliser, known.entropy


def log_normaliser(head: Head, backend: Backend) -> PerRow:
    """Returns the log-sum-exp of each row's logits, differentiable with respect to the head."""
    return _with_gradient(head, sums(lax.stop_gradient(head), backend).normaliser, backend)


def sums(head: Head, backend: Backend, *, with_entropy: bool = False) -> Sums:
    laid_out = backend.lay_out(head.table, head.hidden.dtype)
    return sweep(head, backend, laid_out, by_segment=False, with_entropy=with_entropy).sums


class Sweep(NamedTuple):
    """The result of one pass over the table: how each row's probability is divided.

    The division has three levels (parts, shards and spans), and each level's shares add up to 1.
    """

    packing: Packing
    rows: Rows
    of_parts: Float[Array, "B R X+1"]
    """The probability of each extra, and then of the table as a whole."""
    of_shards: Float[Array, "B R I"]
    of_spans: Float[Array, "N S"]
    """Each span's share of the mass in this device's shard."""
    sums: Sums


def sweep(
    head: Head,
    backend: Backend,
    laid_out: Float[Array, "..."],
    *,
    by_segment: bool,
    with_entropy: bool,
) -> Sweep:
    """Makes one pass over the table, and combines its totals with the extras and other shards."""
    gathered = head.gathered()
    packing = Packing(gathered.table_open)
    with jax.named_scope("table totals"):
        rows = packing.rows(gathered, laid_out)
        of_spans, shard = _merged(
            backend.totals(rows, by_segment=by_segment, with_mean=with_entropy)
        )
    shard = Totals(packing.unpack(shard.log_mass, MASKED), packing.unpack(shard.mean_logit))
    of_shards, table = _merged(head.shards.stacked(shard))
    parts = Totals(*(jnp.concatenate([head.extra_logits, x[..., None]], -1) for x in table))
    of_parts, (normaliser, _) = _merged(parts)
    entropy = (of_parts * (normaliser[..., None] - parts.mean_logit)).sum(-1)
    found = Sums(normaliser, entropy if with_entropy else jnp.zeros_like(normaliser))
    return Sweep(packing, rows, of_parts, of_shards, of_spans, found)


def _merged(spans: Totals) -> tuple[Float[Array, "*rows S"], Totals]:
    """Returns each span's share of the total mass, and the totals of all the spans together."""
    peak = spans.log_mass.max(-1, keepdims=True)
    mass = jnp.exp(spans.log_mass - peak)
    total = mass.sum(-1, keepdims=True)
    mean = (mass * spans.mean_logit).sum(-1, keepdims=True) / total
    return mass / total, Totals((peak + jnp.log(total))[..., 0], mean[..., 0])


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _with_gradient(head: Head, normaliser: PerRow, backend: Backend) -> PerRow:
    """Returns a precomputed normaliser as it is, with its gradient with respect to `head`."""
    return normaliser


def _forward(
    head: Head, normaliser: PerRow, backend: Backend
) -> tuple[PerRow, tuple[Head, PerRow]]:
    return normaliser, (head, normaliser)


def _backward(backend: Backend, saved: tuple[Head, PerRow], weight: PerRow) -> tuple[Head, None]:
    """Computes the head's gradient, recomputing probabilities from the saved normaliser."""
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
