"""The training loop, which dispatches steps ahead of their results and averages their metrics."""

import time
from collections.abc import Callable
from typing import Any, Protocol

import jax
import numpy as np

from recpilot_jax.errors import Diverged
from recpilot_jax.learner.flops import peak_flops
from recpilot_jax.learner.optimiser import ItemInputs, Metrics, TrainState

TrainStep = Callable[[TrainState, Any, Any], tuple[TrainState, Metrics]]
"""A training step, which takes the state, one or `SeveralBatches`, and the `ItemInputs`."""
MetricsCallback = Callable[[int, dict[str, float]], None]


class Feed(Protocol):
    """A training stage's inputs on the mesh."""

    items: ItemInputs
    at_once: int
    """The most steps that one dispatch takes."""

    def take(self, count: int) -> Any:
        """Returns the next `count` batches, as the input of one dispatch."""


class Meter:
    """Accumulates training metrics, and reports their means every few steps.

    `unlogged` has the metrics of each step since the last report, even those from before a resume.
    """

    def __init__(
        self, unlogged: list[dict[str, float]], every: int, report: MetricsCallback
    ) -> None:
        self._unlogged, self._every, self._report = unlogged, every, report
        self._seconds: list[float] = []
        self._peak = peak_flops(jax.devices()[0].device_kind)
        self.restart_clock()

    def restart_clock(self) -> None:
        self._since = time.perf_counter()

    def collect(self, numbers: range, metrics: Metrics, last: int) -> None:
        """Takes the metrics of the steps `numbers` of one dispatch. The step `last` is reported."""
        columns = {name: np.ravel(x).tolist() for name, x in jax.device_get(metrics).items()}
        seconds = (time.perf_counter() - self._since) / len(numbers)
        self.restart_clock()
        for place, number in enumerate(numbers):
            row = {name: float(column[place]) for name, column in columns.items()}
            if not np.isfinite([row["loss"], row["grad_norm"]]).all():
                raise Diverged(f"The loss or its gradient is non-finite at step {number}")
            self._unlogged.append(row)
            self._seconds.append(seconds)
            if number == last or number % self._every == 0:
                self._report(number, self._means())
                self._unlogged.clear()
                self._seconds.clear()

    def _means(self) -> dict[str, float]:
        rows, pace = self._unlogged, len(self._seconds) / sum(self._seconds)
        means = {name: float(np.mean([x[name] for x in rows if name in x])) for name in rows[-1]}
        tokens = means.pop("tokens")
        means |= {"steps_per_second": pace, "tokens_per_second": tokens * pace}
        if self._peak:
            means["mfu"] = means["flops"] * pace / (self._peak * jax.device_count())
        return means


def run_steps(
    step: TrainStep,
    state: TrainState,
    feed: Feed,
    numbers: range,
    meter: Meter,
    must_stop: Callable[[], bool],
) -> tuple[TrainState, int]:
    """Runs training steps `numbers` until done or stopped. Returns the state and last number."""
    dispatches = [numbers[i : i + feed.at_once] for i in range(0, len(numbers), feed.at_once)]
    meter.restart_clock()
    state, upcoming = step(state, feed.take(len(dispatches[0])), feed.items)
    for own, following in zip(dispatches, [*dispatches[1:], range(0)], strict=True):
        metrics, is_last = upcoming, must_stop() or not following
        if not is_last:  # The next steps are on their way before these ones' metrics are fetched.
            state, upcoming = step(state, feed.take(len(following)), feed.items)
        meter.collect(own, metrics, numbers[-1])
        if is_last:
            break
    return state, own[-1]
