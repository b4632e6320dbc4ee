"""The back end that runs on any device, as XLA loops over tiles of logits."""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.backends.interface import Backend, Proposals, TopLogits, Totals
from recpilot_jax.kernels.head import MASKED, WORD
from recpilot_jax.kernels.rows import QueryRows, ceil_div, pad_to

Carry = TypeVar("Carry")
TILE_UNIT = 128
"""A tile's number of items is a multiple of this, and so of every `Backend.segment` length."""


@dataclasses.dataclass(frozen=True)
class Xla(Backend):
    """The plain XLA back end, which computes logits in tiles of `rows` queries by `items` items.

    A batch with fewer queries gets wider tiles.
    """

    name = "xla"
    rows: int = 512
    items: int = 1024
    skips_inactive_rows: bool = True
    """Whether to skip queries that need no item logits. On a GPU that costs a read by the host."""

    @staticmethod
    def for_backend(platform: str | None = None) -> "Xla":
        """Returns the XLA back end, with logit tiles sized for a CPU's cache or an accelerator."""
        if (platform := platform or jax.default_backend()) == "cpu":
            return Xla()
        return Xla(rows=4096, items=32768 if platform == "gpu" else 8192, skips_inactive_rows=False)

    def block_rows(self, rows: int) -> int:
        # Even a short input gets up to four blocks, so that those of inactive rows can be skipped.
        fewest = min(4, 8 * rows // self.rows) if self.skips_inactive_rows else 1
        return ceil_div(rows, max(ceil_div(rows, self.rows), fewest))

    def tile_items(self, rows: int, items: int) -> int:
        widest = max(self.items, min(self.rows // rows, 8) * self.items)
        return ceil_div(ceil_div(items, ceil_div(items, widest)), TILE_UNIT) * TILE_UNIT

    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        loop, items = _TileLoop(rows, self), len(rows.table)
        span = self.segment(rows.whole_size) if by_segment else loop.tiles.width
        per_tile = loop.tiles.width // span

        def visit(tile: Tile, block: _Block, so_far: Totals) -> Totals:
            logits = block.logits.reshape(-1, per_tile, span)
            peak = logits.max(-1)
            mass = jnp.exp(logits - peak[..., None])
            total = mass.sum(-1)
            log_mass = peak + jnp.log(total)
            mean = (mass * logits).sum(-1) / total if with_mean else jnp.zeros_like(total)
            if not by_segment:
                old_mass, old_mean = map(block.read, so_far)
                share = jax.nn.sigmoid(log_mass - old_mass)
                log_mass = jnp.logaddexp(old_mass, log_mass)
                mean = share * mean + (1 - share) * old_mean
            place = block.start, tile.start // span if by_segment else 0
            return Totals(
                lax.dynamic_update_slice(so_far.log_mass, log_mass, place),
                lax.dynamic_update_slice(so_far.mean_logit, mean, place),
            )

        shape = loop.slots, loop.tiles.count * per_tile if by_segment else 1
        found = loop.sweep(visit, Totals(jnp.full(shape, MASKED), jnp.zeros(shape)))
        return Totals(*(x[: len(rows.hidden), : ceil_div(items, span)] for x in found))

    def top_logits(self, rows: QueryRows, k: int, floors: Float[Array, "N"]) -> TopLogits:
        width = self.tile_items(len(rows.hidden), len(rows.table))
        tiles, count = Tiles(rows.table, rows.mask_bits, width, rows.hidden.dtype), len(rows.hidden)

        def visit(tile: Tile, so_far: TopLogits) -> TopLogits:
            logits = matmul(rows.hidden, tile.weights.T)
            logits = jnp.where(tile.is_masked(rows.history), MASKED, logits)
            own, columns = lax.top_k(logits, min(k, width))
            best, places = lax.top_k(jnp.hstack([so_far.logits, own]), k)
            items = jnp.take_along_axis(jnp.hstack([so_far.items, tile.start + columns]), places, 1)
            return TopLogits(
                jnp.logaddexp(so_far.log_mass, jax.nn.logsumexp(logits, 1)), best, items
            )

        nothing = jnp.full((count, k), -jnp.inf), jnp.zeros((count, k), jnp.int32)
        return tiles.fold(visit, TopLogits(jnp.full(count, MASKED, jnp.float32), *nothing))

    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        loop, width = _TileLoop(rows, self), rows.hidden.shape[1]
        normaliser, weight = loop.pad(normaliser), loop.pad(weight)

        def visit_tile(d_hidden: Array, number: Int[Array, ""]) -> tuple[Array, Array]:
            tile = loop.tiles[number]

            def visit_block(block: _Block, grads: tuple[Array, Array]) -> tuple[Array, Array]:
                d_hidden, d_tile = grads
                probs = jnp.exp(block.logits - block.read(normaliser)[:, None])
                d_logits = (probs * block.read(weight)[:, None]).astype(block.hidden.dtype)
                d_block = block.read(d_hidden) + matmul(d_logits, tile.weights)
                # [E, W] rather than [W, E]: it is the small operand that gets transposed.
                return block.write(d_hidden, d_block), d_tile + matmul(block.hidden.T, d_logits)

            zeros = jnp.zeros((width, loop.tiles.width))
            d_hidden, d_tile = loop.fold(tile, visit_block, (d_hidden, zeros))
            return d_hidden, d_tile.T

        zeros = jnp.zeros((loop.slots, width))
        d_hidden, d_tiles = lax.scan(visit_tile, zeros, jnp.arange(loop.tiles.count))
        return d_hidden[: len(rows.hidden)], d_tiles.reshape(-1, width)[: len(rows.table)]

    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        loop = _TileLoop(rows, self)
        padded = Proposals(*map(loop.pad, proposals))

        def visit(tile: Tile, block: _Block, mass: Float[Array, "N P"]) -> Float[Array, "N P"]:
            own = Proposals(*map(block.read, padded))
            probs = jnp.exp(block.logits - own.normaliser[:, None])
            ids = tile.start + jnp.arange(loop.tiles.width)
            found = [
                jnp.where(
                    (block.logits > threshold[:, None]) & (ids != token[:, None]), probs, 0
                ).sum(-1)
                for threshold, token in zip(own.thresholds.T, own.tokens.T, strict=True)
            ]
            return block.write(mass, block.read(mass) + jnp.stack(found, -1))

        return loop.sweep(visit, jnp.zeros(padded.thresholds.shape))[: len(rows.hidden)]


class Tile(NamedTuple):
    """W consecutive rows of the item table. Any that lie past the table's end are masked."""

    start: Int[Array, ""]
    weights: Float[Array, "W E"]
    mask_bits: Int[Array, "words W"]

    def is_masked(self, history: Int[Array, "M"]) -> Bool[Array, "M W"]:
        words = self.mask_bits if len(self.mask_bits) == 1 else self.mask_bits[history // WORD]
        return words & (1 << history % WORD)[:, None] != 0


class Tiles:
    """The item table, read tile by tile. Only the last tile is padded, to avoid a full copy."""

    def __init__(
        self,
        table: Float[Array, "V E"],
        mask_bits: Int[Array, "words V"],
        width: int,
        dtype: jnp.dtype,
    ) -> None:
        self.width, self.count = width, ceil_div(len(table), width)
        self._table, self._mask_bits, self._dtype = table, pad_to(mask_bits, width, 1, -1), dtype
        self._last = pad_to(table[(self.count - 1) * width :], width)

    def __getitem__(self, number: Int[Array, ""]) -> Tile:
        start, weights = number * self.width, self._last
        if self.count > 1:
            inside = lax.dynamic_slice_in_dim(self._table, start, self.width)
            weights = jnp.where(number < self.count - 1, inside, weights)
        mask_bits = lax.dynamic_slice_in_dim(self._mask_bits, start, self.width, 1)
        return Tile(start, weights.astype(self._dtype), mask_bits)

    def fold(self, visit: Callable[[Tile, Carry], Carry], carry: Carry) -> Carry:
        return lax.fori_loop(0, self.count, lambda i, carry: visit(self[i], carry), carry)


class _Block(NamedTuple):
    """The logits of M query vectors against one tile of the item table."""

    start: Int[Array, ""]
    hidden: Float[Array, "M E"]
    logits: Float[Array, "M W"]

    def read(self, packed: Array) -> Array:
        return lax.dynamic_slice_in_dim(packed, self.start, len(self.hidden))

    def write(self, packed: Array, rows: Array) -> Array:
        return lax.dynamic_update_slice_in_dim(packed, rows, self.start, 0)


class _TileLoop:
    """A loop over tiles of the item table and, within each, over fixed-size blocks of queries."""

    def __init__(self, rows: QueryRows, backend: Xla) -> None:
        self._size = backend.block_rows(len(rows.hidden))
        visited = rows.active if backend.skips_inactive_rows else len(rows.hidden)
        self._blocks = (visited + self._size - 1) // self._size
        self._hidden, self._history = self.pad(rows.hidden), self.pad(rows.history)
        self.slots = len(self._hidden)
        width = backend.tile_items(self._size, len(rows.table))
        self.tiles = Tiles(rows.table, rows.mask_bits, width, rows.hidden.dtype)

    def pad(self, packed: Array) -> Array:
        return pad_to(packed, self._size)

    def fold(self, tile: Tile, visit: Callable[[_Block, Carry], Carry], carry: Carry) -> Carry:
        def step(number: Int[Array, ""], carry: Carry) -> Carry:
            start = number * self._size
            hidden = lax.dynamic_slice_in_dim(self._hidden, start, self._size)
            history = lax.dynamic_slice_in_dim(self._history, start, self._size)
            logits = jnp.where(tile.is_masked(history), MASKED, matmul(hidden, tile.weights.T))
            return visit(_Block(start, hidden, logits), carry)

        return lax.fori_loop(0, self._blocks, step, carry)

    def sweep(self, visit: Callable[[Tile, _Block, Carry], Carry], carry: Carry) -> Carry:
        """Folds `visit` over the logits of each tile of items against each block of queries."""

        def visit_tile(tile: Tile, carry: Carry) -> Carry:
            return self.fold(tile, lambda block, carry: visit(tile, block, carry), carry)

        return self.tiles.fold(visit_tile, carry)


def matmul(left: Float[Array, "*rows K"], right: Float[Array, "K W"]) -> Float[Array, "*rows W"]:
    """Multiplies two matrices, accumulating in float32 whatever their dtype."""
    return jnp.matmul(left, right, preferred_element_type=jnp.float32)
