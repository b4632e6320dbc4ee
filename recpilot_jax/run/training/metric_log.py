"""A run's metrics, as `metrics.jsonl`, as TensorBoard events and in any experiment trackers."""

import json
import time
from collections.abc import Sequence
from typing import Any

from recpilot_jax.learner.progress import Progress
from recpilot_jax.run.tracking.tracker import Tracker
from recpilot_jax.storage.files import write_text
from recpilot_jax.storage.full_disk import writing
from recpilot_jax.storage.mirror import Mirror
from recpilot_jax.storage.paths import Location

VERSION = 1
FILE = "metrics.jsonl"


def read_metrics(folder: Location) -> list[dict[str, Any]]:
    """Returns the rows of a run's `metrics.jsonl`, without a last line that a kill cut short."""
    path = folder / FILE
    lines = path.read_bytes().decode().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines]


def steps_before(rows: Sequence[dict[str, Any]]) -> dict[str, int]:
    """Returns, for each stage, the number of steps that a run's metrics have before its first."""
    return {"sl": 0, "grpo": max((x["step"] for x in rows if x["stage"] == "sl"), default=0)}


def catch_up(tracker: Tracker, folder: Location) -> None:
    """Sends a tracker that is new to a run the metrics that the run has logged so far."""
    rows = read_metrics(folder) if tracker.is_new else []
    before = steps_before(rows)
    for row in rows:
        _, stage, step = map(row.pop, ("version", "stage", "step"))
        tracker.log(before[stage] + step, _tagged(stage, row))


def _tagged(stage: str, values: dict[str, float]) -> dict[str, float]:
    return {x if x.startswith("validation/") else f"{stage}/{x}": values[x] for x in values}


class MetricLog:
    """Writes a run's metrics. On resuming, it drops the rows logged after the checkpoint."""

    def __init__(
        self, folder: Location, progress: Progress, trackers: Sequence[Tracker] = ()
    ) -> None:
        # These imports are slow: they import torch, if that is installed.
        from tensorboardX.event_file_writer import EventsWriter
        from tensorboardX.proto.event_pb2 import SessionLog

        kept = [row for row in read_metrics(folder) if row["step"] <= progress.steps[row["stage"]]]
        self._mirror, self._trackers = Mirror(folder), trackers
        self._path, self._board = self._mirror.local / FILE, self._mirror.local / "tensorboard"
        write_text(self._path, "".join(json.dumps(row) + "\n" for row in kept))
        # `SummaryWriter` writes from a thread, whose death on a full disk would hang the run.
        with writing(self._board):
            self._board.mkdir(exist_ok=True)
            self._events = EventsWriter(str(self._board / "events"))
        # This event makes TensorBoard drop the points that were logged after the checkpoint.
        self._add_event(progress.total_steps + 1, session_log={"status": SessionLog.START})

    def write(self, stage: str, step: int, run_step: int, values: dict[str, float]) -> None:
        """Logs metrics. `step` counts within `stage`, and `run_step` over supervised and GRPO."""
        row = {"version": VERSION, "stage": stage, "step": step} | values
        with writing(self._path), self._path.open("a", encoding="utf-8") as file:
            file.write(json.dumps(row) + "\n")
        tagged = _tagged(stage, values)
        for tracker in self._trackers:
            tracker.log(run_step, tagged)
        for tag, value in tagged.items():
            self._add_event(run_step, summary={"value": [{"tag": tag, "simple_value": value}]})

    def flush(self) -> None:
        """Uploads the metrics if the run is in a bucket. Call it before each checkpoint."""
        self._mirror.flush()

    def close(self) -> None:
        with writing(self._board):
            self._events.close()
        self._mirror.close()

    def _add_event(self, run_step: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        with writing(self._board):
            self._events.write_event(Event(wall_time=time.time(), step=run_step, **content))
            self._events.flush()


class NoLog:
    """A stand-in for `MetricLog` that writes nothing, for every host but host 0."""

    def write(self, *_: object) -> None: ...
    def flush(self) -> None: ...
    def close(self) -> None: ...
