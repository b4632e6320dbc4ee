"""RecTools' SASRec with a full softmax. It pins an older NumPy, so it runs in its own process."""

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
MOST_STEPS = 150_000
"""In a longer log, SASRec learns only from each user's latest steps, so as to run enough epochs."""


class SasRec:
    SEEDED, PATIENCE = True, 3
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
        kept = from_end < np.append(np.sort(from_end), len(user))[min(MOST_STEPS, len(user))]
        asked, history = spread(*dataset.history_span(sessions))
        self._arrays = {
            "user": user[kept],
            "item": dataset.timeline.item[step[kept]],
            "from_end": from_end[kept],
            "history_row": asked,
            "history_item": dataset.timeline.item[history],
        }

    def fit(self, settings: dict[str, Any], seed: int) -> Iterator[Snapshot]:
        worker = Path(__file__).with_name("sasrec_worker.py")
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


METHODS = {"sasrec": SasRec}
