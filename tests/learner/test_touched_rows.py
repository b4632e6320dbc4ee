"""Updates to the touched rows alone, against the same rule applied to every row at every step."""

import dataclasses

import jax
import numpy as np
import pytest

from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.mesh import (
    SPLIT,
    TABLE,
    WHOLE,
    layout,
    make_mesh,
    on_each_device,
    on_host,
    on_mesh,
)
from recpilot_jax.learner.optimiser import initial_state
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.touched_rows import SparseTable, TouchedRows, make_current_weights
from tests.fixtures import FIRST_ITEM, tiny_policy

CONFIG = SupervisedConfig(200, table_rate=5.0, table_decay=0.6, adam_b2=0.9, negatives=16)


@pytest.mark.parametrize(("devices", "shards"), [(1, 1), (4, 2)])
def test_rows_that_catch_up_end_as_if_every_step_had_updated_them(devices, shards):
    spec, params = tiny_policy(300)
    spec, mesh = (
        dataclasses.replace(spec, item_shards=shards),
        make_mesh(jax.devices()[:devices], shards),
    )
    random, table = np.random.default_rng(0), params[TABLE]["embedding"].copy()
    state = on_mesh(initial_state(params, CONFIG, jax.random.key(0), by_row=True), mesh)

    sparse = SparseTable(Rates.of(CONFIG), spec.traits)

    def step(state, tokens, gradient):
        touched = TouchedRows.of(spec, state.params, tokens, np.zeros(0, np.int32))
        rows = sparse.current_rows(state, touched)
        moved, records = sparse.updated(state, touched, rows, gradient[touched.tokens])
        params = state.params | {TABLE: {"embedding": moved}}
        return state._replace(params=params, rows=records, step=state.step + 1)

    step = jax.jit(on_each_device(step, mesh, (layout(state), SPLIT, WHOLE), layout(state)))
    square = np.zeros((len(table), 1))
    for number, rate in enumerate(5 * np.asarray(Rates.of(CONFIG).at(np.arange(200)))):
        tokens, gradient = random.integers(FIRST_ITEM, 312, (4, 9)), np.zeros_like(table)
        known = tokens[tokens < len(table)]  # The others are rare items.
        gradient[known] = random.normal(size=(len(known), table.shape[1]))
        state = jax.block_until_ready(step(state, tokens, gradient))
        square = 0.9 * square + 0.1 * np.square(gradient[:, :-3]).mean(1, keepdims=True)
        scale = np.sqrt(square / (1 - 0.9 ** (number + 1))) + CONFIG.table_epsilon
        table[:, :-3] -= rate * (gradient[:, :-3] / scale + 0.6 * table[:, :-3])

    found = on_host(
        make_current_weights(spec.traits, mesh)(sparse.rates, state, None), spec.shards, mesh
    )[TABLE]["embedding"]
    np.testing.assert_allclose(found, table, atol=0.01)
    assert (found[:, -3:] == params[TABLE]["embedding"][:, -3:]).all()
    assert np.abs(found - params[TABLE]["embedding"])[FIRST_ITEM:].mean() > 0.1
