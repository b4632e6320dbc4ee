"""Puts a training stage's initial weights, optimiser state and batches on the device mesh."""

import functools
import itertools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Float

from recpilot_jax.data.batches import ExampleLoader, Loader, balanced_sessions
from recpilot_jax.data.packing import PackedLoader, packed_shape
from recpilot_jax.data.split import Role
from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.learner.mesh import TABLE, Share, on_mesh, placed_shapes, platform_of
from recpilot_jax.learner.optimiser import (
    ItemInputs,
    SeveralBatches,
    TrainState,
    initial_state,
)
from recpilot_jax.learner.progress import Progress
from recpilot_jax.learner.rates import Rates
from recpilot_jax.model import bundle
from recpilot_jax.policy.item_rows import DIRECTION, POPULARITY
from recpilot_jax.policy.sampled_softmax import chances
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.background import ahead
from recpilot_jax.run.folder import Run
from recpilot_jax.run.rewards.user_rewards import first_steering
from recpilot_jax.run.setup.initial_weights import InitialWeights

STEPS_ON_AN_ACCELERATOR = 8


def first_state(run: Run, stage: str, params: Params) -> TrainState:
    """Builds the first training state of `stage` (`sl` or `grpo`), with any steering weights."""
    params = params | on_mesh(_steering(run, stage), run.mesh)
    first = functools.partial(_first_state, run, stage)
    placed = placed_shapes(jax.eval_shape(first, params), run.mesh)
    shardings = jax.tree.map(lambda x: x.sharding, placed)
    return quick_jit(first, is_brief=True, out_shardings=shardings)(params)


def _first_state(run: Run, stage: str, params: Params) -> TrainState:
    config = run.config
    key = jax.random.split(jax.random.key(config.seed))[int(stage == "grpo")]
    return initial_state(params, config.stage(stage), key, by_row=config.is_packed(stage))


def _steering(run: Run, stage: str) -> Params:
    if stage == "grpo" and run.config.steered_by and run.own_rewards:
        return first_steering(run.own_rewards, run.spec)
    return {}


def input_shapes(run: Run, stage: str, start: InitialWeights) -> tuple[TrainState, Any, ItemInputs]:
    """Returns the sharded shapes of a stage's state and `ItemInputs`, and a batch between them."""
    weights = run.spec.shapes() | _steering(run, stage)
    state = jax.eval_shape(functools.partial(_first_state, run, stage), weights)
    items = _item_inputs(run, stage, start, placed_shapes)
    return placed_shapes(state, run.mesh), StageFeed(run, stage, 0, items, False).take(1), items


def stage_feed(run: Run, stage: str, progress: Progress, start: InitialWeights) -> "StageFeed":
    """Returns a stage's remaining inputs. `start` is too large to copy, and is scaled in place."""
    if stage == "grpo":
        decay = Rates.of(run.config.sl).table_decay_so_far(progress.best["sl"]["step"])
        start.offsets[..., DIRECTION] *= math.exp(-decay)
    return StageFeed(run, stage, progress.steps[stage], _item_inputs(run, stage, start, on_mesh))


def _item_inputs(
    run: Run, stage: str, start: InitialWeights, place: Callable[[Any, Mesh], Any]
) -> ItemInputs:
    """Places the arrays by which a batch sees item embeddings counted without its own users."""
    offsets = start.offsets.swapaxes(0, 1) if len(start.offsets) else None
    by_item = place({TABLE: (offsets, start.attribute_bags if stage == "sl" else None)}, run.mesh)
    sampled = run.config.stage(stage).sampled_items(run.spec.traits)
    of_negatives = chances(_popularity(run, start), sampled) if sampled else None
    return ItemInputs._make([*by_item[TABLE], place(of_negatives, run.mesh)])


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


class StageFeed:
    """A training stage's batches after its first `done`, which a thread builds ahead."""

    def __init__(
        self, run: Run, stage: str, done: int, items: ItemInputs, prefetches: bool = True
    ) -> None:
        config, self.items = run.config, items
        usual = 1 if platform_of(run.mesh) == "cpu" else STEPS_ON_AN_ACCELERATOR
        self.at_once = config.steps_per_dispatch or usual
        loader = loader_for(run, stage)
        self._share = Share(run.mesh, loader.rows, config.stage(stage).microbatches)
        folds = 1 if items.offsets is None else items.offsets.shape[1]
        batches = loader.batches(done, folds, self._share.rows)
        self._batches = ahead(batches, 2 * self.at_once) if prefetches else batches

    def take(self, count: int) -> Any:
        """Returns the next `count` batches on the mesh, as the input of one dispatch."""
        batches = list(itertools.islice(self._batches, count))
        if self.at_once == 1:
            return self._share.spread(batches[0])
        batches += batches[-1:] * (self.at_once - count)  # Every dispatch has the same shapes.
        stacked = jax.tree.map(lambda *rows: np.stack(rows, 1), *batches)
        return SeveralBatches(self._share.spread(stacked), np.int32(count))


def _popularity(run: Run, start: InitialWeights) -> Float[np.ndarray, "items"]:
    """Returns the log of how often each item of the vocabulary occurs in training."""
    data = run.dataset
    if run.spec.traits.item_statistics:
        return start.weights[bundle.TABLE][data.tokens.first_item :, POPULARITY]
    _, steps = data.timeline.known_steps(*data.span(data.sessions(Role.TRAIN)))
    return np.log1p(np.bincount(data.timeline.item[steps], minlength=data.tokens.num_items))
