import dataclasses
import functools
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from implementations import kernels_jax, plain_default, plain_jax
from workloads import (
    DEFAULT_GRPO,
    DEFAULT_NETWORK,
    DEFAULT_SUPERVISED,
    INFERENCE,
    LARGE_NETWORK,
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
from recpilot_jax.policy.layers import Dropout
from recpilot_jax.policy.networks.causal import full_encoder
from recpilot_jax.policy.tokens import FIRST_ACTION
from recpilot_jax.run.config import changes
from recpilot_jax.run.setup.gin_config import GinSettings
from tests.fixtures import TINY, assert_frequencies, assert_trees_close, random_head, random_weights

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


@pytest.fixture
def compiled_torch(monkeypatch):
    """The compiled peer, left uncompiled, in float32, and with several chunks and blocks."""
    pytest.importorskip("transformers")
    import torch
    from implementations import compiled_torch, torch_t5, torch_table

    monkeypatch.setattr(torch_t5, "DTYPE", torch.float32)
    monkeypatch.setattr(torch_table, "LOGITS_IN_A_CHUNK", 7 * BATCH.target.size * WORKLOAD.group)
    monkeypatch.setattr(torch_table, "BLOCK", 8)
    torch.manual_seed(0)
    with torch.compiler.set_stance("force_eager"):
        yield compiled_torch


def torch_network(compiled_torch, params):
    return compiled_torch.Network(WORKLOAD.policy, params).to(compiled_torch.DEVICE)


@pytest.mark.parametrize("fused_attention", [False, True])
def test_compiled_torch_has_our_loss_and_gradient(
    ours, compiled_torch, monkeypatch, fused_attention
):
    monkeypatch.setattr("implementations.torch_network.FUSED_ATTENTION", fused_attention)
    sessions, value, grads = ours
    model, reference, expected = (
        torch_network(compiled_torch, weights) for weights in (PARAMS, REFERENCE, grads)
    )
    found = compiled_torch.loss(
        WORKLOAD, model, reference, *compiled_torch.on_device((BATCH, sessions))
    )
    found.backward()
    assert found.item() == pytest.approx(value, abs=1e-5)
    assert_trees_close(
        {name: weight.grad.cpu().numpy() for name, weight in model.named_parameters()},
        {name: weight.detach().cpu().numpy() for name, weight in expected.named_parameters()},
        1e-4,
    )


def test_compiled_torch_samples_from_the_softmaxes_that_it_trains(compiled_torch):
    model, history = torch_network(compiled_torch, PARAMS), BATCH.history.tokens
    history = compiled_torch.on_device(history)
    sample = compiled_torch.Sampler(model, history, WORKLOAD.group, 0.5)
    sample()  # Leaves its keys and values in the cache.
    tokens, states, normalisers = sample()
    expected = model(history, tokens).detach()
    logits = expected @ model.table.detach()[FIRST_ACTION:].T
    assert_trees_close(states.cpu().numpy(), expected.cpu().numpy(), 1e-4)
    assert_trees_close(normalisers.cpu().numpy(), logits.logsumexp(-1).cpu().numpy(), 1e-4)
    is_likelier = logits > logits.gather(-1, tokens[..., None] - FIRST_ACTION)
    assert (logits.softmax(-1) * is_likelier).sum(-1).max() < 0.5


@pytest.mark.parametrize("top_p", [0.3, 0.95, 1.0])
def test_compiled_torch_draws_top_p_exactly(compiled_torch, top_p):
    import torch
    from implementations.torch_table import in_blocks, propose, redraw

    table, states, closed = torch.randn(30, 4), torch.randn(2, 4) / 2, torch.tensor([0, 30, 31])
    inputs = states.repeat(20_000, 1), in_blocks(table), closed, top_p
    tokens, rejected, _ = propose(*inputs)
    redraw(tokens, rejected, *inputs)
    for row, state in enumerate(states):
        probs, order = (table[1:] @ state).double().softmax(-1).sort(descending=True)
        kept = (
            torch.zeros(30)
            .double()
            .scatter(0, order + 1, probs * (probs.cumsum(0) - probs < top_p))
        )
        assert_frequencies(tokens[row::2].numpy(), (kept / kept.sum()).numpy())


def test_compiled_torch_ranks_items_by_their_likeliest_sample(compiled_torch):
    model, first_item = torch_network(compiled_torch, PARAMS), WORKLOAD.spec.tokens.first_item
    samples = compiled_torch.Sampler(
        model, compiled_torch.on_device(BATCH.history.tokens), 4, 1.0
    )()
    table = model.table.detach()
    log_probs = (samples.states @ table[FIRST_ACTION:].T).log_softmax(-1)
    earlier = log_probs.gather(-1, samples.tokens[..., None] - FIRST_ACTION)[:, :, :-1].sum(2)
    scores = (earlier + log_probs[:, :, -1, first_item - FIRST_ACTION :]).amax(1)
    expected = scores.topk(INFERENCE.k).indices + first_item
    assert compiled_torch.best_items(samples, table, first_item).equal(expected)


def test_all_implementations_have_the_same_supervised_loss(request):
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

    peer = request.getfixturevalue("compiled_torch")
    found = peer.supervised_loss(WORKLOAD, torch_network(peer, PARAMS), peer.on_device(batch))
    assert found.item() == expected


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


def test_the_large_peers_layer_is_ours():
    torch = pytest.importorskip("torch")
    from implementations import torch_large

    assert GinSettings(["models/large.gin"]).config().policy == LARGE_NETWORK
    config = dataclasses.replace(LARGE_NETWORK, width=32, mlp_width=48, heads=2, head_width=24)
    ours = full_encoder.Layer(Workload(12, 1, 1, config).spec, nnx.Rngs(0))
    theirs = torch_large.Layer(config).eval()
    for name in ("attention_in", "attention_out", "mlp_in", "mlp_out"):
        kernel = np.array(getattr(ours, name).sharded_kernel[...])
        getattr(theirs, name).weight.data = torch.from_numpy(kernel.T)
    x = np.random.default_rng(0).normal(size=(1, 20, 32)).astype(np.float32)
    expected = jax.jit(lambda x: ours(x, jnp.arange(20)[None], Dropout()))(x)
    np.testing.assert_allclose(theirs(torch.from_numpy(x)).detach(), expected, atol=1e-3)
