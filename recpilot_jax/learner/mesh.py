"""The mesh of all hosts' devices, and where each array lies on it.

Every device has its own part of a batch and a copy of the network. The item table, and the
layers of full attention, are split by rows along the item axis, and copied along the data axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jax.experimental import mesh_utils
from jax.sharding import AbstractMesh, Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Key

from recpilot_jax.errors import require
from recpilot_jax.kernels.shards import ITEMS, Shards
from recpilot_jax.policy.count_tables import BY_TOKEN
from recpilot_jax.policy.covisitation import COVISITS
from recpilot_jax.policy.sampling import fold_each
from recpilot_jax.policy.spec import Params

Tree = TypeVar("Tree")
DATA = "data"
AXES = DATA, ITEMS
WHOLE, SPLIT, BY_ITEM = PartitionSpec(), PartitionSpec(AXES), PartitionSpec(ITEMS)
TABLE = "token_embedder"
"""The parameter name of the item table. Every array under it has a row for each token."""
ATTRIBUTES = "attributes"
"""The parameter name of the embeddings of the catalogue's attribute values."""
SHARDED_KERNEL = jax.tree_util.DictKey("sharded_kernel")
"""The name of a layer's weights that are split along the item axis, evenly and with no padding."""


def make_mesh(devices: Sequence[Any] | None = None, item_shards: int = 1) -> Mesh:
    """Builds the (data, items) mesh. An `item_shards` of 0 means one shard for each device."""
    devices = devices or jax.devices()
    item_shards = item_shards or len(devices)
    copies, left_over = divmod(len(devices), item_shards)
    require(
        not left_over,
        f"RunConfig.item_shards is {item_shards}, and must divide the {len(devices)} devices.",
    )
    shape = copies, item_shards
    return Mesh(mesh_utils.create_device_mesh(shape, devices, allow_split_physical_axes=True), AXES)


def platform_of(mesh: Mesh | AbstractMesh) -> str:
    """Returns the platform of the mesh's devices, which may not be those that JAX runs on."""
    return mesh.devices.flat[0].platform if isinstance(mesh, Mesh) else "cpu"


def layout(tree: Any) -> Any:
    """Returns the `PartitionSpec` of each leaf of a tree of weights, or of a training state."""
    tables = {SHARDED_KERNEL, *map(jax.tree_util.DictKey, (TABLE, COVISITS, BY_TOKEN))}
    return jax.tree.map_with_path(lambda path, _: BY_ITEM if tables & {*path} else WHOLE, tree)


def placed_shapes(tree: Any, mesh: Mesh) -> Any:
    """Returns each weight's padded shape and sharding on the mesh, without making any array."""

    def placed(path: Any, leaf: Any, spec: PartitionSpec) -> jax.ShapeDtypeStruct:
        shape, shards = leaf.shape, mesh.shape[ITEMS]
        if SHARDED_KERNEL in path:
            message = f"{shards} item shards must divide the network's widths, such as {shape[0]}."
            require(shape[0] % shards == 0, message)
        elif spec == BY_ITEM:
            shape = Shards(shards, shape[0]).padded_size, *shape[1:]
        return jax.ShapeDtypeStruct(shape, leaf.dtype, sharding=NamedSharding(mesh, spec))

    return jax.tree.map_with_path(placed, tree, layout(tree))


def on_mesh(tree: Tree, mesh: Mesh) -> Tree:
    """Puts weights that every host has on the mesh. No device holds all of a sharded item table."""

    def put(whole: Any, placed: jax.ShapeDtypeStruct) -> Array:
        def part(index: tuple[slice, ...] | None) -> np.ndarray:
            rows = np.asarray(whole)[index]
            shape = placed.sharding.shard_shape(placed.shape)
            missing = [(0, a - b) for a, b in zip(shape, rows.shape, strict=True)]
            return np.pad(rows, missing) if missing else np.array(rows)

        return jax.make_array_from_callback(placed.shape, placed.sharding, part)

    return jax.tree.map(put, tree, placed_shapes(tree, mesh))


