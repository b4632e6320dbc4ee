"""A profiler trace of a few training steps, for Perfetto or XProf."""

import contextlib
import itertools
from collections.abc import Iterator
from pathlib import Path

import jax

from recpilot_jax.learner.loop import TrainStep
from recpilot_jax.learner.optimiser import ItemInputs, Metrics, TrainState
from recpilot_jax.policy.batch import Batch
from recpilot_jax.storage import buckets
from recpilot_jax.storage.mirror import Mirror
from recpilot_jax.storage.paths import Location

TRACED_STEPS = 5


@contextlib.contextmanager
def profiled(step: TrainStep, folder: Location) -> Iterator[TrainStep]:
    """Wraps a training step to profile a few dispatches, but not the first."""
    calls, options = itertools.count(), jax.profiler.ProfileOptions()
    options.python_tracer_level = 0

    def traced(state: TrainState, batch: Batch, items: ItemInputs) -> tuple[TrainState, Metrics]:
        call = next(calls)
        if call == 1:
            jax.block_until_ready(state)
            local = tracing.enter_context(contextlib.closing(Mirror(folder))).local
            trace = jax.profiler.trace(local, create_perfetto_trace=True, profiler_options=options)
            tracing.enter_context(trace)
        with jax.profiler.StepTraceAnnotation("step", step_num=call):
            result = step(state, batch, items)
        if call == TRACED_STEPS:
            jax.block_until_ready(result)
            tracing.close()
        return result

    with contextlib.ExitStack() as tracing:
        yield traced


def traces(folder: Location) -> set[Location]:
    """Returns the paths of all the Perfetto traces under a folder."""
    name = "perfetto_trace.json.gz"
    return set(
        folder.rglob(name) if isinstance(folder, Path) else buckets.glob(folder / "**" / name)
    )
