import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.backends.native import FEWEST_ROUNDED_ITEMS, Native
from recpilot_jax.kernels.head import MASKED, whole_logits
from recpilot_jax.kernels.top_k import likeliest, top_k, top_k_formula
from tests.fixtures import SMALL_TILES, assert_trees_close, random_head
from tests.kernels.backends import BACKENDS, needs_bfloat16

jitted_top_k = jax.jit(top_k, static_argnums=(2, 3, 4))
jitted_formula = jax.jit(top_k_formula, static_argnums=(2, 3))


@pytest.mark.parametrize(
    ("rows", "items", "k", "pool"),
    [(1, 12, 12, jnp.max), (2, 1100, 1, jnp.max), (5, 1500, 12, jax.nn.logsumexp)],
)
@settings(max_examples=10)
@given(seed=st.integers(0, 2**16))
def test_scores_and_ids_equal_the_formula(rows, items, k, pool, seed):
    head = random_head(seed, 3, rows, items, 4)
    head = head._replace(table_open=np.asarray(head.table_open) | (np.arange(rows) == 0))
    offsets = np.random.default_rng(seed).normal(size=(3, rows)).astype(np.float32)
    assert_trees_close(
        jitted_top_k(head, offsets, pool, k, SMALL_TILES), jitted_formula(head, offsets, pool, k)
    )


@pytest.mark.parametrize("backend", BACKENDS[:2])
@pytest.mark.parametrize(("histories", "items", "k"), [(3, 12, 12), (133, 33_000, 20)])
def test_the_likeliest_tokens_equal_the_formula_and_ties_go_to_the_lower_id(
    backend, histories, items, k
):
    head = random_head(0, histories, 1, items, 4, closed_share=0)
    table = np.array(head.table)
    table[-3:] = table[:3] = 3 * table[:3]
    barred = np.random.default_rng(0).integers(-(2**31), 2**31, (histories // 32 + 1, items), "i4")
    head = head._replace(table=table, barred=barred)
    scores, ids = jax.jit(likeliest, static_argnums=(1, 2))(head, k, backend)
    expected = jax.jit(lambda x: jax.lax.top_k(jax.nn.log_softmax(whole_logits(x)[:, 0]), k))(head)
    is_left = np.asarray(expected[0] > MASKED / 2)
    assert ((np.asarray(scores) > MASKED / 2) == is_left).all() and is_left.all() == (items > k)
    assert_trees_close(
        *([np.asarray(x)[is_left] for x in own] for own in ((scores, ids), expected))
    )


@needs_bfloat16
def test_items_found_in_bfloat16_are_scored_again_and_give_the_exact_list():
    head = random_head(0, 40, 1, FEWEST_ROUNDED_ITEMS + 1, 4, closed_share=0, width=33)
    barred = np.zeros((2, len(head.table)), np.int32)
    barred[0, 5:] = 1  # The first history has fewer than k items left.
    head = head._replace(barred=barred)
    scores, ids = jax.jit(likeliest, static_argnums=(1, 2))(head, 10, Native())
    exact, expected = jax.lax.top_k(jax.nn.log_softmax(whole_logits(head)[:, 0]), 10)
    is_left = np.asarray(exact > MASKED / 2)
    assert ((scores > MASKED / 2) == is_left).all() and is_left[1:].all() > is_left[0].all()
    np.testing.assert_array_equal(ids[is_left], expected[is_left])
    np.testing.assert_allclose(scores[is_left], exact[is_left], atol=0.01)  # The normaliser.
    np.testing.assert_allclose(np.diff(scores[1:]), np.diff(exact[1:]), atol=1e-4)