def on_host(params: Params, shards: Shards, mesh: Mesh) -> Params:
    """Fetches weights from the mesh to each host, a shard at a time. All hosts must call it."""

    def one_shard(own: Float[Array, "V E"], number: Array) -> Float[Array, "V E"]:
        return lax.psum(jnp.where(shards.own == number, own, 0), ITEMS)

    fetch = jax.jit(on_each_device(one_shard, mesh, (BY_ITEM, WHOLE), WHOLE))

    def whole(array: Array) -> np.ndarray:
        if not isinstance(array, Array) or array.is_fully_addressable or array.is_fully_replicated:
            return jax.device_get(array)
        return np.concatenate([jax.device_get(fetch(array, i)) for i in range(shards.count)])

    weights = jax.tree.map(whole, params)
    return weights | {TABLE: {"embedding": weights[TABLE]["embedding"][: shards.size]}}


class Share:
    """This host's share of a batch's examples. Zero rows pad the batch to divide among devices."""

    def __init__(self, mesh: Mesh, batch_size: int, microbatches: int = 1) -> None:
        self._sharding = NamedSharding(mesh, SPLIT)
        self.padded_size = batch_size + -batch_size % (mesh.size * microbatches)
        spans = self._sharding.addressable_devices_indices_map((self.padded_size,)).values()
        own = np.sort(np.concatenate([np.arange(self.padded_size)[span] for span in spans]))
        self._live = int((own < batch_size).sum())
        self.rows = np.minimum(own, batch_size - 1)
        """The indices of this host's examples in the global batch. Padding repeats the last."""

    def spread(self, tree: Tree) -> Tree:
        """Builds the global batch, sharded over every host's devices, from this host's examples."""

        def whole(own: np.ndarray) -> Array:
            live = own[: self._live]
            own = np.concatenate([live, np.zeros_like(own[self._live :])])
            shape = self.padded_size, *own.shape[1:]
            return jax.make_array_from_process_local_data(self._sharding, own, shape)

        return jax.tree.map(whole, tree)


def split_rows(tree: Tree, mesh: Mesh, microbatches: int = 1) -> Tree:
    """Shards over the mesh a batch that every host holds in full."""
    share = Share(mesh, len(jax.tree.leaves(tree)[0]), microbatches)
    return share.spread(jax.tree.map(lambda rows: rows[share.rows], tree))


def on_each_device(function: Callable[..., Any], mesh: Mesh, inputs: Any, output: Any) -> Any:
    """Wraps `function` in `shard_map`, so that each device's loops can skip its own padding."""
    return jax.shard_map(function, mesh=mesh, in_specs=inputs, out_specs=output, check_vma=False)


def row_keys(key: Key[Array, ""], rows: int) -> Key[Array, "B"]:
    """Returns a random key for each of this device's `rows` examples, by its global batch index."""
    return fold_each(key, lax.axis_index(AXES) * rows + jnp.arange(rows))


def summed(tree: Tree, axes: tuple[str, ...] = AXES) -> Tree:
    """Sums over the devices. It skips `psum` on a single one, where XLA would copy every array."""
    return tree if lax.axis_size(axes) == 1 else lax.psum(tree, axes)


def whole_gradient(own: Params) -> Params:
    """Sums the devices' gradients.

    A sharded weight's is summed along the data axis alone, since a shard's gradient already has the
    terms of every device along the item axis.
    """
    axes = {BY_ITEM: (DATA,), WHOLE: AXES}
    return jax.tree.map(lambda x, spec: summed(x, axes[spec]), own, layout(own))


def gradient_norm(gradient: Params) -> Float[Array, ""]:
    parts = list(zip(*map(jax.tree.leaves, (gradient, layout(gradient))), strict=True))
    sharded, whole = (
        optax.tree.norm([x for x, spec in parts if spec == wanted], squared=True)
        for wanted in (BY_ITEM, WHOLE)
    )
    return jnp.sqrt(summed(sharded, (ITEMS,)) + whole)
