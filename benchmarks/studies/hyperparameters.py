"""Ablates the hand-set `Hyperparameters` on a log's validation users, with one seed."""

import dataclasses
import shutil
from pathlib import Path
from typing import Any

import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.count_fitting import by_name
from recpilot_jax.evaluation.metrics import PerUser, paired
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.learner.progress import Progress
from recpilot_jax.policy.spec import Params
from recpilot_jax.run.folder import Run
from recpilot_jax.run.results.evaluator import Evaluator
from recpilot_jax.run.setup.count_weights import CountCache, first_weights
from recpilot_jax.storage.files import read_json, write_json
from studies.policy import trained
from studies.tables import table

OF_THE_NETWORK: list[dict[str, Any]] = [
    {"new_item_weight": 1, "new_item_odds": 1},
    {"pooling_scale": 0},
    {"day_half_lives": (3,), "action_half_lives": (90,), "visit_half_lives": (2,)},
    {"cooccurrence_reach": 1},
    {"weakest_axis": 0, "pseudo_count": 0.01},
    {"first_copy_logit": 0},
    {"pooling_decays": (1,)},
    {"missing_share": 0, "now_share": 0},
]
"""Each of these trains a network of its own."""
OF_THE_COUNTS: list[dict[str, Any]] = [
    {"pair_reach": 1},
    {"pair_shrinkage": 0.01},
    {"mean_decays": (1, 1)},
    {"cosine_gain": 1},
    {"own_gain": 1},
]
"""Training reads no counts, so each of these refits their weights beside the default network."""


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    flags = ["--gin_file=sl.gin", *flags]
    default, evaluator, trainer = trained(dataset, flags, folder / "default")
    params = trainer.best["sl"]
    theirs, rows = _ndcg(default, evaluator, params), []
    for changed in (*OF_THE_COUNTS, *OF_THE_NETWORK):
        if not (stored := folder / f"{'-'.join(changed)}.json").exists():
            if changed in OF_THE_COUNTS:
                ours = _recounted(default, params, changed)
            else:
                own = [f"--gin.Hyperparameters.{name}={x}" for name, x in changed.items()]
                other, evaluator, trainer = trained(dataset, flags + own, stored.with_suffix(""))
                ours = _ndcg(other, evaluator, trainer.best["sl"])
                shutil.rmtree(other.folder)
            write_json(
                stored, {name: x / theirs.mean() for name, x in paired(ours, theirs).items()}
            )
        gain = "{difference:+.1%} ({low:+.1%} to {high:+.1%})".format_map(read_json(stored))
        rows.append([", ".join(f"`{name} = {x}`" for name, x in changed.items()), gain])
    return table(["Change", f"Change of validation NDCG@10 from {theirs.mean():.4f}"], rows)


def _recounted(run: Run, params: Params, changed: dict[str, Any]) -> PerUser:
    hyper = dataclasses.replace(run.config.policy.hyper, **changed)
    config = dataclasses.replace(
        run.config, policy=dataclasses.replace(run.config.policy, hyper=hyper)
    )
    run = dataclasses.replace(run, config=config, counts=CountCache())
    run = dataclasses.replace(run, count_weights=by_name(first_weights(run.dataset, run.counted)))
    (evaluator := Evaluator(run)).weigh_counts(Progress(best={"sl": {}}), params)
    return _ndcg(run, evaluator, params)


def _ndcg(run: Run, evaluator: Evaluator, params: Params) -> PerUser:
    users = HeldOut(run.dataset, Role.VALIDATION, run.config.validation_users)
    return np.asarray(users.score(evaluator.ranker.rank(params, users.sessions))["ndcg@10"])
