"""Walking the item table one tile of logits at a time, for the live rows only."""

import dataclasses
import functools
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.head import MASKED, Head

Carry = TypeVar("Carry")


@dataclasses.dataclass(frozen=True)
class Tiling:
    """The most logits held at once: `rows` by `items`. With fewer rows, tiles grow wider.

    Tiles are whole numbers of `segment` items, the unit in which the sampler draws.
    """

    rows: int = 512
    items: int = 1024
    segment: int = 128
    widens: bool = True

    @staticmethod
    def for_backend() -> "Tiling":
        """Tiles that stay in cache on a CPU, and that fill an accelerator."""
        return Tiling() if jax.default_backend() == "cpu" else Tiling(rows=4096, items=8192)

    def for_drawing(self, items: int) -> "Tiling":
        """Tiles whose edges do not move with the number of rows, or samples would with the mesh.

        A draw looks at every segment's total and at one segment's items, so a small table gets
        small segments.
        """
        segment = min(self.segment, max(16, 2 ** (items.bit_length() // 2 - 1)))
        return Tiling(_ceil(self.rows, 2), 4 * self.items, segment, widens=False)

    def block_rows(self, rows: int) -> int:
        # Up to four blocks even of a short input, so that dead rows have blocks to leave out.
        blocks = max(_ceil(rows, self.rows), min(4, 4 * rows // self.rows))
        return _ceil(rows, blocks)

    def tile_items(self, rows: int, items: int) -> int:
        widest = max(self.items, self.rows * self.items // rows) if self.widens else self.items
        return _ceil(_ceil(items, _ceil(items, widest)), self.segment) * self.segment


def _ceil(a: int, b: int) -> int:
    return -(-a // b)


class Tile(NamedTuple):
    """W consecutive rows of the table."""

    number: Int[Array, ""]
    start: Int[Array, ""]
    weights: Float[Array, "W E"]
    bias: Float[Array, "B W"]
    """MASKED for a history's extras and for ids that are not this tile's; otherwise 0."""


class Tiles:
    """A head's table, cut into tiles for `rows` rows at a time.

    The last tile overlaps the one before it rather than overhang the table, which would take a
    padded copy of the table on every pass.
    """

    def __init__(self, head: Head, rows: int, tiling: Tiling) -> None:
        self._head = head
        self._size = len(head.table)
        self.width = tiling.tile_items(rows, self._size)
        self.count = _ceil(self._size, self.width)
        self.table = jnp.pad(head.table, ((0, max(self.width - self._size, 0)), (0, 0)))

    def start(self, number: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        return jnp.minimum(number * self.width, len(self.table) - self.width)

    def owns(self, number: Int[Array, "..."], ids: Int[Array, "*shape"]) -> Bool[Array, "*shape"]:
        return (ids >= number * self.width) & (ids < self._size)

    def fold(self, visit: Callable[[Tile, Carry], Carry], carry: Carry) -> Carry:
        return lax.fori_loop(0, self.count, lambda i, carry: visit(self._tile(i), carry), carry)

    def _tile(self, number: Int[Array, ""]) -> Tile:
        start, extra_ids = self.start(number), self._head.extra_ids
        weights = lax.dynamic_slice_in_dim(self.table, start, self.width)
        bias = jnp.where(self.owns(number, start + jnp.arange(self.width)), 0.0, MASKED)
        columns = jnp.where(extra_ids >= start, extra_ids - start, self.width)
        histories = jnp.arange(len(extra_ids))[:, None]
        bias = jnp.tile(bias, (len(extra_ids), 1)).at[histories, columns].set(MASKED, mode="drop")
        return Tile(number, start, weights.astype(self._head.hidden.dtype), bias)


class Block(NamedTuple):
    """The logits of M packed rows against one tile."""

    start: Int[Array, ""]
    hidden: Float[Array, "M E"]
    logits: Float[Array, "M W"]

    def read(self, packed: Float[Array, "N ..."]) -> Float[Array, "M ..."]:
        return lax.dynamic_slice_in_dim(packed, self.start, len(self.hidden))

    def write(
        self, packed: Float[Array, "N ..."], rows: Float[Array, "M ..."]
    ) -> Float[Array, "N ..."]:
        return lax.dynamic_update_slice_in_dim(packed, rows, self.start, 0)


class LiveRows:
    """The rows for which the table is open, packed to the front of N slots.

    Shapes stay static, but the loop over blocks stops after the last live row.
    """

    def __init__(self, head: Head, tiling: Tiling) -> None:
        self._open = head.table_open
        rows, live = self._open.size, self._open.sum()
        self.block_rows = tiling.block_rows(rows)
        self.slots = _ceil(rows, self.block_rows) * self.block_rows
        self._blocks = (live + self.block_rows - 1) // self.block_rows
        self._slot = jnp.cumsum(self._open.ravel()).reshape(self._open.shape) - 1
        (self._row,) = jnp.nonzero(self._open.ravel(), size=self.slots, fill_value=rows)
        self._history = jnp.minimum(self._row, rows - 1) // self._open.shape[1]
        self._hidden = self.pack(head.hidden)
        self.tiles = Tiles(head, self.block_rows, tiling)

    def pack(self, values: Array, fill: float = 0) -> Array:
        """[B, R, ...] to [N, ...]."""
        flat = values.reshape(-1, *values.shape[2:])
        return flat.at[self._row].get(mode="fill", fill_value=fill)

    def unpack(self, packed: Array, fill: float = 0) -> Array:
        """[N, ...] to [B, R, ...]."""
        is_open = self._open.reshape(self._open.shape + (1,) * (packed.ndim - 1))
        return jnp.where(is_open, packed[self._slot], fill)

    def fold(self, tile: Tile, visit: Callable[[Block, Carry], Carry], carry: Carry) -> Carry:
        def step(number: Int[Array, ""], carry: Carry) -> Carry:
            start = number * self.block_rows
            hidden = lax.dynamic_slice_in_dim(self._hidden, start, self.block_rows)
            history = lax.dynamic_slice_in_dim(self._history, start, self.block_rows)
            logits = matmul(hidden, tile.weights.T) + tile.bias[history]
            return visit(Block(start, hidden, logits), carry)

        return lax.fori_loop(0, self._blocks, step, carry)

    def sweep(self, visit: Callable[[Tile, Block, Carry], Carry], carry: Carry) -> Carry:
        """One pass over the table: every block of live rows against every tile."""
        return self.tiles.fold(
            lambda tile, carry: self.fold(tile, functools.partial(visit, tile), carry), carry
        )


def matmul(left: Float[Array, "*rows K"], right: Float[Array, "K W"]) -> Float[Array, "*rows W"]:
    """Accumulates in float32, whatever the inputs are."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)
