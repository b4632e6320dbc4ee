"""Compiles a run's programs side by side before it trains, and refuses any that does not fit."""

from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax

from recpilot_jax.learner.memory import (
    WEIGHT_COPIES,
    bytes_on_a_device,
    peak_bytes,
    require_ranking_fits,
    require_step_fits,
)
from recpilot_jax.learner.mesh import placed_shapes
from recpilot_jax.run.folder import Run
from recpilot_jax.run.setup.initial_weights import InitialWeights
from recpilot_jax.run.training.feeding import input_shapes


def compile_ahead(
    run: Run, steps: Mapping[str, Any], others: Iterable[jax.stages.Lowered], idle: Any
) -> None:
    """Compiles each stage's jitted step and the `others`, which JAX then finds in its cache.

    Tracing needs Python's lock and compiling does not, so each program compiles while the next ones
    are traced. `idle` are further arrays that stay on the devices during training.
    """
    start, weights = InitialWeights.read(run.folder), placed_shapes(run.spec.shapes(), run.mesh)
    with ThreadPoolExecutor() as pool:
        peaks = {}
        for stage, step in steps.items():
            inputs = *input_shapes(run, stage, start), *[weights] * (stage == "grpo")
            peaks[stage] = inputs, pool.submit(peak_bytes, step.lower(*inputs))
        of_others = [pool.submit(peak_bytes, lowered) for lowered in others]
    kept = bytes_on_a_device([weights, idle])  # A stage keeps a copy of its best weights.
    for stage, ((state, batch, *rest), compiled) in peaks.items():
        peak, rows = compiled.result(), len(jax.tree.leaves(batch)[0]) // run.mesh.size
        fixed = kept + bytes_on_a_device([state, rest, weights])
        config = run.config
        require_step_fits(config.policy, config.stage(stage), rows, peak and peak + kept, fixed)
    for peak in (compiled.result() for compiled in of_others):
        require_ranking_fits(peak and peak + bytes_on_a_device([weights] * WEIGHT_COPIES))
