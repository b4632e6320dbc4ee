"""Training the policy as `train` does, and keeping each stage's lists for the test."""

import argparse
import shutil
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.cli.gin_flags import gin_settings, parse_with_gin_flags
from recpilot_jax.data.batches import Examples
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require
from recpilot_jax.evaluation.count_fitting import NamedWeights
from recpilot_jax.evaluation.protocol import HeldOut, Ranked
from recpilot_jax.evaluation.trajectories import real_measures, simulated_measures
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.evaluator import SAMPLED_USERS, Evaluator
from recpilot_jax.run.results.throughput import throughput
from recpilot_jax.run.summary.terminal import make_console
from recpilot_jax.run.training.metric_log import read_metrics
from recpilot_jax.run.training.progress_display import TrainingDisplay
from recpilot_jax.run.training.selection import chosen_stage
from recpilot_jax.run.training.unattended import Trained, train_only
from recpilot_jax.storage.files import read_json, write_json


def configured(flags: list[str]) -> RunConfig:
    return gin_settings(parse_with_gin_flags(argparse.ArgumentParser(), flags), "grpo.gin").config()


def trained(
    dataset: Dataset,
    flags: list[str],
    folder: Path,
    every_scoring: bool = False,
    count_weights: NamedWeights | None = None,
    after: Path | None = None,
) -> Trained:
    """Trains whatever is left of the run in the folder, and neither tests nor exports it.

    A new run goes on from a copy of the supervised run `after`.
    """
    if after and not folder.exists():
        shutil.copytree(after, folder)
    with TrainingDisplay(make_console()) as display:
        config = configured(flags)
        return train_only(folder, dataset, config, display, every_scoring, count_weights)


def cached(result: Path, flags: list[str], measure: Callable[[], dict[str, Any]]) -> Any:
    """Returns the figures in the file `result`, which `measure` makes if there are none yet."""
    if not result.exists():
        write_json(result, {"flags": flags} | measure())
    found = read_json(result)
    earlier = found.pop("flags")
    require(earlier == flags, f"{result} was run with {' '.join(earlier)}. Name another --out.")
    return found


def test_lists(
    dataset: Dataset, flags: list[str], folder: Path, test: HeldOut, after: Path | None = None
) -> Ranked:
    """Trains in the folder, and returns the lists of the last stage's best checkpoint."""

    def measure() -> dict[str, Any]:
        run, evaluator, trainer = trained(dataset, flags, folder, after=after)
        ranker = evaluator.ranker.reading(Examples(dataset, run.config.policy, test.sessions))
        lists = ranker.rank(trainer.best[trainer.progress.stage], test.sessions).tolist()
        speed = throughput(run.spec, read_metrics(folder))
        return {"test": lists, "validation": trainer.progress.best} | speed

    return np.array(cached(folder.with_suffix(".json"), flags, measure)["test"])


def run_policy(dataset: Dataset, flags: list[str], folder: Path, after: Path | None = None) -> None:
    """Trains in the folder, and leaves `FOLDER.json`. It goes on from a supervised run `after`."""

    def measure() -> dict[str, Any]:
        began = time.monotonic()
        run, evaluator, trainer = trained(dataset, flags, folder, every_scoring=True, after=after)
        stages = {stage: trainer.best[stage] for stage in (["grpo"] if after else trainer.best)}
        return {
            "seconds": round(time.monotonic() - began),
            "validation": trainer.progress.best,
            "chosen": chosen_stage(run, trainer.progress),
            **_tested(run, evaluator, stages),
        }

    cached(folder.with_suffix(".json"), flags, measure)


def _tested(run: Run, evaluator: Evaluator, stages: dict[str, Any]) -> dict[str, Any]:
    """`test` has lists for all the test's users, and `by_trajectory` for the sampled ones."""
    some, grammar = HeldOut(run.dataset, Role.TEST, SAMPLED_USERS), run.spec.grammar
    everyone, first_item = run.dataset.sessions(Role.TEST), grammar.tokens.first_item
    test, by_trajectory, measures = {}, {}, {"real": real_measures(some, grammar)}
    for stage, params in stages.items():
        found = evaluator.ranker.explore(params, some.sessions)
        test[stage] = evaluator.ranker.rank(params, everyone).tolist()
        by_trajectory[stage] = (found["trajectory/items"] - first_item).tolist()
        measures[stage] = simulated_measures(some, grammar, found["tokens"])
    return {"test": test, "by_trajectory": by_trajectory, "trajectories": measures}
