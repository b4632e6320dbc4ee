"""Trains one trial of a search as far as its score needs, and never tests it."""

import dataclasses
from pathlib import Path

import optuna

from recpilot_jax.data.store import Dataset
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.training.selection import chosen_stage
from recpilot_jax.run.training.unattended import train_only


@dataclasses.dataclass
class Pruning:
    """A `TrainingListener` that reports each validation to Optuna, and ends a hopeless trial."""

    trial: optuna.Trial | None
    metric: str
    validations: int = 0

    def compiling(self) -> None: ...
    def stage_began(self, stage: str, done: int, steps: int) -> None: ...
    def stepped(self, step: int, metrics: dict[str, float]) -> None: ...
    def weighed(self, ndcg: float) -> None: ...

    def validated(self, step: int, scores: dict[str, float], is_best: bool) -> None:
        if self.trial:
            self.validations += 1
            self.trial.report(scores[self.metric], self.validations)
            if self.trial.should_prune():
                raise optuna.TrialPruned


def score(folder: Path, dataset: Dataset, config: RunConfig, pruning: Pruning) -> float:
    """Trains the run in `folder`, and returns the validation score of what it would export."""
    run, _, trainer = train_only(folder, dataset, config, pruning)
    return trainer.progress.best[chosen_stage(run, trainer.progress)][pruning.metric]


def supervised_only(config: RunConfig) -> RunConfig:
    return dataclasses.replace(config, grpo=dataclasses.replace(config.grpo, steps=0))
