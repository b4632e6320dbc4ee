import dataclasses

import jax
import numpy as np
import pytest
from flax import traverse_util
from workloads import PAPER_NETWORK

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.grammar import shift_right
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.policy.spec import PolicySpec
from recpilot_jax.policy.tokens import Tokens
from tests.fixtures import all_logits, random_batch, random_weights, tiny_policy

PAPER = dataclasses.replace(PAPER_NETWORK, dtype="float32")


@pytest.mark.slow
def test_logits_equal_those_of_transformers_t5():
    pytest.importorskip("transformers")
    import torch
    from implementations.torch_t5 import make_model

    # Long enough for every relative position bucket, and for distances past the last.
    config = dataclasses.replace(PAPER, history_length=200, session_length=140)
    spec = PolicySpec(config, Tokens(300), False)
    params, history = random_weights(spec, 0), random_batch(spec, 3).history
    sessions = np.random.default_rng(0).integers(4, 308, (3, 140))
    theirs = make_model(spec, params)(
        torch.tensor(history.tokens),
        attention_mask=torch.tensor(history.tokens > 0),
        decoder_input_ids=torch.tensor(np.asarray(shift_right(sessions))),
    )
    np.testing.assert_allclose(
        all_logits(spec, params, history, sessions), theirs.logits.detach(), atol=1e-4
    )


def test_weights_have_t5x_names_and_shapes():
    spec = PolicySpec(PAPER, Tokens(92), False)
    shapes = traverse_util.flatten_dict(jax.eval_shape(spec.init, jax.random.key(0)), sep="/")
    expected = {
        "token_embedder/embedding": (100, 64),
        "encoder/relpos_bias/rel_embedding": (2, 32),
        "encoder/layers_1/attention/query/kernel": (64, 128),
        "encoder/layers_0/mlp/wi/kernel": (64, 256),
        "decoder/layers_0/encoder_decoder_attention/out/kernel": (128, 64),
        "decoder/layers_1/pre_cross_attention_layer_norm/scale": (64,),
        "decoder/decoder_norm/scale": (64,),
    }
    assert {name: shapes[name].shape for name in expected} == expected
    assert len(shapes) == 1 + 2 * 2 + 2 * 8 + 2 * 13


@pytest.mark.parametrize("network", ["paper", "copy"])
def test_more_padding_changes_no_logit_even_for_an_empty_history(network):
    spec, params = tiny_policy(network=network)
    batch = random_batch(spec, 3)
    for column in batch.history:
        column[0] = 0
    wider = History(*(np.pad(column, ((0, 0), (0, 9))) for column in batch.history))
    np.testing.assert_allclose(
        all_logits(spec, params, wider, batch.target),
        all_logits(spec, params, batch.history, batch.target),
        atol=1e-5,
    )


def test_bfloat16_stays_near_float32():
    spec, params = tiny_policy()
    batch = random_batch(spec, 3)
    exact = all_logits(spec, params, batch.history, batch.target)
    rough = all_logits(tiny_policy(dtype="bfloat16")[0], params, batch.history, batch.target)
    assert 0 < np.abs(rough - exact).mean() < 0.05


@pytest.mark.parametrize("copy_scale", [0.0, 2.0])
def test_the_papers_network_starts_by_copying_unless_it_starts_as_t5(copy_scale):
    hyper = Hyperparameters(copy_scale=copy_scale)
    spec, _ = tiny_policy(500, network="paper", width=64, head_width=64, hyper=hyper)
    items = np.arange(100, 116)
    history = spec.empty_history(16)._replace(tokens=items[:, None])

    @jax.jit
    def first_choices(key):
        head = spec.bind(spec.init(key)).list_head(history)
        return (head.hidden[:, 0] @ head.table[8:].T).argmax(-1) + 8

    assert (first_choices(jax.random.key(0)) == items).mean() == copy_scale / 2
