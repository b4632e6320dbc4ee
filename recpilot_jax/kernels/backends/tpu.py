"""The back end for TPUs, in Pallas.

The grid runs over tiles of the item table, and as many query vectors as fit stay in VMEM. Logits
are [items, queries], so a sum over items adds whole registers, and each query has its own lane.
"""

import dataclasses
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float, Int

from recpilot_jax.errors import require
from recpilot_jax.kernels.backends import tpu_max_sim
from recpilot_jax.kernels.backends.interface import Backend, ItemSets, Proposals, Totals
from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.rows import QueryRows, ceil_div, pad_to

Ref = Any
SEGMENT, SEGMENTS = 128, 8
TILE = SEGMENT * SEGMENTS
BLOCK = 256
"""The maximum number of query vectors in one matrix product with a tile of item embeddings."""


class _BlockStep(NamedTuple):
    """One step of a TPU kernel: the logits of one block of queries against one tile of items."""

    block: Int[Array, ""]
    first: Int[Array, ""]
    """The token id of the first item in this step's tile of the item table."""
    hidden: Float[Array, "E M"]
    weights: Float[Array, "E W"]
    logits: Float[Array, "W M"]


class _Output(NamedTuple):
    shape: tuple[int, ...]
    spec: pl.BlockSpec
    start: float = 0.0
    is_per_tile: bool = False


