"""What must come out the same on every mesh, whether its devices are one host's or several's."""

import dataclasses
import functools

import jax
import numpy as np
from jax import lax

from recpilot_jax.kernels.choice import Kernels
from recpilot_jax.learner import mesh as meshes
from recpilot_jax.learner.config import SupervisedConfig
from recpilot_jax.learner.grpo import dense_loss, grpo_loss, roll_out
from recpilot_jax.learner.mesh import AXES, SPLIT, WHOLE
from recpilot_jax.learner.supervised import supervised_loss
from recpilot_jax.policy.candidates import explore
from recpilot_jax.policy.config import CandidateConfig
from tests.fixtures import (
    SMALL_TILES,
    WHOLE_NETWORK,
    assert_trees_close,
    ending_early,
    random_batch,
    random_weights,
    tiny_policy,
)

ITEMS, ROWS = 900, 14
"""Four shards all hold items, and the last holds padding too. The batch has dead rows."""


def outcomes(mesh, fixed=None, *, network="causal", microbatches=1, backend=SMALL_TILES):
    """Samples and rankings, and each loss with its gradient, GRPO's on the `fixed` rollout."""
    spec, params = tiny_policy(ITEMS, network=network, dropout=0.1)
    spec = dataclasses.replace(spec, item_shards=mesh.shape["items"], kernels=Kernels.of(backend))
    params, reference = ending_early(params), ending_early(random_weights(spec, 1))
    grpo = dataclasses.replace(
        WHOLE_NETWORK, temperature=0.7, top_p=0.9, group_size=4, microbatches=microbatches
    )
    has_head = spec.traits.purchase_head
    supervised = SupervisedConfig(microbatches=microbatches)

    def on_a_device(params, reference, batch, fixed):
        keys = meshes.row_keys(jax.random.key(0), len(batch.target))
        rollout, sampled = roll_out(spec, grpo, params, reference, batch, keys)
        found = explore(spec, CandidateConfig(4), params, batch.history, np.uint32(0))

        def of_grpo(params):
            value, _ = grpo_loss(spec, grpo, params, fixed or rollout)
            return value + (dense_loss(spec, grpo, params, batch, keys, None) if has_head else 0)

        def of_supervised(params):
            return supervised_loss(supervised, lambda: spec.bind(params), batch, keys)[0]

        # `test_supervised.py` compares the packed step across meshes.
        both = [of_grpo] if spec.traits.packed else [of_grpo, of_supervised]
        losses, gradients = zip(*(jax.value_and_grad(loss)(params) for loss in both), strict=True)
        gradients = [meshes.whole_gradient(gradient) for gradient in gradients]
        norms = [meshes.gradient_norm(gradient) for gradient in gradients]
        by_row = lax.all_gather((rollout, found), AXES, tiled=True)
        return by_row, (meshes.summed(losses), norms), meshes.summed(sampled), gradients

    layout = meshes.layout(params)
    inputs, output = (
        (layout, layout, SPLIT, SPLIT),
        (WHOLE, WHOLE, WHOLE, [layout] * (2 - spec.traits.packed)),
    )
    split = functools.partial(meshes.split_rows, mesh=mesh, microbatches=microbatches)
    by_row, losses, sampled, gradients = jax.jit(
        meshes.on_each_device(on_a_device, mesh, inputs, output)
    )(
        *meshes.on_mesh((params, reference), mesh),
        split(random_batch(spec, ROWS, rare=spec.traits.rare_items)),
        fixed and split(fixed),
    )
    rollout, found = jax.tree.map(lambda x: np.asarray(x)[:ROWS], by_row)
    gradients = [meshes.on_host(gradient, spec.shards, mesh) for gradient in gradients]
    return rollout, found, jax.device_get(sampled), (jax.device_get(losses), gradients)


@functools.cache
def on_one_device(network):
    return outcomes(meshes.make_mesh(jax.local_devices()[:1]), network=network)


def assert_like_one_device(mesh, *, network="causal", **options):
    rollout, found, sampled, learnt = on_one_device(network)
    own_rollout, own_found, own_sampled, own_learnt = outcomes(
        mesh, rollout, network=network, **options
    )
    assert_trees_close(own_learnt, learnt, atol=1e-5)
    assert len(np.unique(rollout.sessions // 256)) == 4
    assert (own_rollout.sessions == rollout.sessions).all(-1).mean() >= 0.99
    assert_trees_close((own_rollout, own_found, own_sampled), (rollout, found, sampled), atol=1e-4)
