"""Running steps without waiting on them, and summing up their metrics."""

import time
from collections.abc import Callable, Iterator

import jax
import numpy as np

from recpilot_jax.batch import Batch
from recpilot_jax.errors import Diverged
from recpilot_jax.learner.optimiser import Metrics, Shift, TrainState

Step = Callable[[TrainState, Batch, Shift], tuple[TrainState, Metrics]]
Report = Callable[[int, dict[str, float]], None]


def run_steps(
    step: Step,
    state: TrainState,
    batches: Iterator[tuple[Batch, Shift]],
    numbers: range,
    log_every: int,
    report: Report,
) -> TrainState:
    """Runs the numbered steps, and reports their mean metrics every so often and at the end."""
    window: list[dict[str, np.ndarray]] = []
    state, metrics = step(state, *next(batches))
    since = time.perf_counter()  # Dispatch has returned, so compiling is not counted.

    def collect(number: int, metrics: Metrics) -> None:
        nonlocal since
        window.append(jax.device_get(metrics))
        if not np.isfinite([window[-1]["loss"], window[-1]["grad_norm"]]).all():
            raise Diverged(f"The loss or its gradient is non-finite at step {number}")
        if number % log_every == 0 or number == numbers[-1]:
            means = {name: float(np.mean([m[name] for m in window])) for name in metrics}
            pace = len(window) / (time.perf_counter() - since)
            tokens = means.pop("tokens")
            report(number, means | {"steps_per_second": pace, "tokens_per_second": tokens * pace})
            window.clear()
            since = time.perf_counter()

    for number in numbers[:-1]:
        # The next step is on its way before this one's metrics are fetched.
        state, upcoming = step(state, *next(batches))
        collect(number, metrics)
        metrics = upcoming
    collect(numbers[-1], metrics)
    return state
