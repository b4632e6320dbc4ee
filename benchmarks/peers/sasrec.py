"""RecTools' SASRec and BERT4Rec. It pins an older NumPy, so it runs in its own process."""

import json
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np

from peers import Snapshot
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.timeline import Rows, spread

PYTHON = Path(__file__).parents[2] / ".venv/sasrec/bin/python"


class SasRec:
    """SASRec with a full softmax."""

    SEEDED, PATIENCE = True, 3
    MOST_STEPS = 150_000
    """In a longer log, it learns only from each user's latest steps, so as to run enough epochs."""
    GRID: ClassVar = [
        {"session_max_len": 50, "dropout_rate": 0.2, "lr": 0.004},
        {"session_max_len": 50, "dropout_rate": 0.5, "lr": 0.004},
        {"session_max_len": 20, "dropout_rate": 0.3, "lr": 0.002},
    ]

    def __init__(self, dataset: Dataset, sessions: Rows) -> None:
        training = dataset.sessions(Role.TRAIN)
        row, step = dataset.timeline.known_steps(*dataset.span(training))
        user = dataset.user[training[row]]
        from_end = np.searchsorted(user, user, "right") - 1 - np.arange(len(user))
        kept = from_end < np.append(np.sort(from_end), len(user))[min(self.MOST_STEPS, len(user))]
        asked, history = spread(*dataset.history_span(sessions))
        self._arrays = {
            "user": user[kept],
            "item": dataset.timeline.item[step[kept]],
            "from_end": from_end[kept],
            "histories": len(sessions),
            "history_row": asked,
            "history_item": dataset.timeline.item[history],
        }

    def fit(self, settings: dict[str, Any], seed: int) -> Iterator[Snapshot]:
        worker = Path(__file__).with_name("rectools_worker.py")
        with tempfile.TemporaryDirectory() as scratch:
            np.savez(Path(scratch, "log.npz"), **self._arrays)
            command = [PYTHON, "-P", worker, scratch, json.dumps(settings), str(seed)]
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                try:
                    for line in process.stdout:
                        reached = json.loads(line)
                        yield Snapshot(np.load(Path(scratch, f"{reached['epochs']}.npy")), reached)
                    if process.wait():
                        raise subprocess.CalledProcessError(process.returncode, command)
                finally:
                    process.kill()


class SampledSasRec(SasRec):
    """SASRec with a sampled softmax, which runs many more epochs in its 120 CPU seconds."""

    MOST_STEPS = 400_000
    GRID: ClassVar = [
        {"session_max_len": 32, "dropout_rate": 0.2, "lr": 0.004, "batch_size": 64}
        | {"loss": "sampled_softmax", "n_negatives": 32, "snapshot_epochs": 1, "most_seconds": 120}
    ]


class Bert4Rec(SampledSasRec):
    """BERT4Rec. It learns only at masked positions, and so improves more slowly."""

    PATIENCE = 6
    GRID: ClassVar = [SampledSasRec.GRID[0] | {"model": "BERT4RecModel", "mask_prob": 0.3}]


METHODS = {"sasrec": SasRec, "sampled_sasrec": SampledSasRec, "bert4rec": Bert4Rec}
