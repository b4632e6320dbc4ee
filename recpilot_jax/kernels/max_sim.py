"""Max-Sim: for each generated item, its highest cosine with any true item; then the mean."""

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def max_sim_formula(
    table: Float[Array, "V E"], generated: Int[Array, "n"], true: Int[Array, "m"]
) -> Float[Array, ""]:
    """For one trajectory, given without padding."""
    unit = table / jnp.linalg.norm(table, axis=-1, keepdims=True)
    return (unit[generated] @ unit[true].T).max(-1).mean()


def max_sim(
    table: Float[Array, "V E"],
    generated: Int[Array, "B G T"],
    is_generated: Bool[Array, "B G T"],
    true: Int[Array, "B S"],
    is_true: Bool[Array, "B S"],
) -> Float[Array, "B G"]:
    """For whole groups at once, touching only the rows named. 0 where either side has no item.

    An id past the table has no row, and resembles only itself.
    """
    rows = (_unit(table.at[ids].get(mode="fill", fill_value=0)) for ids in (generated, true))
    cosines = jnp.einsum("bgte,bse->bgts", *rows)
    cosines = jnp.where(generated[..., None] == true[:, None, None], 1, cosines)
    best = jnp.where(is_true[:, None, None], cosines, -jnp.inf).max(-1)
    counted = is_generated & is_true.any(-1)[:, None, None]
    return jnp.where(counted, best, 0).sum(-1) / jnp.maximum(counted.sum(-1), 1)


def _unit(rows: Float[Array, "*shape E"]) -> Float[Array, "*shape E"]:
    return rows / jnp.sqrt(jnp.maximum((rows * rows).sum(-1, keepdims=True), 1e-24))
