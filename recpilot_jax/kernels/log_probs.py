"""Log-probabilities of chosen tokens, and their gradient, without [tokens, items] logits."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.forms.form import Form
from recpilot_jax.kernels.head import MASKED, Head, token_logits, whole_logits
from recpilot_jax.kernels.rows import Packing

PerRow = Float[Array, "B R"]


class Sums(NamedTuple):
    """What only a pass over the table can tell about each row."""

    normaliser: PerRow
    """The log-sum-exp of its logits."""
    entropy: PerRow
    """0 unless asked for. It has no gradient."""


def log_probs_formula(head: Head, tokens: Int[Array, "B R"]) -> tuple[PerRow, PerRow]:
    everything = jax.nn.log_softmax(whole_logits(head))
    entropy = -(jnp.exp(everything) * everything).sum(-1)
    chosen = jnp.take_along_axis(everything, tokens[..., None], -1)[..., 0]
    return chosen, lax.stop_gradient(entropy)


def log_probs(
    head: Head,
    tokens: Int[Array, "B R"],
    form: Form,
    *,
    with_entropy: bool = False,
    known: Sums | None = None,
) -> tuple[PerRow, PerRow]:
    """Each token's log-probability, and each row's entropy.

    With the sums `known` from a draw of the same distributions, only the gradient reads the table.
    """
    if known is None:
        known = sums(lax.stop_gradient(head), form, with_entropy=with_entropy)
    normaliser = _with_gradient(head, known.normaliser, form)
    return token_logits(head, tokens[..., None])[..., 0] - normaliser, known.entropy


def log_normaliser(head: Head, form: Form) -> PerRow:
    return _with_gradient(head, sums(lax.stop_gradient(head), form).normaliser, form)


def sums(head: Head, form: Form, *, with_entropy: bool = False) -> Sums:
    packing, laid_out = Packing(head.table_open), form.lay_out(head.table, head.hidden.dtype)
    return part_sums(head, form, packing, laid_out, by_segment=False, with_entropy=with_entropy)[1]


def part_sums(
    head: Head,
    form: Form,
    packing: Packing,
    laid_out: Float[Array, "..."],
    *,
    by_segment: bool,
    with_entropy: bool,
) -> tuple[Float[Array, "B R X+S"], Sums]:
    """Also the probability of each part: the extras, then the table's spans."""
    with jax.named_scope("table totals"):
        rows = packing.rows(head, laid_out)
        totals = form.totals(rows, by_segment=by_segment, with_mean=with_entropy)
    parts = jnp.concatenate([head.extra_logits, packing.unpack(totals.log_mass, MASKED)], -1)
    peak = parts.max(-1, keepdims=True)
    mass = jnp.exp(parts - peak)
    total = mass.sum(-1, keepdims=True)
    shares, normaliser = mass / total, (peak + jnp.log(total))[..., 0]
    if not with_entropy:
        return shares, Sums(normaliser, jnp.zeros_like(normaliser))
    means = jnp.concatenate([head.extra_logits, packing.unpack(totals.mean_logit)], -1)
    return shares, Sums(normaliser, (shares * (normaliser[..., None] - means)).sum(-1))


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _with_gradient(head: Head, normaliser: PerRow, form: Form) -> PerRow:
    """The normaliser, as the function of the head that it is."""
    return normaliser


def _forward(head: Head, normaliser: PerRow, form: Form) -> tuple[PerRow, tuple[Head, PerRow]]:
    return normaliser, (head, normaliser)


def _backward(form: Form, saved: tuple[Head, PerRow], weight: PerRow) -> tuple[Head, None]:
    """Recomputes the probabilities from the saved normaliser."""
    head, normaliser = saved
    counts = weight != 0
    packing = Packing(head.table_open & counts)
    with jax.named_scope("table gradients"):
        rows = packing.rows(head, form.lay_out(head.table, head.hidden.dtype))
        d_hidden, d_table = form.gradients(rows, packing.pack(normaliser), packing.pack(weight))
    d_extras = weight[..., None] * jnp.exp(head.extra_logits - normaliser[..., None])
    gradient = Head._make([None] * len(head))._replace(
        hidden=packing.unpack(d_hidden).astype(head.hidden.dtype),
        table=d_table.astype(head.table.dtype),
        extra_logits=jnp.where(counts[..., None], d_extras, 0),
    )
    return gradient, None


_with_gradient.defvjp(_forward, _backward)
