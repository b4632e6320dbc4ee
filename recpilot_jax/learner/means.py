"""Exact means over a batch that is split over devices, and on each device into microbatches."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from recpilot_jax.learner.mesh import summed
from recpilot_jax.policy.losses import Mean

Result = TypeVar("Result")


Means = dict[str, Mean]


def shares(means: Means) -> dict[str, Float[Array, ""]]:
    """Returns this device's part of each mean over all devices. The parts add up to the mean."""
    weights = summed({name: mean.weight.sum() for name, mean in means.items()})
    return {name: means[name].total.sum() / jnp.maximum(weights[name], 1e-9) for name in means}


def in_microbatches(function: Callable[..., Result], count: int, *rows: Any) -> Result:
    """Calls `function` on `count` slices of the batch `rows` in turn, and stacks the results.

    The backward pass recomputes each slice, so only one slice's activations are in memory at a
    time. The gradient is that of the whole batch, which averaging the slices' gradients would not
    give.
    """
    if count == 1:
        return jax.tree.map(lambda x: x[None], function(*rows))
    split = jax.tree.map(lambda x: x.reshape(count, len(x) // count, *x.shape[1:]), rows)
    return lax.map(jax.checkpoint(lambda own: function(*own), prevent_cse=False), split)
