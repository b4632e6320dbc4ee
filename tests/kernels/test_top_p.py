import jax
import jax.numpy as jnp
import numpy as np
import pytest

from recpilot_jax.kernels.backends.native import Native
from recpilot_jax.kernels.backends.xla import Xla
from recpilot_jax.kernels.checks import Problem, faults, run_kernel
from recpilot_jax.kernels.head import MASKED, Head, whole_logits
from recpilot_jax.kernels.top_p import draw, top_p_formula
from tests.fixtures import assert_frequencies, assert_trees_close, random_head, with_rows_repeated
from tests.kernels.backends import BACKENDS, GPU, TPU, having, needs_bfloat16

jitted_draw = jax.jit(draw, static_argnums=(2, 3))
optimised_draw = jax.jit(
    draw, static_argnums=(2, 3), compiler_options={"xla_backend_optimization_level": 3}
)
on_cpu = pytest.mark.parametrize("backend", [Xla(), BACKENDS[1]])


@jax.jit
def uncut_and_cut(head, top_p):
    """The log-probs of each history's first row, and its probabilities after the top-p cut."""
    return jax.nn.log_softmax(whole_logits(head))[:, 0], top_p_formula(head, top_p)[:, 0]


def head_of(probabilities):
    """One row whose table holds these probabilities."""
    table = np.log(np.asarray(probabilities, np.float32))[:, None]
    no_extras = np.full((1, 1), -1), np.full((1, 1, 1), MASKED, np.float32)
    return jax.device_put(Head(np.ones((1, 1, 1)), table, np.ones((1, 1), bool), *no_extras))


def draw_many(head, top_p, count, backend, drawing=jitted_draw):
    is_interpreted = backend in (TPU, GPU)  # An interpreter takes a second for every hundred rows.
    copies = with_rows_repeated(head, count // 4 if is_interpreted else count)
    keys = jax.random.split(jax.random.key(0), copies.table_open.shape)
    return jax.device_get(drawing(copies, keys, top_p, backend))[:2]


@having("draw")
@pytest.mark.parametrize(
    ("seed", "items", "top_p"), [(0, 5, 0.05), (1, 61, 0.5), (2, 200, 0.95), (3, 131, 1.0)]
)
def test_frequencies_and_log_probs_match_the_formula(backend, seed, items, top_p):
    head = random_head(seed, 3, 1, items, 4)
    tokens, log_probs = draw_many(head, top_p, 2000, backend)
    uncut, cut = jax.device_get(uncut_and_cut(head, top_p))
    for drawn, probabilities in zip(tokens, cut, strict=True):
        assert_frequencies(drawn, probabilities)
    np.testing.assert_allclose(log_probs, np.take_along_axis(uncut, tokens, 1), atol=2e-5)


@having("draw")
def test_over_many_tiles_and_histories_it_keeps_just_the_top_p_set(backend):
    head, keys = random_head(0, 35, 9, 2101, 4), jax.random.split(jax.random.key(0), (35, 9))
    problem = Problem(head, None, None, keys, None)
    assert faults("draw", run_kernel("draw", backend, problem), problem) == []


@having("draw")
def test_the_token_that_crosses_p_is_kept(backend):
    head = head_of([0.5, 0.3, 0.15, 0.05])
    np.testing.assert_allclose(uncut_and_cut(head, 0.6)[1], [[5 / 8, 3 / 8, 0, 0]], atol=1e-6)
    assert_frequencies(draw_many(head, 0.6, 2000, backend)[0], [5 / 8, 3 / 8, 0, 0])


@having("draw")
def test_equally_likely_tokens_are_all_kept(backend):
    probabilities = [0.55, 0.15, 0.15, 0.15]
    assert_frequencies(draw_many(head_of(probabilities), 0.6, 2000, backend)[0], probabilities)


@on_cpu
@pytest.mark.parametrize("top_p", [1.0, pytest.param(0.95, marks=pytest.mark.slow)])
def test_a_flat_tail_of_500_000_items_keeps_its_mass(backend, top_p):
    probabilities = np.full(500_000, 0.3 / 499_999)
    probabilities[0] = 0.7
    tokens = draw_many(head_of(probabilities), top_p, 2000, backend, optimised_draw)[0]
    fifths = np.where(tokens == 0, 5, tokens // 100_000)
    assert_frequencies(fifths, [0.06] * 5 + [0.7])
    assert len(np.unique(tokens)) > 0.98 * (tokens > 0).sum()


@on_cpu
def test_a_draw_does_not_depend_on_the_other_rows(backend):
    head, keys = random_head(1, 32, 8, 9000, 4), jax.random.split(jax.random.key(0), (32, 8))
    first = jax.tree.map(lambda x: np.asarray(x)[:1], head)._replace(table=head.table)
    np.testing.assert_array_equal(
        jitted_draw(first, keys[:1], 0.9, backend)[0],
        jitted_draw(head, keys, 0.9, backend)[0][:1],
    )


@having("draw")
def test_a_draw_from_nan_logits_ends_and_shows_it(backend):
    assert np.isnan(draw_many(head_of([np.nan, 0.5, 0.5]), 0.5, 8, backend)[1]).all()


def test_rows_that_take_turns_draw_what_they_would_together(monkeypatch):
    head = random_head(0, 3, 6, 200, 4)
    keys = jax.random.split(jax.random.key(0), (3, 6))
    together = jitted_draw(head, keys, 1.0, Xla())
    monkeypatch.setattr("recpilot_jax.kernels.top_p.MAX_TOTALS", 100)  # Two rows of 13 segments.
    in_turns = jax.jit(lambda head, keys: draw(head, keys, 1.0, Xla()))
    assert "3x2x" in in_turns.lower(head, keys).as_text()
    assert_trees_close(in_turns(head, keys), together)


@needs_bfloat16
@pytest.mark.parametrize("top_p", [0.7, 1.0])
def test_native_draws_in_bfloat16_are_exact_for_the_rounded_factors(top_p):
    head = random_head(2, 3, 1, 301, 4, width=37)
    hidden, table = (np.asarray(x).astype(jnp.bfloat16) for x in (head.hidden / 3, head.table))
    tokens, log_probs = draw_many(head._replace(hidden=hidden), top_p, 2000, Native())
    exact = head._replace(hidden=hidden.astype(np.float32), table=table.astype(np.float32))
    uncut, cut = jax.device_get(uncut_and_cut(exact, top_p))
    for drawn, probabilities in zip(tokens, cut, strict=True):
        assert_frequencies(drawn, probabilities)
    np.testing.assert_allclose(log_probs, np.take_along_axis(uncut, tokens, 1), atol=2e-5)
