"""Puts a training stage's initial weights, optimiser state and batches on the device mesh."""

import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax import Array
from jaxtyping import Float

from recpilot_jax.data.batches import ExampleLoader, Loader, balanced_sessions
from recpilot_jax.data.packing import PackedLoader, packed_shape
from recpilot_jax.data.split import Role
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.mesh import TABLE, Share, on_mesh, placed_shapes
from recpilot_jax.learner.optimiser import ItemInputs, TrainState, initial_state, table_decay_so_far
from recpilot_jax.learner.progress import Progress
from recpilot_jax.model import bundle
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY
from recpilot_jax.policy.sampled_softmax import chances
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.rewards.user_rewards import first_steering
from recpilot_jax.run.setup.initial_weights import InitialWeights


def by_item(run: Run, rows: Any) -> Array | None:
    """Puts an array with a row for each token on the mesh, sharded as the item table is."""
    return None if rows is None else on_mesh({TABLE: rows}, run.mesh)[TABLE]


def first_state(run: Run, stage: str, params: Params) -> TrainState:
    """Builds the first training state of `stage` (`sl` or `grpo`), with any steering weights."""
    config = run.config
    key_data = jax.random.key_data(jax.random.split(jax.random.key(config.seed)))
    key_data = np.asarray(key_data)[int(stage == "grpo")]

    def first(params: Params) -> TrainState:
        key = jax.random.wrap_key_data(key_data)
        return initial_state(params, config.stage(stage), key, by_row=config.is_packed(stage))

    if stage == "grpo" and config.steered_by and run.own_rewards:
        params = params | on_mesh(first_steering(run.own_rewards, run.spec), run.mesh)
    placed = placed_shapes(jax.eval_shape(first, params), run.mesh)
    return quick_jit(first, out_shardings=jax.tree.map(lambda x: x.sharding, placed))(params)


def loader_for(run: Run, stage: str) -> Loader:
    """Returns the batch loader for supervised training (`sl`) or for `grpo`."""
    config, dataset, rows = run.config, run.dataset, run.config.stage(stage).histories
    browsing, seed = stage == "sl" and config.sl.browsing_sessions, config.seed + (stage == "grpo")
    if config.seqio_task:
        from recpilot_jax.interop.seqio_source import TaskLoader

        return TaskLoader(config.seqio_task, run.spec, browsing, rows, seed)
    if config.is_packed(stage):
        shape, weight = packed_shape(dataset, config.policy, rows), config.sl.browsing_weight or 0.0
        return PackedLoader(dataset, shape, config.policy.session_length, browsing * weight, seed)
    return ExampleLoader(dataset, config.policy, balanced_sessions(dataset, browsing), rows, seed)


def step_inputs(
    run: Run, stage: str, progress: Progress, start: InitialWeights, bags: Array | None
) -> Iterator[tuple[Any, ItemInputs]]:
    """Yields a training stage's remaining batches on the mesh, each with its `ItemInputs`.

    Those make the batch see item embeddings that were counted without its own users, so that no
    target leaks. The initial weights `start` are too large to copy, so they are scaled in place.
    """
    config, of_negatives = run.config, None
    if stage == "grpo":
        decay = table_decay_so_far(config.sl, progress.best["sl"]["step"])
        start.offsets[..., DIRECTION] *= math.exp(-decay)
    if config.is_packed(stage):
        of_negatives = on_mesh(chances(_popularity(run, start), config.sl.negatives), run.mesh)
    offsets = [by_item(run, offset) for offset in start.offsets] or [None]
    items = [ItemInputs(offset, bags, of_negatives) for offset in offsets]
    loader = loader_for(run, stage)
    share = Share(run.mesh, loader.rows, config.stage(stage).microbatches)
    batches = loader.batches(progress.steps[stage], len(items), share.rows)
    return ((share.spread(batch), items[fold]) for fold, batch in batches)


def _popularity(run: Run, start: InitialWeights) -> Float[np.ndarray, "items"]:
    """Returns the log of how often each item of the vocabulary occurs in training."""
    data = run.dataset
    if run.spec.traits.item_statistics:
        return start.weights[bundle.TABLE][data.tokens.first_item :, POPULARITY]
    _, steps = data.timeline.known_steps(*data.span(data.sessions(Role.TRAIN)))
    return np.log1p(np.bincount(data.timeline.item[steps], minlength=data.tokens.num_items))
