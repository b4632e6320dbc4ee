"""Max-Sim: for each generated item, its highest cosine with any true item; then the mean."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import Backend, ItemSets


def max_sim_formula(
    table: Float[Array, "V E"], generated: Int[Array, "n"], true: Int[Array, "m"]
) -> Float[Array, ""]:
    """For one trajectory, given without padding."""
    unit = table / jnp.linalg.norm(table, axis=-1, keepdims=True)
    return (unit[generated] @ unit[true].T).max(-1).mean()


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def max_sim(
    table: Float[Array, "V E"], sets: ItemSets, backend: Backend, columns: int
) -> Float[Array, "B G"]:
    """For whole groups at once, on the first `columns` of only the rows named.

    It is 0 where either side has no item. An id past the table resembles only itself.
    """
    return backend.max_sim(table, sets, columns)


def _forward(
    table: Float[Array, "V E"], sets: ItemSets, backend: Backend, columns: int
) -> tuple[Float[Array, "B G"], tuple[Float[Array, "V E"], ItemSets]]:
    return backend.max_sim(table, sets, columns), (table, sets)


def _backward(
    backend: Backend, columns: int, saved: tuple[Float[Array, "V E"], ItemSets], weight: Array
) -> tuple[Float[Array, "V E"], None]:
    """XLA's for every form, since a reward takes no gradient in training."""
    table, sets = saved
    _, pull_back = jax.vjp(lambda table: Backend.max_sim(backend, table, sets, columns), table)
    return pull_back(weight)[0], None


max_sim.defvjp(_forward, _backward)
