import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from recpilot_jax.kernels.backends.native import Native
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.head import whole_logits
from recpilot_jax.kernels.log_probs import log_normaliser, log_probs, log_probs_formula
from tests.fixtures import SMALL_TILES, assert_trees_close, random_head
from tests.kernels.backends import BACKENDS, TPU, having, needs_bfloat16

SMALLEST, PART_OF_A_TILE, MANY_TILES = (1, 1, 4), (3, 7, 97), (35, 13, 1101)
"""Histories, rows and items. Each shape is compiled, so Hypothesis varies the values."""


@functools.partial(jax.jit, static_argnums=0)
def value_and_gradients(backend, head, tokens, weights):
    """Of the kernel, or with no back end of the formula."""

    def total(hidden, table, extra_logits):
        own = head._replace(hidden=hidden, table=table, extra_logits=extra_logits)
        if backend:
            found = log_probs(own, tokens, backend, with_entropy=True)
        else:
            found = log_probs_formula(own, tokens)
        return (found[0] * weights).sum(), found

    return jax.grad(total, (0, 1, 2), has_aux=True)(head.hidden, head.table, head.extra_logits)


@having("log_probs")
@settings(max_examples=8)
@given(
    seed=st.integers(0, 2**16),
    shape=st.sampled_from([SMALLEST, PART_OF_A_TILE]),
    closed=st.sampled_from([0.0, 0.4]),
)
@example(seed=0, shape=PART_OF_A_TILE, closed=1.0)
@example(seed=1, shape=MANY_TILES, closed=0.4)
def test_value_entropy_and_gradients_equal_the_formula(backend, seed, shape, closed):
    head, random = random_head(seed, *shape, 4, closed), np.random.default_rng(seed)
    first_extra = np.asarray(head.extra_ids)[:, :1]
    tokens = np.where(head.table_open, random.integers(shape[2], size=shape[:2]), first_extra)
    weights = random.normal(size=tokens.shape).astype(np.float32)  # Negative ones too.
    assert_trees_close(
        *(value_and_gradients(x, head, tokens, weights) for x in (backend, None)), 3e-5
    )


@pytest.mark.parametrize("backend", [backend for backend in BACKENDS if backend.id != "native"])
def test_bfloat16_states_are_summed_in_float32(backend):
    head = random_head(0, 2, 4, 3000, 4, 0)
    hidden, table = (np.asarray(x).astype(jnp.bfloat16) for x in (head.hidden, head.table))
    exact = head._replace(hidden=hidden.astype(np.float32), table=table.astype(np.float32))
    tokens = np.asarray(jax.jit(whole_logits)(exact)).argmin(-1)
    found, _ = jax.jit(log_probs, static_argnums=2)(head._replace(hidden=hidden), tokens, backend)
    np.testing.assert_allclose(found, jax.jit(log_probs_formula)(exact, tokens)[0], atol=1e-4)


def test_the_gradient_needs_far_less_memory_than_whole_logits():
    head = random_head(0, 16, 128, 65_536, 4)

    def total(hidden, table):
        fast = head._replace(hidden=hidden, table=table)
        return log_probs(fast, jnp.zeros((16, 128), int), Xla())[0].sum()

    program = jax.jit(jax.grad(total, (0, 1))).lower(head.hidden, head.table).compile()
    assert program.memory_analysis().temp_size_in_bytes < 16 * 128 * 65_536 * 4 / 20


def test_on_an_accelerator_the_xla_passes_have_fixed_bounds_and_the_same_results():
    head = random_head(0, 3, 9, 300, 4)
    fixed = dataclasses.replace(Xla.for_backend("gpu"), rows=8, items=128)

    def gradient(backend):
        def total(hidden, table):
            return log_normaliser(head._replace(hidden=hidden, table=table), backend).sum()

        return jax.jit(jax.value_and_grad(total, (0, 1)))

    loops = [str(gradient(x).trace(*head[:2]).jaxpr).count("while[") for x in (fixed, SMALL_TILES)]
    assert loops[0] == 0 < loops[1]
    assert_trees_close(gradient(fixed)(*head[:2]), gradient(SMALL_TILES)(*head[:2]))


@pytest.mark.pallas
def test_the_tpu_kernel_takes_several_blocks_of_rows_in_one_turn():
    head = random_head(0, 5, 60, 97, 4, 0)
    inputs = head, np.ones((5, 60), int) * np.asarray(head.extra_ids)[:, :1], np.ones((5, 60))
    roomy = dataclasses.replace(TPU, resident_bytes=2**20)
    assert_trees_close(*(value_and_gradients(backend, *inputs) for backend in (roomy, None)), 1e-4)


@needs_bfloat16
@pytest.mark.parametrize(("shape", "width"), [((35, 13, 1101), 8), ((3, 7, 97), 37)])
def test_native_gradients_in_bfloat16_are_those_of_the_rounded_factors(shape, width):
    head, random = random_head(1, *shape, 4, width=width), np.random.default_rng(0)
    hidden, table = (np.asarray(x).astype(jnp.bfloat16) for x in (head.hidden, head.table))
    exact = head._replace(hidden=hidden.astype(np.float32), table=table.astype(np.float32))
    tokens = np.tile(np.asarray(head.extra_ids)[:, :1], shape[1])
    weights = random.normal(size=tokens.shape).astype(np.float32)
    gradients, values = value_and_gradients(Native(), head._replace(hidden=hidden), tokens, weights)
    expected = value_and_gradients(None, exact, tokens, weights)
    assert_trees_close(values, expected[1], 1e-4)
    for ours, theirs in zip(gradients, expected[0], strict=True):
        assert np.abs(np.float32(ours) - theirs).max() < 0.01 * np.abs(theirs).max()
