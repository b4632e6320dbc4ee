"""A run's parameter count, and each training stage's tokens a second and MFU."""

import dataclasses
from typing import Any

import jax
import numpy as np

from recpilot_jax.learner.config import STAGE_NAMES
from recpilot_jax.policy.spec import PolicySpec


def parameter_count(spec: PolicySpec) -> int:
    """Counts the network's weights with its item table, as an export holds them."""
    shapes = dataclasses.replace(spec, attribute_values=0).shapes()
    return sum(leaf.size for leaf in jax.tree.leaves(shapes))


def throughput(spec: PolicySpec, metrics: list[dict[str, Any]]) -> dict[str, Any]:
    """Returns the `throughput` of `results.json`, from the rows of `metrics.jsonl`."""
    found: dict[str, Any] = {"parameters": parameter_count(spec)}
    for stage in STAGE_NAMES:
        if rows := [x for x in metrics if x["stage"] == stage and "steps_per_second" in x]:
            steps = np.diff([row["step"] for row in rows], prepend=0)
            seconds = steps / [row["steps_per_second"] for row in rows]
            found[stage] = {x: _mean(rows, x, seconds) for x in ("tokens_per_second", "mfu")}
    return found


def _mean(rows: list[dict[str, Any]], name: str, seconds: np.ndarray) -> float | None:
    """Returns a rate's mean over time, or None unless every row has it."""
    if not all(name in row for row in rows):
        return None
    return float(np.average([row[name] for row in rows], weights=seconds))
