"""The progress of preparing data and training: a bar in a terminal, and plain lines elsewhere."""

import contextlib
import datetime
import threading
import time
from collections.abc import Iterator
from typing import Any

from rich.console import Console, ConsoleRenderable, RenderHook
from rich.progress import BarColumn, MofNCompleteColumn, Progress, ProgressColumn, TimeElapsedColumn

from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.learner.progress import HIT_RATE
from recpilot_jax.run.stopwatch import Stopwatch

SECONDS_BETWEEN_LINES = 10


@contextlib.contextmanager
def breaking_silence(console: Console, stopwatch: Stopwatch) -> Iterator[None]:
    """Prints the run's current phase whenever the console has shown nothing new for a while."""
    ended = threading.Event()

    class NoteOutput(RenderHook):
        def process_renderables(self, shown: list[ConsoleRenderable]) -> list[ConsoleRenderable]:
            stopwatch.note_output()
            return shown

    def watch() -> None:
        while not ended.wait(1):
            if line := stopwatch.status_if_silent():
                console.print(line)

    console.push_render_hook(NoteOutput())
    threading.Thread(target=watch, daemon=True).start()
    try:
        yield
    finally:
        ended.set()
        console.pop_render_hook()


class TerminalBar(Progress):
    """A progress bar that is drawn only in a terminal. Elsewhere, its owner prints plain lines."""

    def __init__(
        self, console: Console, *columns: str | ProgressColumn, first_line: float, **options: Any
    ) -> None:
        """Off a terminal, text starts after `first_line` seconds. `options` go to `Progress`."""
        super().__init__(*columns, console=console, disable=not console.is_interactive, **options)
        self.began = time.monotonic()
        self._next_line = self.began + first_line

    def line_is_due(self) -> bool:
        """Returns whether to print progress as text now, and if so restarts the wait."""
        if is_due := self.disable and time.monotonic() >= self._next_line:
            self._next_line = time.monotonic() + SECONDS_BETWEEN_LINES
        return is_due

    def stop(self) -> None:
        if not self.disable:  # Older versions of rich would print an empty line.
            super().stop()


class PreparingDisplay(TerminalBar):
    """Shows the progress of preparing data. Call it with the current task and the fraction done."""

    def __init__(self, console: Console) -> None:
        columns = "{task.description}", BarColumn(), TimeElapsedColumn()
        super().__init__(console, *columns, first_line=2, transient=True)
        self._task = self.add_task("", total=1)

    def __call__(self, doing: str, share: float) -> None:
        self.update(self._task, description=doing, completed=share)
        self.start()
        if self.line_is_due():
            seconds = time.monotonic() - self.began
            self.console.print(f"{doing} ({share:.0%} done after {seconds:.0f} s)")

    def close(self) -> None:
        self.stop()


class TrainingDisplay(TerminalBar):
    """Shows each training stage's loss or reward, speed, time left and validation scores."""

    def __init__(self, console: Console) -> None:
        columns = (
            "{task.description}",
            BarColumn(None),
            MofNCompleteColumn(),
            "{task.fields[status]}",
        )
        super().__init__(console, *columns, first_line=0, refresh_per_second=2)

    def compiling(self) -> None:
        self.console.print("Compiling the training steps.")

    def stage_began(self, stage: str, done: int, steps: int) -> None:
        self._name, self._steps = STAGE_NAMES[stage], steps
        self._first: tuple[int, float] | None = None
        self._next_line = time.monotonic()
        self._task = self.add_task(self._name, total=steps, completed=done, status="starting")
        if done:
            self.console.print(f"Resuming the {self._name} stage after step {done}.")

    def stepped(self, step: int, metrics: dict[str, float]) -> None:
        now = time.monotonic()
        first_step, began = self._first = self._first or (step, now)
        # After the first report the pace comes from the clock, so it includes validation.
        pace = (step - first_step) / (now - began) if now > began else metrics["steps_per_second"]
        left = datetime.timedelta(seconds=round((self._steps - step) / pace))
        shown = "reward" if "reward" in metrics else "loss"
        rate = pace * metrics["tokens_per_second"] / metrics["steps_per_second"]
        status = f"{shown} {metrics[shown]:.3f}  {rate:,.0f} tokens/s  {left} left"
        self.update(self._task, completed=step, status=status)
        if self.line_is_due():
            self.console.print(f"{self._name} {step}/{self._steps}  {status}")

    def validated(self, step: int, scores: dict[str, float], is_best: bool) -> None:
        score = f"  validation NDCG@10 {scores['ndcg@10']:.4f}" if scores else ""
        if HIT_RATE in scores:
            score += f", sessions' hit rate {scores[HIT_RATE]:.1%}"
        self.console.print(
            f"{self._name} {step}/{self._steps}{score}" + "  (best of the stage)" * is_best
        )

    def weighed(self, ndcg: float) -> None:
        self.console.print(f"Fitted the counts' weights  validation NDCG@10 {ndcg:.4f}")
