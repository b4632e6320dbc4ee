"""A run's metrics, as `metrics.jsonl` and as TensorBoard events."""

import json
from typing import Any

from recpilot_jax.learner.progress import Progress
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.mirror import Mirror
from recpilot_jax.storage.paths import Location

VERSION = 1
FILE = "metrics.jsonl"


def read_metrics(folder: Location) -> list[dict[str, Any]]:
    """Returns the logged rows, leaving out any part of a line that a killed run left."""
    path = folder / FILE
    lines = path.read_bytes().decode().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


class MetricLog:
    """The log of a run's metrics. It drops the rows after the checkpoint that it starts from."""

    def __init__(self, folder: Location, progress: Progress) -> None:
        from tensorboardX import SummaryWriter  # Slow: it imports torch, if that is installed.

        kept = [row for row in read_metrics(folder) if row["step"] <= progress.steps[row["stage"]]]
        self._mirror = Mirror(folder)
        self._path = self._mirror.local / FILE
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        self._events = SummaryWriter(
            str(self._mirror.local / "tensorboard"),
            purge_step=progress.total_steps + 1,
            flush_secs=10,
        )

    def write(self, stage: str, step: int, run_step: int, values: dict[str, float]) -> None:
        row = {"version": VERSION, "stage": stage, "step": step} | values
        with self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        for name, value in values.items():
            tag = name if name.startswith("validation/") else f"{stage}/{name}"
            self._events.add_scalar(tag, value, run_step)

    def flush(self) -> None:
        """Goes before each checkpoint, so that a bucket has every row up to it."""
        self._events.flush()
        self._mirror.flush()

    def close(self) -> None:
        self._events.close()
        self._mirror.close()


class NoLog:
    """A log that writes nothing, for every host but the leader."""

    def write(self, *_: object) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...
