"""The test score after a refit that also learns the validation sessions, as some papers report."""

import shutil
from pathlib import Path

import numpy as np

from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.evaluation.metrics import paired
from recpilot_jax.evaluation.protocol import HeldOut
from recpilot_jax.evaluation.stored_ranks import RANKS_FILE, StoredRanks
from recpilot_jax.storage.files import read_json
from studies import against_counting
from studies.policy import trained
from studies.tables import gain, table

STILL_HELD_OUT = 10
"""A run with a test needs some validation sessions. These are too few for it to fit weights on."""


def run(dataset: Dataset, folder: Path, flags: list[str]) -> str:
    """The refit keeps the count weights that the first run fitted on validation."""
    against_counting.run(dataset, first := folder.with_name("counting"), flags)
    shutil.copytree(dataset.folder, data := folder / "data", dirs_exist_ok=True)
    role = np.array(dataset.role)
    role[dataset.sessions(Role.VALIDATION)[STILL_HELD_OUT:]] = Role.TRAIN
    np.save(data / "session_role.npy", role)
    weights = read_json(first / "results.json")["count_weights"]
    flags = ["--gin_file=sl.gin", *flags, "--gin.RunConfig.keeps='last'"]
    refit, evaluator, trainer = trained(Dataset(data), flags, folder / "run", count_weights=weights)
    test = HeldOut(refit.dataset, Role.TEST)
    ours = test.score(evaluator.ranker.rank(trainer.best["sl"], test.sessions))
    rows = [
        [name, f"{before.mean():.4f}", f"{ours[name].mean():.4f}", gain(paired(ours[name], before))]
        for name, before in StoredRanks.read(first / RANKS_FILE).score("sl", 10).items()
    ]
    return table(["Metric", "Export", "Refit", "Gain"], rows)
