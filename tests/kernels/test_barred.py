"""Barred items are out of every pass over the table, for their own history alone."""

import jax
import jax.numpy as jnp
import numpy as np

from recpilot_jax.kernels.head import MASKED, WORD, whole_logits
from recpilot_jax.kernels.log_probs import log_normaliser
from recpilot_jax.kernels.top_k import top_k
from recpilot_jax.kernels.top_p import draw, top_p_formula
from tests.fixtures import SMALL_TILES, assert_frequencies, random_head, with_rows_repeated
from tests.kernels.backends import having

jitted_logits = jax.jit(whole_logits)


def barring(head, share):
    """The head with that share of its rows barred, and the logits that it must stand for."""
    histories, items = len(head.hidden), len(head.table)
    flags = np.random.default_rng(0).random((histories, items)) < share
    np.put_along_axis(flags, np.maximum(head.extra_ids, 0), False, 1)
    bits = np.zeros((-(-histories // WORD), items), np.uint32)
    for history, row in enumerate(flags):
        bits[history // WORD, row] |= np.uint32(1 << history % WORD)
    expected = np.where(flags[:, None], MASKED, jitted_logits(head))
    return head._replace(barred=jnp.asarray(bits.view(np.int32))), expected


def test_they_are_neither_ranked_nor_counted_in_the_normaliser():
    head, expected = barring(random_head(0, 35, 2, 300, 4, closed_share=0), 0.7)
    np.testing.assert_array_equal(jitted_logits(head), expected)
    normaliser = jax.jit(lambda head: log_normaliser(head, SMALL_TILES))(head)
    np.testing.assert_allclose(normaliser, np.logaddexp.reduce(expected, -1, np.float64), atol=1e-5)
    _, ids = jax.jit(lambda head: top_k(head, jnp.zeros((35, 2)), jnp.max, 9, SMALL_TILES))(head)
    np.testing.assert_array_equal(ids, np.argsort(-expected.max(1))[:, :9])


@having("draw")
def test_top_p_is_cut_among_the_items_that_are_left(backend):
    head, _ = barring(random_head(1, 2, 1, 200, 2, closed_share=0), 0.9)
    probabilities = np.asarray(jax.jit(top_p_formula)(head, 0.8))[:, 0]
    many = with_rows_repeated(head, 256)
    keys = jax.random.split(jax.random.key(0), (2, 256))
    drawn = jax.jit(lambda head: draw(head, keys, 0.8, backend).tokens)(many)
    for tokens, expected in zip(np.asarray(drawn), probabilities, strict=True):
        assert_frequencies(tokens, expected)
