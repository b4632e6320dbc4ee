import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.top_k import top_k, top_k_formula
from tests.fixtures import SMALL_TILES, assert_trees_close, random_head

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
