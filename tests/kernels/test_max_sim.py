import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import example, given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.backends.interface import ItemSets
from recpilot_jax.kernels.max_sim import max_sim, max_sim_formula
from tests.fixtures import assert_trees_close
from tests.kernels.backends import having

jitted_max_sim = jax.jit(max_sim, static_argnums=(2, 3))


@having("max_sim")
@settings(max_examples=5)
@given(
    seed=st.integers(0, 2**16),
    items=st.integers(5, 400),
    length=st.integers(1, 7),
    true_items=st.integers(1, 5),
    columns=st.integers(4, 6),
)
@example(seed=1, items=300, length=7, true_items=5, columns=5)
def test_value_and_gradient_equal_the_formula(backend, seed, items, length, true_items, columns):
    random = np.random.default_rng(seed)
    table = random.normal(size=(items, 6)).astype(np.float32)
    generated, true = (random.integers(items, size=x) for x in ((2, 2, length), (2, true_items)))
    is_generated, is_true = random.random(generated.shape) < 0.6, random.random(true.shape) < 0.6
    is_generated[..., 0] = is_true[..., 0] = True
    sets = jax.device_put(ItemSets(generated, is_generated, true, is_true))

    def fused(table):
        return max_sim(table, sets, backend, columns).ravel()

    def one_by_one(table):
        lists = [
            (generated[b, g][is_generated[b, g]], true[b][is_true[b]]) for b, g in np.ndindex(2, 2)
        ]
        return jnp.stack([max_sim_formula(table[:, :columns], *pair) for pair in lists])

    def with_gradient(function):
        return jax.jit(lambda table: (function(table), jax.jacrev(function)(table)))(table)

    assert_trees_close(with_gradient(fused), with_gradient(one_by_one))


@having("max_sim")
def test_an_empty_side_scores_zero_and_an_item_with_no_row_resembles_only_itself(backend):
    ids = np.array([[0] * 3, [0] * 3, [7, 8, 1]])
    is_generated = np.array([[False] * 3, [True] * 3, [True] * 3])
    is_true = np.array([[True] * 3, [False] * 3, [True, False, False]])
    sets = ItemSets(ids[:, None], is_generated[:, None], ids, is_true)
    found = jitted_max_sim(jnp.ones((4, 2)), sets, backend, 2)
    np.testing.assert_allclose(found, [[0], [0], [1 / 3]], atol=1e-6)
