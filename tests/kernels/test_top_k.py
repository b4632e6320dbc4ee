import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.top_k import top_k, top_k_formula
from tests.fixtures import SMALL_TILES, assert_trees_close, random_head


@settings(max_examples=10)
@given(
    seed=st.integers(0, 2**16),
    rows=st.integers(1, 5),
    items=st.integers(12, 1500),
    k=st.integers(1, 12),
    pool=st.sampled_from([jnp.max, jax.nn.logsumexp]),
)
def test_scores_and_ids_equal_the_formula(seed, rows, items, k, pool):
    head = random_head(seed, 3, rows, items, 4)
    head = head._replace(table_open=head.table_open.at[:, 0].set(True))
    offsets = np.random.default_rng(seed).normal(size=(3, rows)).astype(np.float32)
    assert_trees_close(
        jax.jit(lambda head: top_k(head, offsets, pool, k, SMALL_TILES))(head),
        jax.jit(lambda head: top_k_formula(head, offsets, pool, k))(head),
    )
