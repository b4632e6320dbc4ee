"""Exact means over a batch that is split over devices, and on each device into microbatches."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from recpilot_jax.learner.mesh import summed

Result = TypeVar("Result")


class Mean(NamedTuple):
    """A weighted mean, kept as numerator and denominator so that parts of a batch can be added."""

    total: Float[Array, ""]
    weight: Float[Array, ""]

    @staticmethod
    def of(values: Array, weights: Array) -> "Mean":
        """Builds a weighted mean. Values of weight 0 may be NaN, and weights get no gradient."""
        weights = lax.stop_gradient(weights.astype(jnp.float32))
        return Mean((jnp.where(weights > 0, values, 0) * weights).sum(), weights.sum())


Means = dict[str, Mean]


def shares(means: Means) -> dict[str, Float[Array, ""]]:
    """Returns this device's part of each global mean. The devices' parts add up to the mean."""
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
