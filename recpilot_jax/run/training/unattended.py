"""Trains a run with no test and no export, for callers that only need its weights or scores."""

import dataclasses
from typing import NamedTuple

from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.count_fitting import NamedWeights
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.setup.kernel_choice import choose_kernels
from recpilot_jax.run.setup.opening import create_or_resume
from recpilot_jax.run.training.stopping import STOPPED
from recpilot_jax.run.training.trainer import Trainer, TrainingListener
from recpilot_jax.storage.paths import Location


class Trained(NamedTuple):
    """A run whose training has ended. Its trainer holds the progress and the best weights."""

    run: Run
    evaluator: Evaluator
    trainer: Trainer


def train_only(
    folder: Location,
    dataset: Dataset,
    config: RunConfig,
    listener: TrainingListener,
    every_scoring: bool = False,
    count_weights: NamedWeights | None = None,
) -> Trained:
    """Trains whatever is left of the run in `folder`. `count_weights` replace its first ones."""
    with create_or_resume(folder, dataset, config) as (run, _):
        kernels = run.kernels or choose_kernels(folder, run.config, run.spec)[0]
        weights = count_weights or run.count_weights
        run = dataclasses.replace(run, kernels=kernels, count_weights=weights)
        trainer = Trainer(run, evaluator := Evaluator(run, every_scoring), listener)
        if not trainer.train():
            raise SystemExit(STOPPED)
    return Trained(run, evaluator, trainer)
