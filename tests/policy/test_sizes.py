"""The larger sizes: full attention, narrower item embeddings, and sharded layers."""

import dataclasses
import math

import jax
import numpy as np
import pytest
from jax.sharding import AbstractMesh

from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.errors import RecPilotError
from recpilot_jax.learner.mesh import AXES, make_mesh, placed_shapes
from recpilot_jax.policy.config import CandidateConfig
from recpilot_jax.policy.networks.causal import loss
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.run.results import ranker
from recpilot_jax.run.setup.gin_config import GinSettings
from recpilot_jax.sizing.programs import Plan
from tests.fixtures import FULL, assert_trees_close, tiny_policy
from tests.learner.test_supervised import trained


def config_of(size, *bindings):
    return GinSettings([f"models/{size}.gin"], bindings).config()


def shapes_in(jaxpr):
    for equation in jaxpr.eqns:
        yield from (getattr(x.aval, "shape", ()) for x in equation.outvars)
        for inner in jax.extend.core.jaxprs_in_params(equation.params):
            yield from shapes_in(inner)


def test_small_is_the_default():
    assert config_of("small") == GinSettings(["grpo.gin"]).config()


@pytest.mark.slow
def test_no_array_of_the_large_step_has_a_historys_length_squared():
    narrow = "PolicyConfig.mlp_width=1024", "PolicyConfig.encoder_layers=1"
    config = config_of("large", *narrow).with_batch_sizes(64, 64)
    plan = Plan(PolicySpec(config.policy, Tokens(5000), False), AbstractMesh((1, 1), AXES))
    shapes = set(shapes_in(plan.step(config.sl).traced.jaxpr.jaxpr))
    assert (1, 4096, 1024) in shapes and max(map(math.prod, shapes)) < 4096**2


@pytest.mark.slow
@pytest.mark.longest
def test_a_step_is_the_same_with_sharded_layers_remat_and_blocks(shop_data, monkeypatch):
    plain = trained(shop_data, 2, **FULL)
    monkeypatch.setattr(loss, "MOST_QUERIES", 5)
    assert_trees_close(trained(shop_data, 2, 2, 2, **FULL, remat=True), plain, atol=1e-3)


def test_each_device_holds_its_share_of_the_layers():
    spec = dataclasses.replace(tiny_policy(**FULL)[0], item_shards=4)
    stack = placed_shapes(spec.shapes(), make_mesh(item_shards=4))["causal"]["stack"]
    kernel = stack["layers"]["0"]["mlp_in"]["sharded_kernel"]
    np.testing.assert_equal(kernel.sharding.shard_shape(kernel.shape), (4, 32))
    with pytest.raises(RecPilotError, match="3 item shards must divide"):
        placed_shapes(spec.shapes(), make_mesh(jax.devices()[:3], 3))


@pytest.mark.parametrize(
    ("size", "binding", "cause"),
    [
        ("small", "PolicyConfig.remat=True", "needs attention = 'full'"),
        ("base", "PolicyConfig.head_width=20", "head_width of 16, 24"),
        ("paper", "PolicyConfig.item_width=8", "comes in several sizes"),
        ("sasrec", "PolicyConfig.attention='full'", "comes in several sizes"),
    ],
)
def test_a_setting_that_would_change_nothing_is_refused(size, binding, cause):
    with pytest.raises(RecPilotError, match=cause):
        config_of(size, binding)


def test_histories_are_ranked_in_groups_of_their_length_and_come_back_in_order(
    shop_data, monkeypatch
):
    spec, params = tiny_policy(shop_data.tokens.num_items, network="sasrec", history_length=128)
    sessions, mesh = shop_data.sessions(Role.TEST), make_mesh(jax.devices()[:1])
    examples = Examples(shop_data, spec.config, sessions)
    assert 0 < (examples.steps(sessions) < 32).mean() < 1
    ranking = ranker.PolicyRanker(spec, CandidateConfig(), examples, mesh, 0)
    together = ranking.rank(params, sessions)
    monkeypatch.setattr(ranker, "LEAST_SAVING", 1)
    np.testing.assert_array_equal(ranking.rank(params, sessions), together)
