"""Writing checkpoints in the background while training goes on, and deleting old ones."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor

import orbax.checkpoint as ocp
from etils import epath

from recpilot_jax.errors import RecPilotError
from recpilot_jax.learner.checkpoints import Checkpoint, Checkpoints
from recpilot_jax.learner.cluster import is_leader, on_any_host
from recpilot_jax.process.clean_up import if_stopped, uninterrupted
from recpilot_jax.storage.lease import require_held

KEPT = 2
FREE_SECONDS, MAX_TIME_SHARE = 20, 0.05
"""Saving may block training for FREE_SECONDS in all, plus MAX_TIME_SHARE of the elapsed time."""
_CHECKPOINT_NAME = re.compile(r"\d+(\.orbax-checkpoint-tmp.*)?")


class CheckpointWriter:
    """Saves checkpoints in the background. All hosts must make the same calls on it.

    `resumed` is the step that training resumed from, or 0. Orbax's `CheckpointManager` is not used,
    since it polls JAX for pre-emption, which would disturb the trainer's own polling at each step.
    """

    def __init__(self, checkpoints: Checkpoints, resumed: int) -> None:
        self._checkpoints, self._resumed = checkpoints, resumed
        self._orbax = ocp.AsyncCheckpointer(ocp.CompositeCheckpointHandler())
        self._background = ThreadPoolExecutor(1)
        self._held = contextlib.ExitStack()
        # On a signal, a save under way may finish, so that it leaves no temporary folder.
        self._held.enter_context(if_stopped(self._background.shutdown))
        self._saving: Future | None = None
        self._began, self._blocked_seconds = time.monotonic(), 0.0
        self._last_save = self._began

    def is_due(self, seconds: float) -> bool:
        """Says if on every host `seconds` have passed unsaved, and saving is within its budget."""
        now = time.monotonic()
        allowed = FREE_SECONDS + MAX_TIME_SHARE * (now - self._began)
        return not on_any_host(self._blocked_seconds > allowed or now < self._last_save + seconds)

    def save(self, checkpoint: Checkpoint) -> None:
        """Starts an atomic save, and returns once the arrays have been copied off the devices."""
        began = self._last_save = time.monotonic()
        self.wait()
        step, folder = checkpoint.progress.total_steps, self._checkpoints.folder
        require_held(folder)
        items = checkpoint.to_save()
        with self._explained():
            # Damaged or unfinished checkpoints of an earlier command are deleted at the first save.
            if self._resumed >= 0:
                self._prune(self._resumed)
                self._resumed = -1
            with uninterrupted():
                self._orbax.save(folder / str(step), args=items)
                self._saving = self._background.submit(self._finish, step)
        self._blocked_seconds += time.monotonic() - began

    def check(self) -> None:
        """Raises the error of a background save that has failed. It does not wait for one."""
        if self._saving and self._saving.done():
            self.wait()

    def close(self) -> None:
        with self._held, self._background, contextlib.closing(self._orbax):
            self.wait()

    def wait(self) -> None:
        """Waits for the last save to finish, and raises its error if it failed."""
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def _finish(self, step: int) -> None:
        with self._explained():
            self._orbax.wait_until_finished()
            self._prune(step)

    def _prune(self, newest: int) -> None:
        """Deletes all checkpoints but the KEPT latest ones up to the step `newest`."""
        folder = self._checkpoints.folder
        if not (is_leader() and folder.is_dir()):
            return
        kept = [str(step) for step in self._checkpoints.steps() if step <= newest][:KEPT]
        for path in epath.Path(folder).iterdir():
            if _CHECKPOINT_NAME.fullmatch(path.name) and path.name not in kept:
                require_held(folder)
                path.rmtree()

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports failed writes as ValueError.
            # TensorStore puts the error number after several long paths.
            number = re.search(r"os_error_code='(\d+)'", str(error))
            cause = os.strerror(int(number[1])) if number else str(error)[:300]
            raise RecPilotError(
                f"Cannot write a checkpoint in {self._checkpoints.folder}: {cause}"
            ) from error
