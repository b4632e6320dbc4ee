"""Running a step on every local device: histories are split, and weights replicated."""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Bool, Float, Key

from recpilot_jax.policy.sampling import fold_each

Tree = TypeVar("Tree")
DATA = "data"
WHOLE, SPLIT = PartitionSpec(), PartitionSpec(DATA)


def data_mesh(devices: Sequence[Any] | None = None) -> Mesh:
    return Mesh(np.array(devices or jax.local_devices()), (DATA,))


def replicate(tree: Tree, mesh: Mesh) -> Tree:
    return jax.device_put(tree, NamedSharding(mesh, WHOLE))


def split_rows(tree: Tree, mesh: Mesh) -> Tree:
    """Spreads host arrays over the devices, adding dead rows of zeros to make them divide."""

    def pad(rows: np.ndarray) -> np.ndarray:
        return np.pad(rows, [(0, -len(rows) % mesh.size)] + [(0, 0)] * (rows.ndim - 1))

    return jax.device_put(jax.tree.map(pad, tree), NamedSharding(mesh, SPLIT))


def on_each_device(
    function: Callable[..., Any],
    mesh: Mesh,
    inputs: tuple[PartitionSpec, ...],
    output: PartitionSpec,
) -> Callable[..., Any]:
    """Each device runs its own loops, so that it skips its own dead rows and waits for no other."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=output, check_vma=False)


def row_keys(key: Key[Array, ""], rows: int) -> Key[Array, "B"]:
    """A key for each of this device's rows, by its place in the whole batch."""
    return fold_each(key, lax.axis_index(DATA) * rows + jnp.arange(rows))


def summed(tree: Tree) -> Tree:
    """Over the devices. On a single one, XLA's `psum` would still copy every array."""
    return tree if lax.axis_size(DATA) == 1 else lax.psum(tree, DATA)


def share_of_mean(values: Float[Array, "*shape"], counted: Bool[Array, "*shape"]) -> Array:
    """This device's term of a mean over all devices: the terms sum to it."""
    return jnp.where(counted, values, 0).sum() / jnp.maximum(summed(counted.sum()), 1)
