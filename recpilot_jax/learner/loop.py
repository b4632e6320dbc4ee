"""The training loop, which dispatches steps ahead of their results and averages their metrics."""

import time
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from recpilot_jax.errors import Diverged
from recpilot_jax.learner.optimiser import Metrics, TrainState

TrainStep = Callable[[TrainState, Any, Any], tuple[TrainState, Metrics]]
"""A training step, which takes the state, a batch and the per-item arrays (`ItemInputs`)."""
MetricsCallback = Callable[[int, dict[str, float]], None]


class Meter:
    """Accumulates training metrics, and reports their means every few steps.

    `unlogged` has the metrics of each step since the last report, even those from before a resume.
    """

    def __init__(
        self, unlogged: list[dict[str, float]], every: int, report: MetricsCallback
    ) -> None:
        self._unlogged, self._every, self._report = unlogged, every, report
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since, self._timed = time.perf_counter(), 0

    def collect(self, number: int, metrics: Metrics, must_report: bool) -> None:
        row = {name: float(value) for name, value in jax.device_get(metrics).items()}
        if not np.isfinite([row["loss"], row["grad_norm"]]).all():
            raise Diverged(f"The loss or its gradient is non-finite at step {number}")
        self._unlogged.append(row)
        self._timed += 1
        if must_report or number % self._every == 0:
            means = {k: float(np.mean([r[k] for r in self._unlogged if k in r])) for k in row}
            pace, tokens = self._timed / (time.perf_counter() - self._since), means.pop("tokens")
            self._report(
                number, means | {"steps_per_second": pace, "tokens_per_second": tokens * pace}
            )
            self._unlogged.clear()
            self.restart_clock()


def run_steps(
    step: TrainStep,
    state: TrainState,
    batches: Iterator[tuple[Any, Any]],
    numbers: range,
    meter: Meter,
    must_stop: Callable[[], bool],
) -> tuple[TrainState, int]:
    """Runs training steps `numbers` until done or stopped. Returns the state and last number."""
    state, upcoming = step(state, *next(batches))
    meter.restart_clock()  # Dispatch has returned, so compiling is not counted.
    for number in numbers:
        metrics, is_last = upcoming, must_stop() or number == numbers[-1]
        if not is_last:  # The next step is on its way before this one's metrics are fetched.
            state, upcoming = step(state, *next(batches))
        meter.collect(number, metrics, number == numbers[-1])
        if is_last:
            break
    return state, number
