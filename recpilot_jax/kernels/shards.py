"""An item table sharded by rows over devices, each of which also has its own part of the batch.

Query vectors are sent to every shard, and a few numbers for each come back. The table itself never
moves, except for rows that are looked up. With one shard, no mesh is needed.
"""

import dataclasses
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

Tree = TypeVar("Tree")
ITEMS = "items"
"""The name of the mesh axis along which the item embedding table is sharded."""
SHARD_UNIT = 256
"""An item table shard's length is a multiple of this, and so of every `Backend.segment` length.

Otherwise sampling would cut the table in other places on another mesh, and give other samples.
"""


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Shards:
    """How the item table is sharded, with the collectives that the kernels use across shards."""

    count: int = 1
    size: int = 0
    """The number of rows in the whole item table, without the zeros that pad a sharded one."""

    @property
    def padded_size(self) -> int:
        return self.size + (-self.size % (self.count * SHARD_UNIT) if self.count > 1 else 0)

    def whole_size(self, table: Float[Array, "V E"]) -> int:
        return self.size if self.count > 1 else len(table)

    @property
    def own(self) -> Int[Array, ""] | int:
        return lax.axis_index(ITEMS) if self.count > 1 else 0

    def first(self, table: Float[Array, "V E"]) -> Int[Array, ""] | int:
        """Returns the token id of the first row in this device's shard of the item table."""
        return self.own * len(table)

    def gathered(self, tree: Tree) -> Tree:
        """Concatenates the batches of the I devices that share the item table: [B] to [I * B]."""
        return lax.all_gather(tree, ITEMS, tiled=True) if self.count > 1 else tree

    def summed(self, tree: Tree) -> Tree:
        """Sums over the I item table shards, and keeps this device's batch: [I * B] to [B]."""
        if self.count > 1 and jax.process_count() > 1 and jax.default_backend() == "cpu":
            # Gloo's reduce-scatter gives up on a host that is 30 s late, as a compiling one may be.
            return jax.tree.map(lambda results: results.sum(-1), self.stacked(tree))
        return lax.psum_scatter(tree, ITEMS, tiled=True) if self.count > 1 else tree

    def stacked(self, tree: Tree) -> Tree:
        """Stacks the I item table shards' results for this device's batch: [I * B] to [B, I]."""

        def stack(results: Array) -> Array:
            return lax.all_to_all(results, ITEMS, 0, results.ndim - 1, tiled=True)

        tree = jax.tree.map(lambda results: results[..., None], tree)
        return jax.tree.map(stack, tree) if self.count > 1 else tree

    def any(self, flags: Bool[Array, "..."]) -> Bool[Array, ""]:
        """Returns whether any flag is set on any device of the mesh.

        A loop that holds a collective needs this, because every device must run it equally often.
        """
        if self.count == 1:
            return flags.any()
        return (
            lax.pmax(flags.any().astype(jnp.int32), jax.sharding.get_abstract_mesh().manual_axes)
            > 0
        )

    def take(
        self, table: Float[Array, "V E"], ids: Int[Array, "B *rest"], dtype: Any
    ) -> Float[Array, "B *rest E"]:
        """Looks up embeddings in the sharded item table. An id that has no row gets zeros."""
        places = self.gathered(ids) - self.first(table)
        rows = table.at[places].get(mode="fill", fill_value=0, wrap_negative_indices=False)
        return self.summed(rows.astype(dtype))
