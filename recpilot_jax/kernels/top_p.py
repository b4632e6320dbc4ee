"""Exact top-p sampling with no sort, and without holding all the logits.

A token is in the top-p set when the tokens strictly likelier than it hold less than p. Drawing from
the whole distribution until such a token comes up is therefore an exact top-p draw, and each try
succeeds with probability at least p.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, Key

from recpilot_jax.kernels.backends.interface import Backend, Proposals
from recpilot_jax.kernels.head import Head, whole_logits
from recpilot_jax.kernels.log_probs import Sums, table_pass
from recpilot_jax.kernels.proposing import propose
from recpilot_jax.kernels.rows import Packing, QueryRows, ceil_div

MIN_TOP_P = 0.01
"""The lowest top-p that is accepted, because the work grows as 1 / p."""
MAX_TOTALS = 2**26
"""Sampling holds the sums of at most this many (query, item segment) pairs at once: 512 MB."""


class Drawn(NamedTuple):
    """The token sampled from each softmax, its log-probability, and the softmax's statistics."""

    tokens: Int[Array, "B R"]
    log_probs: Float[Array, "B R"]
    """The drawn token's log-probability in the full softmax. Like `sums`, it ignores top-p."""
    sums: Sums


def top_p_formula(head: Head, top_p: float) -> Float[Array, "B R V"]:
    """Computes each token's probability under top-p sampling from full logits, as a reference."""
    probs = jax.nn.softmax(whole_logits(head))
    likelier = jnp.where(probs[..., None, :] > probs[..., None], probs[..., None, :], 0).sum(-1)
    kept = jnp.where(likelier < top_p, probs, 0)
    return kept / kept.sum(-1, keepdims=True)


def draw(
    head: Head,
    keys: Key[Array, "B R"],
    top_p: float,
    backend: Backend,
    *,
    laid_out: Float[Array, "..."] | None = None,
    with_entropy: bool = False,
) -> Drawn:
    """Samples a token by top-p from each softmax of `head`, using only that softmax's own key.

    With a very large item table, the softmaxes are processed in chunks to limit memory.
    """
    table = backend.lay_out(head.table, head.hidden.dtype) if laid_out is None else laid_out
    (histories, rows), segment = keys.shape, backend.segment(head.shards.whole_size(head.table))
    totals_per_row = histories * head.shards.count * ceil_div(len(head.table), segment)
    # One sample of each history is always drawn at once, even if that exceeds MAX_TOTALS.
    fitting = range(1, max(MAX_TOTALS // totals_per_row, 1) + 1)[:rows]
    at_once = max(count for count in fitting if rows % count == 0)
    if at_once == rows:
        return _draw(head, keys, top_p, backend, table, with_entropy)

    def draw_chunk(own: tuple[Array, ...]) -> Drawn:
        some = head._replace(hidden=own[0], table_open=own[1], extra_logits=own[2])
        return _draw(some, own[3], top_p, backend, table, with_entropy)

    by_row = head.hidden, head.table_open, head.extra_logits, keys
    chunks = tuple(x.reshape(histories, -1, at_once, *x.shape[2:]).swapaxes(0, 1) for x in by_row)
    return jax.tree.map(lambda x: x.swapaxes(0, 1).reshape(keys.shape), lax.map(draw_chunk, chunks))


def _draw(
    head: Head,
    keys: Key[Array, "B R"],
    top_p: float,
    backend: Backend,
    table: Float[Array, "..."],
    with_entropy: bool,
) -> Drawn:
    found = table_pass(head, backend, table, by_segment=True, with_entropy=with_entropy)
    shares, sums = found.part_shares, found.sums

    def attempt_at(attempt: Int[Array, ""] | int, count: int) -> tuple[Array, Array]:
        def numbers(key: Key[Array, ""]) -> Float[Array, "P 3"]:
            return jax.random.uniform(jax.random.fold_in(key, attempt), (count, 3))

        return propose(head, backend, found, jax.vmap(jax.vmap(numbers))(keys))

    if top_p >= 1:
        tokens, logits = attempt_at(0, 1)
        return Drawn(tokens[..., 0], logits[..., 0] - sums.normaliser, sums)

    # With this many proposals, one round nearly always accepts a token for every row.
    count = min(8, math.ceil(math.log(2e-4) / math.log1p(-top_p)))
    # Finite logits need more rounds less than once in 1e12 draws. NaNs would loop for ever.
    max_rounds = math.ceil(math.log(1e-12) / (count * math.log1p(-top_p)))

    def try_again(state: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        attempt, pending, token, logit = state
        tokens, logits = attempt_at(attempt, count)
        proposals = _proposals(head, tokens, logits, shares, sums.normaliser, top_p)
        accepted = _accepted(head, backend, found.rows, proposals, pending)
        first = accepted.argmax(-1, keepdims=True)
        token = jnp.where(pending, jnp.take_along_axis(tokens, first, -1)[..., 0], token)
        logit = jnp.where(pending, jnp.take_along_axis(logits, first, -1)[..., 0], logit)
        return attempt + 1, pending & ~accepted.any(-1), token, logit

    nothing = jnp.zeros(keys.shape, jnp.int32)
    _, _, token, logit = lax.while_loop(
        lambda state: head.shards.any(state[1]) & (state[0] < max_rounds),
        try_again,
        (jnp.int32(0), nothing == 0, nothing, sums.normaliser),
    )
    return Drawn(token, logit - sums.normaliser, sums)


def _proposals(
    head: Head,
    tokens: Int[Array, "B R P"],
    logits: Float[Array, "B R P"],
    shares: Float[Array, "B R X+1"],
    normaliser: Float[Array, "B R"],
    top_p: float,
) -> Proposals:
    """Prepares drawn `tokens` for the top-p test, with the mass that likelier items may hold.

    That `mass_limit` is p, less the probability of the likelier tokens in `head.extra_ids`.
    """
    # A proposal's logit and the pass's are summed in different orders. The margin keeps equal
    # logits equal, and the proposal itself is left out by id.
    thresholds = logits + 1e-6 * (1 + jnp.abs(logits))
    of_extras, of_table = jnp.split(shares, [head.extra_ids.shape[-1]], -1)
    likelier = head.extra_logits[:, :, None] > thresholds[..., None]
    mass_limit = top_p - jnp.where(likelier, of_extras[:, :, None], 0).sum(-1)
    return Proposals(tokens, thresholds, mass_limit, normaliser, of_table.sum(-1))


def _accepted(
    head: Head, backend: Backend, rows: QueryRows, proposals: Proposals, pending: Bool[Array, "B R"]
) -> Bool[Array, "B R P"]:
    """Says if each proposed token is in the top-p set. Flags after the first True may be wrong."""
    # A row needs no pass if its first proposal is accepted even when all table items are likelier.
    in_doubt = head.table_open & pending & (proposals.table_share >= proposals.mass_limit[..., 0])
    gathered = head._replace(table_open=in_doubt).gathered()
    packing, asked = Packing(gathered.table_open), head.shards.gathered(proposals)
    asked = asked._replace(tokens=asked.tokens - head.shards.first(head.table))
    with jax.named_scope("table check"):
        rows = packing.rows(gathered, rows.laid_out)._replace(mask_bits=rows.mask_bits)
        mass = backend.likelier_mass(rows, Proposals(*map(packing.pack, asked)))
    return head.shards.summed(packing.unpack(mass)) < proposals.mass_limit
