import functools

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
SMALL, LARGE = (5, 6, (1, 2, 1, 2), (1, 1)), (300, 5, (7, 1, 3, 4), (5, 2))
"""Items, columns, and the lengths of four generated lists and of two true ones."""


@functools.partial(jax.jit, static_argnums=(2, 3))
def fused_with_jacobian(table, sets, backend, columns):
    value, pull_back = jax.vjp(lambda table: max_sim(table, sets, backend, columns).ravel(), table)
    return value, jax.vmap(pull_back)(jnp.eye(len(value)))[0]


@functools.partial(jax.jit, static_argnums=2)
def formula_with_jacobian(table, pairs, columns):
    def one_by_one(table):
        return jnp.stack([max_sim_formula(table[:, :columns], *pair) for pair in pairs])

    return one_by_one(table), jax.jacrev(one_by_one)(table)


@having("max_sim")
@settings(max_examples=5)
@given(seed=st.integers(0, 2**16), shape=st.sampled_from([SMALL, LARGE]))
@example(seed=1, shape=LARGE)
def test_value_and_gradient_equal_the_formula(backend, seed, shape):
    random, (items, columns, generated_lengths, true_lengths) = np.random.default_rng(seed), shape

    def padded_at_random(lengths):
        present = random.permuted(np.arange(max(lengths)) < np.c_[list(lengths)], axis=1)
        return random.integers(items, size=present.shape), present

    table = random.normal(size=(items, 6)).astype(np.float32)
    generated, is_generated = (x.reshape(2, 2, -1) for x in padded_at_random(generated_lengths))
    true, is_true = padded_at_random(true_lengths)
    sets = jax.device_put(ItemSets(generated, is_generated, true, is_true))
    pairs = [
        (generated[b, g][is_generated[b, g]], true[b][is_true[b]]) for b, g in np.ndindex(2, 2)
    ]
    assert_trees_close(
        fused_with_jacobian(table, sets, backend, columns),
        formula_with_jacobian(table, pairs, columns),
    )


@having("max_sim")
def test_an_empty_side_scores_zero_and_an_item_with_no_row_resembles_only_itself(backend):
    ids = np.array([[0] * 3, [0] * 3, [7, 8, 1]])
    is_generated = np.array([[False] * 3, [True] * 3, [True] * 3])
    is_true = np.array([[True] * 3, [False] * 3, [True, False, False]])
    sets = ItemSets(ids[:, None], is_generated[:, None], ids, is_true)
    found = jitted_max_sim(jnp.ones((4, 2)), sets, backend, 2)
    np.testing.assert_allclose(found, [[0], [0], [1 / 3]], atol=1e-6)
