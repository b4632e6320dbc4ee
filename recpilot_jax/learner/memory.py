"""The device memory that training needs, and the refusal of a run that does not fit."""

import math
from typing import Any

import jax
import psutil

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.learner.config import StageConfig
from recpilot_jax.policy.config import PolicyConfig

WEIGHT_COPIES = 4
"""A step holds the weights, their gradient and Adam's two moments."""
SHARD = "RunConfig.item_shards = 0 on more devices, or a smaller size, such as models/small.gin"


def device_memory() -> int | None:
    """Returns the bytes that each device has. CPU devices share the machine's."""
    if jax.default_backend() == "cpu":
        return psutil.virtual_memory().total // jax.local_device_count()
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit")


def bytes_on_a_device(tree: Any) -> int:
    """Returns the bytes that a tree of sharded arrays, or of their shapes, takes on one device."""
    return sum(
        math.prod(x.sharding.shard_shape(x.shape)) * x.dtype.itemsize
        for x in jax.tree.leaves(tree)
        if hasattr(x, "sharding")
    )


def peak_bytes(lowered: jax.stages.Lowered) -> int | None:
    """Compiles a program, and returns its peak on a device, or None if the compiler has no room."""
    try:
        memory: Any = lowered.compile().memory_analysis()
    except jax.errors.JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        return None
    at_once = memory.argument_size_in_bytes + memory.temp_size_in_bytes
    return max(memory.peak_memory_in_bytes, at_once)


def require_weights_fit(weights: Any) -> None:
    """Refuses sharded weight shapes that are too large to train with any batch."""
    needed, memory = WEIGHT_COPIES * bytes_on_a_device(weights), device_memory()
    if memory and needed > memory:
        raise RecPilotError(
            f"The network's weights and optimiser state need {_of(needed, memory)}. Use {SHARD}."
        )


def require_step_fits(
    policy: PolicyConfig, config: StageConfig, rows: int, peak: int | None, fixed: int
) -> None:
    """Refuses a step whose `peak` is too much, of which `fixed` bytes do not depend on the batch.

    `rows` are the rows of the step's batch on one device.
    """
    memory = device_memory() or math.inf
    if peak is not None and peak <= memory:
        return
    need, name = _of(peak, memory), type(config).__name__
    require(fixed < memory, f"A step of {name} needs {need}. Use {SHARD}.")
    parts = config.microbatches * (math.ceil((peak - fixed) / (memory - fixed)) if peak else 2)
    remedies = {
        f"{name}.microbatches = {parts}": parts <= rows,
        "PolicyConfig.remat = True": policy.attention == "full" and not policy.remat,
        "a lower PolicyConfig.history_length": True,
    }
    raise RecPilotError(
        f"A step of {name} needs {need}. Use {next(filter(remedies.get, remedies))}."
    )


def require_ranking_fits(peak: int | None) -> None:
    """Refuses a program of validation or the test whose `peak` is too much."""
    memory = device_memory() or math.inf
    if peak is None or peak > memory:
        raise RecPilotError(
            f"Ranking needs {_of(peak, memory)}. Use a lower PolicyConfig.history_length, {SHARD}."
        )


def _of(needed: float | None, memory: float) -> str:
    if needed is None:
        return "more memory than a device has"
    return f"{needed / 1e9:,.2f} GB on a device that has {memory / 1e9:,.2f} GB"