@dataclasses.dataclass(frozen=True)
class PallasTpu(Backend):
    name = "pallas_tpu"
    interpret: Any = False
    resident_bytes: int = 6 * 2**20
    """The VMEM budget for query vectors. With a tile's logits, a kernel stays under 16 MiB."""

    def require_usable(self, dtype: jnp.dtype) -> None:
        require(bool(self.interpret) or jax.default_backend() == "tpu", "it runs on a TPU only")

    def lay_out(self, table: Float[Array, "V E"], dtype: jnp.dtype) -> Float[Array, "E V"]:
        """Transposes the item table, for free: XLA stores one narrower than 128 lanes that way."""
        return table.T

    def segment(self, items: int) -> int:
        return SEGMENT

    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        found = [self._totals(some, by_segment, with_mean) for some, _ in self._row_chunks(rows)]
        return jax.tree.map(lambda *parts: jnp.concatenate(parts), *found)

    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        found = [
            self._gradients(own, normaliser[at], weight[at]) for own, at in self._row_chunks(rows)
        ]
        of_rows, of_table = zip(*found, strict=True)
        return jnp.concatenate(of_rows), functools.reduce(operator.add, of_table)

    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        chunks = (
            (some, Proposals(*(x[at] for x in proposals))) for some, at in self._row_chunks(rows)
        )
        return jnp.concatenate([self._likelier_mass(*chunk) for chunk in chunks])

    def _row_chunks(self, rows: QueryRows) -> Iterator[tuple[QueryRows, slice]]:
        """Splits the query vectors into chunks that fit in VMEM, and yields each with its slice."""
        # A row has a query, its gradient, mask words and four padded vectors, each in two buffers.
        numbers = 2 * rows.hidden.shape[1] + ceil_div(len(rows.mask_bits), 8) * 8 + 4 * 8
        size = max(self.resident_bytes // (2 * 4 * numbers * BLOCK), 1) * BLOCK
        for start in range(0, len(rows.hidden), size):
            at, active = slice(start, start + size), jnp.clip(rows.active - start, 0, size)
            yield rows._replace(hidden=rows.hidden[at], history=rows.history[at], active=active), at

    def _totals(self, rows: QueryRows, by_segment: bool, with_mean: bool) -> Totals:
        def visit(step: _BlockStep, log_mass_ref: Ref, mean_ref: Ref) -> None:
            logits = step.logits.reshape(SEGMENTS, SEGMENT, -1)
            peak = logits.max(1, keepdims=True)
            mass = jnp.exp(logits - peak)
            total = mass.sum(1)
            log_mass = peak[:, 0] + jnp.log(total)
            mean = (mass * logits).sum(1) / total if with_mean else jnp.zeros_like(total)
            if not by_segment:
                highest = jnp.maximum(log_mass_ref[step.block], log_mass)
                old, new = jnp.exp(log_mass_ref[step.block] - highest), jnp.exp(log_mass - highest)
                log_mass = highest + jnp.log(old + new)
                mean = (old * mean_ref[step.block] + new * mean) / (old + new)
            log_mass_ref[step.block], mean_ref[step.block] = log_mass, mean

        output, items = _for_rows(rows, SEGMENTS), len(rows.table)
        if by_segment:
            blocks, _, size = output.shape
            spec = pl.BlockSpec(output.shape, lambda tile, _: (0, tile, 0))
            output = _Output((blocks, ceil_div(items, TILE) * SEGMENTS, size), spec, 0, True)
        found = self._sweep("totals", rows, visit, [], [output._replace(start=MASKED), output])
        return Totals(*(_from_blocks(x, rows)[:, : ceil_div(items, SEGMENT)] for x in found))

    def _gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        def visit(step: _BlockStep, shift: Ref, scale: Ref, d_hidden: Ref, d_tile: Ref) -> None:
            d_logits = scale[step.block] * jnp.exp(step.logits - shift[step.block])
            d_logits = d_logits.astype(step.hidden.dtype)
            d_hidden[step.block] += _product(step.weights, d_logits)
            d_tile[...] += _product(step.hidden, d_logits, over=1)

        width = rows.hidden.shape[1]
        of_table = _Output(rows.laid_out.shape, _tiles_of(width), is_per_tile=True)
        inputs, outputs = [normaliser, weight], [_for_rows(rows, width), of_table]
        d_hidden, d_table = self._sweep("gradients", rows, visit, inputs, outputs)
        return _from_blocks(d_hidden, rows), d_table.T

    def _likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        count = proposals.thresholds.shape[1]

        def visit(step: _BlockStep, tokens: Ref, thresholds: Ref, shift: Ref, mass: Ref) -> None:
            probs = jnp.exp(step.logits - shift[step.block])
            ids = lax.broadcasted_iota(jnp.int32, probs.shape, 0)
            for p in range(count):
                own = step.block, slice(p, p + 1)
                likelier = (step.logits > thresholds[own]) & (ids != tokens[own] - step.first)
                mass[own] += jnp.where(likelier, probs, 0).sum(0, keepdims=True)

        inputs = [proposals.tokens, proposals.thresholds, proposals.normaliser]
        (mass,) = self._sweep("likelier_mass", rows, visit, inputs, [_for_rows(rows, count)])
        return _from_blocks(mass, rows)

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        return tpu_max_sim.max_sim(table, sets, columns, self.interpret)

    def _sweep(
        self,
        name: str,
        rows: QueryRows,
        visit: Callable[..., None],
        inputs: Sequence[Array],
        outputs: Sequence[_Output],
    ) -> list[Array]:
        """Calls `visit(step, *input_refs, *output_refs)` on each tile of query-item logits."""
        items, width = rows.table.shape
        resident = [_to_blocks(x) for x in (rows.hidden, rows.bits().T, *inputs)]

        def kernel(
            blocks: Ref, table: Ref, mask_bits: Ref, hidden: Ref, bits: Ref, *own: Ref
        ) -> None:
            first = pl.program_id(0) * TILE
            for ref, output in zip(own[len(inputs) :], outputs, strict=True):

                @pl.when((first == 0) | output.is_per_tile)
                def _(ref: Ref = ref, start: float = output.start) -> None:
                    ref[...] = jnp.full(ref.shape, start, jnp.float32)

            # The last tile overhangs the table, and what lies there may be NaN.
            inside = lax.broadcasted_iota(jnp.int32, table.shape, 1) < items - first
            weights = jnp.where(inside, table[...], 0)
            upright, words = weights.T.astype(hidden.dtype), mask_bits[...].T
            weights = weights.astype(hidden.dtype)

            @pl.loop(0, blocks[0])
            def _(block: Int[Array, ""]) -> None:
                shared = [
                    words[:, i : i + 1] & bits[block, i : i + 1] for i in range(len(rows.mask_bits))
                ]
                is_masked = functools.reduce(operator.or_, shared) != 0
                logits = jnp.where(is_masked, MASKED, _product(upright, hidden[block]))
                visit(_BlockStep(block, first, hidden[block], weights, logits), *own)

        blocks = pl.cdiv(rows.active, resident[0].shape[-1]).reshape(1)
        grid = pltpu.PrefetchScalarGridSpec(
            num_scalar_prefetch=1,
            grid=(ceil_div(items, TILE),),
            in_specs=[_tiles_of(width), _tiles_of(len(rows.mask_bits))]
            + [_whole(x.shape) for x in resident],
            out_specs=[output.spec for output in outputs],
        )
        return pl.pallas_call(
            kernel,
            [jax.ShapeDtypeStruct(output.shape, jnp.float32) for output in outputs],
            grid_spec=grid,
            compiler_params=pltpu.CompilerParams(dimension_semantics=("arbitrary",)),
            interpret=self.interpret,
            name=name,
        )(blocks, rows.laid_out, pad_to(rows.mask_bits, TILE, 1, -1), *resident)


def _product(left: Array, right: Array, over: int = 0) -> Array:
    """Contracts the last axis of `left` with axis `over` of `right`, in float32."""
    axes = ((1,), (over,)), ((), ())
    return lax.dot_general(left, right, axes, preferred_element_type=jnp.float32)


def _block_size(rows: int) -> int:
    return min(BLOCK, ceil_div(rows, 128) * 128)


def _to_blocks(values: Array) -> Array:
    """Reshapes per-query values, [N] or [N, K], to [blocks, K, M], with queries along lanes."""
    size = _block_size(len(values))
    padded = pad_to(values.reshape(len(values), -1), size)
    return padded.reshape(len(padded) // size, size, -1).swapaxes(1, 2)


def _from_blocks(values: Float[Array, "blocks K M"], rows: QueryRows) -> Float[Array, "N K"]:
    return lax.collapse(values.swapaxes(1, 2), 0, 2)[: len(rows.hidden)]


def _for_rows(rows: QueryRows, values: int) -> _Output:
    size = _block_size(len(rows.hidden))
    shape = ceil_div(len(rows.hidden), size), values, size
    return _Output(shape, _whole(shape))


def _whole(shape: tuple[int, ...]) -> pl.BlockSpec:
    return pl.BlockSpec(shape, lambda *_: (0, 0, 0))


def _tiles_of(height: int) -> pl.BlockSpec:
    return pl.BlockSpec((height, TILE), lambda tile, _: (0, tile))
