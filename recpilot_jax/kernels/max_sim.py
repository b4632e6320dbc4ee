"""The Max-Sim reward: the mean over generated items of the highest cosine with a true item."""

import functools

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import Backend, ItemSets


def max_sim_formula(
    table: Float[Array, "V E"], generated: Int[Array, "n"], true: Int[Array, "m"]
) -> Float[Array, ""]:
    """Computes the Max-Sim reward of one unpadded list of generated items, as a reference."""
    unit = table / jnp.linalg.norm(table, axis=-1, keepdims=True)
    return (unit[generated] @ unit[true].T).max(-1).mean()


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def max_sim(
    table: Float[Array, "V E"], sets: ItemSets, backend: Backend, columns: int
) -> Float[Array, "B G"]:
    """Computes each generated list's Max-Sim reward, on the embeddings' first `columns` columns.

    The reward is 0 if the generated or the true list is empty. An item that has no embedding has
    cosine 1 with itself, and 0 with any other.
    """
    return backend.max_sim(table, sets, columns)


def _forward(
    table: Float[Array, "V E"], sets: ItemSets, backend: Backend, columns: int
) -> tuple[Float[Array, "B G"], tuple[Float[Array, "V E"], ItemSets]]:
    return backend.max_sim(table, sets, columns), (table, sets)


def _backward(
    backend: Backend, columns: int, saved: tuple[Float[Array, "V E"], ItemSets], weight: Array
) -> tuple[Float[Array, "V E"], None]:
    """Computes Max-Sim's gradient in XLA for every back end: training never needs it to be fast."""
    table, sets = saved
    _, pull_back = jax.vjp(lambda table: Backend.max_sim(backend, table, sets, columns), table)
    return pull_back(weight)[0], None


max_sim.defvjp(_forward, _backward)
