import dataclasses

import jax
import numpy as np
import optax
import pytest

from recpilot_jax.data.packing import PackedLoader
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.mesh import TABLE, make_mesh, on_host, on_mesh, split_rows
from recpilot_jax.learner.optimiser import ItemInputs, initial_state
from recpilot_jax.learner.rates import Rates
from recpilot_jax.learner.supervised import make_supervised_step
from recpilot_jax.policy.batch import PackedShape
from recpilot_jax.policy.sampled_softmax import chances
from tests.fixtures import CART, CLICK, FIRST_ITEM, assert_trees_close, random_batch, tiny_policy

CONFIG = SupervisedConfig(80, learning_rate=1e-2, table_rate=1.0, table_decay=0.1, negatives=16)


def trained(dataset, steps, devices=1, shards=1, **settings):
    """Trains on one batch. Returns each step's metrics, and how far the item table moved."""
    spec, params = tiny_policy(dataset.tokens.num_items, dropout=0.1, **settings)
    spec, mesh = (
        dataclasses.replace(spec, item_shards=shards),
        make_mesh(jax.devices()[:devices], shards),
    )
    batch, items, found = random_batch(spec, 6), ItemInputs(), []
    if spec.traits.packed:
        loader = PackedLoader(dataset, PackedShape(4, 12, 1), 8, 0.1, 0)
        batch = next(loader.batches(0, 1, np.arange(4)))
        items = ItemInputs(chances=chances(np.zeros(spec.tokens.num_items), 16))
    state = initial_state(params, CONFIG, jax.random.key(0), by_row=spec.traits.packed)
    state, step = on_mesh(state, mesh), make_supervised_step(spec, CONFIG, mesh)
    for _ in range(steps):
        state, metrics = step(state, split_rows(batch, mesh), items)
        found.append(jax.device_get(metrics))
    table = on_host(state.params, spec.shards, mesh)[TABLE]["embedding"]
    return found, table - params[TABLE]["embedding"]


@pytest.mark.parametrize(
    "settings",
    [
        {"dtype": "bfloat16"},
        pytest.param({}, marks=pytest.mark.slow),
        pytest.param({"network": "copy"}, marks=pytest.mark.slow),
    ],
    ids=str,
)
def test_it_learns_a_batch(shop_data, settings):
    metrics, _ = trained(shop_data, 80, **settings)
    assert metrics[0]["loss"] > 2 and metrics[-1]["loss"] < metrics[0]["loss"] / 3


@pytest.mark.parametrize("network", [pytest.param("causal", marks=pytest.mark.slow), "sasrec"])
def test_a_packed_step_leaves_other_rows_alone_and_is_the_same_on_a_sharded_mesh(
    shop_data, network
):
    metrics, moved = trained(shop_data, 1, network=network)
    assert 16 < moved.any(1).sum() <= FIRST_ITEM + 16 + 4 * 12 < len(moved)
    assert_trees_close(trained(shop_data, 1, 4, 2, network=network), (metrics, moved), atol=1e-4)


def test_a_session_with_no_purchase_teaches_only_its_items():
    grammar = tiny_policy()[0].grammar
    allowed = grammar.in_training(np.array([CLICK, 9, 10, 11, CART, 9, 10, 0]))
    assert allowed.is_choice().tolist() == [False, True, True, True, False, True, True, False]
    assert not allowed.specials[allowed.items].any()


def test_stages_that_differ_only_in_their_rates_are_the_same_program():
    (spec, params), mesh = tiny_policy(network="paper"), make_mesh(jax.devices()[:1])
    state = on_mesh(initial_state(params, CONFIG, jax.random.key(0)), mesh)
    inputs = state, split_rows(random_batch(spec, 2), mesh), ItemInputs()
    other = dataclasses.replace(CONFIG, steps=500, learning_rate=0.3, weight_decay=0, adam_b2=0.5)
    first, second = (make_supervised_step(spec, x, mesh).lower(*inputs) for x in (CONFIG, other))
    assert first.as_text() == second.as_text()


@pytest.mark.parametrize(("steps", "warmup"), [(200, 10), (7, 0)])
def test_the_learning_rate_is_optaxs_warmup_and_cosine(steps, warmup):
    theirs = optax.warmup_cosine_decay_schedule(0.1 / (warmup + 1), 0.1, warmup, steps)
    ours, updates = Rates.of(SupervisedConfig(steps, learning_rate=0.1)), np.arange(steps + 3)
    np.testing.assert_allclose(ours.at(updates), theirs(updates), atol=1e-7)
