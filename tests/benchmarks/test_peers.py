import dataclasses
import functools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from implementations import kernels_jax, plain_default, plain_jax
from workloads import (
    DEFAULT_GRPO,
    DEFAULT_NETWORK,
    DEFAULT_SUPERVISED,
    PAPER_NETWORK,
    PAPER_SUPERVISED,
    Workload,
)

from recpilot_jax.kernels.checks import Sizes, make_problem
from recpilot_jax.kernels.head import MASKED, whole_logits
from recpilot_jax.kernels.top_p import top_p_formula
from recpilot_jax.learner.grpo import grpo_loss, roll_out
from recpilot_jax.learner.mesh import WHOLE, make_mesh, on_each_device
from recpilot_jax.learner.supervised import supervised_loss
from recpilot_jax.run.config import changes
from recpilot_jax.run.setup.gin_config import GinSettings
from tests.fixtures import TINY, assert_trees_close, random_head, random_weights

# So few items that samples hit the bought one, and break the format.
WORKLOAD = Workload(12, 3, 3, dataclasses.replace(PAPER_NETWORK, dtype="float32"))
BATCH = WORKLOAD.batch()
PARAMS, REFERENCE = (random_weights(WORKLOAD.spec, seed) for seed in (0, 1))


@pytest.fixture(scope="module")
def ours():
    def run(params, reference):
        spec, config, keys = WORKLOAD.spec, WORKLOAD.grpo, jax.random.split(jax.random.key(0), 3)
        rollout, metrics = roll_out(spec, config, params, reference, BATCH, keys)
        own_loss = functools.partial(grpo_loss, spec, config, fresh=True)
        (loss, _), grads = jax.value_and_grad(own_loss, has_aux=True)(params, rollout)
        return rollout.sessions, metrics, loss, grads

    mesh = make_mesh(jax.devices()[:1])
    sessions, metrics, *result = jax.device_get(
        jax.jit(on_each_device(run, mesh, (WHOLE, WHOLE), WHOLE))(PARAMS, REFERENCE)
    )
    assert (sessions > 3).all() and metrics["reward/outcome"] > 0 > metrics["reward/format"]
    return sessions, *result


def test_plain_jax_has_our_loss_and_gradient(ours):
    sessions, *expected = ours
    peer = jax.jit(jax.value_and_grad(functools.partial(plain_jax.loss, WORKLOAD)))
    assert_trees_close(list(peer(PARAMS, REFERENCE, BATCH, sessions)), expected, 1e-4)


@pytest.mark.slow
def test_plain_jax_has_the_default_networks_loss_and_gradient():
    policy = dataclasses.replace(TINY, history_length=128, session_length=16)
    workload = Workload(40, 3, 3, policy, top_p=1.0)
    spec, config, batch = workload.spec, workload.grpo, workload.batch()
    weights = [random_weights(spec, seed) for seed in (0, 1)]
    keys = jax.random.split(jax.random.key(0), 3)

    def both(params, reference):
        rollout, _ = roll_out(spec, config, params, reference, batch, keys)

        def ours(params):
            return grpo_loss(spec, config, params, rollout, fresh=True)[0]

        def plain(params):
            return plain_default.loss(workload, params, reference, batch, rollout.sessions)

        return [jax.value_and_grad(loss)(params) for loss in (ours, plain)]

    on_one = on_each_device(both, make_mesh(jax.devices()[:1]), (WHOLE, WHOLE), WHOLE)
    assert_trees_close(*jax.jit(on_one)(*weights), 1e-3)


def test_the_default_workload_is_what_train_runs():
    config = GinSettings(["grpo.gin"]).config()
    assert config.policy == DEFAULT_NETWORK
    for timed, real in ((DEFAULT_SUPERVISED, config.sl), (DEFAULT_GRPO, config.grpo)):
        differing = (name.partition(".")[2] for name in changes(timed, real))
        assert {getattr(real, name) for name in differing} == {None}  # The data decides those.


def test_transformers_has_our_loss_and_gradient(ours):
    pytest.importorskip("transformers")
    import torch
    from implementations.torch_t5 import loss, make_model, torch_names

    sessions, value, grads = ours
    model, reference = (make_model(WORKLOAD.spec, weights) for weights in (PARAMS, REFERENCE))
    found = loss(WORKLOAD, model, reference, BATCH, torch.tensor(sessions).long())
    found.backward()
    assert found.item() == pytest.approx(value, abs=1e-5)
    theirs = {name: weight.grad.numpy() for name, weight in model.named_parameters()}
    assert_trees_close(theirs, torch_names(WORKLOAD.spec, grads), 1e-4)


def test_all_implementations_have_the_same_supervised_loss():
    batch, keys = WORKLOAD.full_batch(), jax.random.split(jax.random.key(0), 3)

    def own_loss(params, batch, keys):
        return supervised_loss(PAPER_SUPERVISED, lambda: WORKLOAD.spec.bind(params), batch, keys)

    on_one = on_each_device(own_loss, make_mesh(jax.devices()[:1]), (WHOLE,) * 3, WHOLE)
    expected = pytest.approx(float(jax.jit(on_one)(PARAMS, batch, keys)[0]), rel=1e-5)
    peer = jax.jit(functools.partial(plain_jax.supervised_loss, WORKLOAD))
    assert float(peer(PARAMS, batch)) == expected

    torch_t5 = pytest.importorskip("implementations.torch_t5")
    model = torch_t5.make_model(WORKLOAD.spec, PARAMS)
    assert torch_t5.supervised_loss(WORKLOAD, model, batch).item() == expected


@pytest.mark.parametrize("case", ["log_probs", "log_probs_gradient", "max_sim", "top_k"])
def test_the_peers_kernels_compute_what_ours_do(case):
    problem = make_problem(Sizes(300, 16, 2, 3, 4, "float32", closed_share=0))
    no_extras = {"extra_ids": -jnp.ones((2, 1), int), "extra_logits": jnp.full((2, 12, 1), MASKED)}
    problem = problem._replace(head=problem.head._replace(**no_extras))
    expected = jax.jit(kernels_jax.our_kernels("xla")[case])(problem)
    assert_trees_close(jax.jit(kernels_jax.plain_kernels()[case])(problem), expected, 1e-4)

    found = pytest.importorskip("implementations.kernels_torch").torch_kernels(problem)[case]()
    assert_trees_close(jax.tree.map(lambda x: x.detach().numpy(), found), expected, 1e-4)


def test_the_binary_search_keeps_the_top_p_set():
    head = random_head(0, 4, 4, 100, 3)
    cut = plain_jax.cut_to_top_p(whole_logits(head), 0.9)
    np.testing.assert_allclose(jax.nn.softmax(cut), top_p_formula(head, 0.9), atol=1e-6)


def test_the_benchmark_needs_no_gin_grain_duckdb_or_pydantic():
    script = """import sys, accelerator, throughput
from implementations import kernels_jax, ours, plain_default, plain_jax
print({"gin", "grain", "duckdb", "pydantic"} & set(sys.modules))"""
    folder = Path(plain_jax.__file__).parents[1]
    assert subprocess.check_output([sys.executable, "-c", script], cwd=folder) == b"set()\n"
