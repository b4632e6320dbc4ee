import jax
import jax.numpy as jnp
import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.max_sim import max_sim, max_sim_formula
from tests.fixtures import assert_trees_close


@settings(max_examples=6)
@given(seed=st.integers(0, 2**16), length=st.integers(1, 7), true_items=st.integers(1, 5))
def test_value_and_gradient_equal_the_formula(seed, length, true_items):
    random = np.random.default_rng(seed)
    table = random.normal(size=(30, 6)).astype(np.float32)
    generated, true = (
        random.integers(30, size=(2, 2, length)),
        random.integers(30, size=(2, true_items)),
    )
    is_generated, is_true = random.random(generated.shape) < 0.6, random.random(true.shape) < 0.6
    is_generated[..., 0] = is_true[..., 0] = True

    def fused(table):
        return max_sim(table, generated, is_generated, true, is_true).ravel()

    def one_by_one(table):
        return jnp.stack(
            [
                max_sim_formula(table, generated[b, g][is_generated[b, g]], true[b][is_true[b]])
                for b, g in np.ndindex(2, 2)
            ]
        )

    def with_gradient(function):
        return jax.jit(lambda table: (function(table), jax.jacrev(function)(table)))(table)

    assert_trees_close(with_gradient(fused), with_gradient(one_by_one))


def test_no_item_on_either_side_scores_zero():
    ids = np.zeros((2, 1, 3), int)
    is_generated = np.array([[[False] * 3], [[True] * 3]])
    is_true = np.array([[True] * 3, [False] * 3])
    assert max_sim(jnp.ones((4, 2)), ids, is_generated, ids[:, 0], is_true).tolist() == [[0], [0]]
