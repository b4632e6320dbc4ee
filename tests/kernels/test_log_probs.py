import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.kernels.log_probs import log_probs, log_probs_formula
from tests.fixtures import assert_trees_close, random_head
from tests.kernels.backends import BACKENDS, having


def value_and_gradients(kernel, head, tokens, weights):
    def total(hidden, table, extra_logits):
        found = kernel(head._replace(hidden=hidden, table=table, extra_logits=extra_logits), tokens)
        return (found[0] * weights).sum(), found

    return jax.grad(total, (0, 1, 2), has_aux=True)(head.hidden, head.table, head.extra_logits)


@having("log_probs")
@settings(max_examples=6)
@given(
    seed=st.integers(0, 2**16),
    histories=st.integers(1, 4),
    rows=st.integers(1, 9),
    items=st.integers(4, 400),
    closed=st.sampled_from([0.0, 0.4]),
)
@example(seed=0, histories=3, rows=7, items=97, closed=1.0)
@example(seed=1, histories=35, rows=13, items=1101, closed=0.4)
def test_value_entropy_and_gradients_equal_the_formula(
    backend, seed, histories, rows, items, closed
):
    head, random = random_head(seed, histories, rows, items, 4, closed), np.random.default_rng(seed)
    tokens = np.where(
        head.table_open, random.integers(items, size=(histories, rows)), head.extra_ids[:, :1]
    )
    weights = random.normal(size=tokens.shape).astype(np.float32)  # Negative ones too.
    fast = functools.partial(log_probs, backend=backend, with_entropy=True)
    run = jax.jit(value_and_gradients, static_argnums=0)
    assert_trees_close(
        run(fast, head, tokens, weights), run(log_probs_formula, head, tokens, weights), 3e-5
    )


@pytest.mark.parametrize("backend", [backend for backend in BACKENDS if backend.id != "native"])
def test_bfloat16_states_are_summed_in_float32(backend):
    head = random_head(0, 2, 4, 3000, 4, 0)
    head = head._replace(hidden=head.hidden.astype(jnp.bfloat16))
    exact = head._replace(
        hidden=head.hidden.astype(jnp.float32),
        table=head.table.astype(jnp.bfloat16).astype(jnp.float32),
    )
    tokens = whole_logits(exact).argmin(-1)
    found = jax.jit(lambda: log_probs(head, tokens, backend)[0])()
    np.testing.assert_allclose(found, log_probs_formula(exact, tokens)[0], atol=1e-4)


def test_the_gradient_needs_far_less_memory_than_whole_logits():
    head = random_head(0, 16, 128, 65_536, 4)

    def total(hidden, table):
        fast = head._replace(hidden=hidden, table=table)
        return log_probs(fast, jnp.zeros((16, 128), int), Xla())[0].sum()

    program = jax.jit(jax.grad(total, (0, 1))).lower(head.hidden, head.table).compile()
    assert program.memory_analysis().temp_size_in_bytes < 16 * 128 * 65_536 * 4 / 20
