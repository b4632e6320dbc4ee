"""The kernel back end for Hopper GPUs, in Mosaic GPU. `gpu_stream.py` has its inner loop."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from recpilot_jax.errors import require
from recpilot_jax.kernels.backends import gpu_max_sim
from recpilot_jax.kernels.backends.gpu_stream import (
    HELD,
    LOG2_E,
    MASKED_LOGIT,
    TILE,
    Ref,
    StreamInput,
    ThreadBlock,
    TileStep,
    operand,
    stream,
)
from recpilot_jax.kernels.backends.interface import Backend, ItemSets, Proposals, Totals
from recpilot_jax.kernels.rows import QueryRows, ceil_div, pad_to

OPERAND_WIDTH = 64
SUM_ERROR = 2.0**-19
"""Summing a dot product in another order changes it by under this times its terms' absolute sum."""


@dataclasses.dataclass(frozen=True)
class MosaicGpu(Backend):
    name = "mosaic_gpu"
    thread_blocks: int = 1056
    """The thread blocks that a pass over the item table aims for: eight for each SM of an H100."""
    interpret: Any = None

    def require_usable(self, dtype: jnp.dtype) -> None:
        if not self.interpret:
            capability = getattr(jax.local_devices()[0], "compute_capability", None)
            require(capability == "9.0", "it runs on a Hopper GPU only")
            require(dtype == jnp.bfloat16, "it computes in bfloat16 only")

    def lay_out(self, table: Float[Array, "V E"], dtype: jnp.dtype) -> Float[Array, "E V"]:
        return _padded(table.astype(dtype)).T

    def segment(self, items: int) -> int:
        return TILE

    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        def sums(step: TileStep, peak: Array) -> tuple[Array, Array]:
            mass = step.exp_of(step.along_rows(peak * LOG2_E))
            total = mass.sum(1)
            return total, (mass * step.logits).sum(1) if with_mean else total * 0

        def each_tile(place: ThreadBlock, log_mass: Ref, mean: Ref) -> None:
            def visit(step: TileStep, _: None) -> None:
                peak = step.logits.max(1)
                total, weighted = sums(step, peak)
                log_mass[step.tile, place.rows] = peak + jnp.log(total)
                mean[step.tile, place.rows] = weighted / total

            place.fold(visit, None)

        def each_part(place: ThreadBlock, log_mass: Ref, mean: Ref) -> None:
            def visit(step: TileStep, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
                peak = jnp.maximum(so_far[0], step.logits.max(1))
                rescale, (total, weighted) = jnp.exp(so_far[0] - peak), sums(step, peak)
                return peak, so_far[1] * rescale + total, so_far[2] * rescale + weighted

            nothing = tuple(jnp.full(HELD, x, jnp.float32) for x in (MASKED_LOGIT, 1, 0))
            peak, total, weighted = place.fold(visit, nothing)
            log_mass[place.part, place.rows] = peak + jnp.log(total)
            mean[place.part, place.rows] = weighted / total

        spans = ceil_div(len(rows.table), TILE) if by_segment else self._parts(rows)
        work, shape = each_tile if by_segment else each_part, (spans, _slots(rows))
        found = self._stream_table("totals", work, rows, [], outputs=[shape, shape])
        return Totals(*(x.T[: len(rows.hidden)] for x in found))

    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        """Computes the query and item table gradients in two kernels, as flash attention does.

        One kernel would need atomic sums, which do not repeat bit for bit.
        """
        hidden, table, dtype = _padded(rows.hidden), rows.laid_out.T, rows.hidden.dtype
        width, shift = hidden.shape[1], normaliser * LOG2_E
        # The interpreter takes no operand from registers.
        scratch = [operand((HELD, TILE), dtype)] if self.interpret else []

        def expected_value(place: ThreadBlock, out: Ref, *detour: Ref) -> None:
            def visit(sums: Ref, step: TileStep, _: None) -> None:
                own = step.along_rows(*step.held) if step.held else step.along_tile(*step.streamed)
                probs = step.exp_of(own).astype(dtype)
                if detour:
                    detour[0][...], probs = probs, detour[0]
                    plgpu.commit_smem()
                plgpu.wgmma(sums, probs, step.values)
                plgpu.wgmma_wait(0)

            def add_up(sums: Ref) -> Array:
                place.fold(functools.partial(visit, sums), None)
                return sums[...]

            out[place.part, place.rows] = pl.run_scoped(
                add_up, plgpu.ACC((HELD, width), jnp.float32)
            )

        (of_rows,) = self._stream_table(
            "hidden_gradient",
            expected_value,
            rows,
            [shift],
            outputs=[(self._parts(rows), *hidden.shape)],
            values=table,
            scratch=scratch,
        )
        (of_items,) = stream(
            "table_gradient",
            expected_value,
            StreamInput(table, _mask_bits(rows), len(table)),
            StreamInput(hidden.T, pad_to(rows.bits(), HELD, 1), rows.active, [pad_to(shift, HELD)]),
            self.interpret,
            parts=1,
            outputs=[(1, *table.shape)],
            values=_padded((weight[:, None] * rows.hidden).astype(dtype)),
            scratch=scratch,
        )
        items, used = rows.table.shape
        return weight[:, None] * of_rows.sum(0)[: len(weight), :used], of_items[0, :items, :used]

    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        """Returns the probability of the items likelier than each token proposed for top-p.

        The logit threshold rises to just exclude that token, as comparing ids doubles the work.
        """
        count = proposals.thresholds.shape[1]
        own = rows.table.at[proposals.tokens].get(mode="fill", fill_value=0)
        thresholds = proposals.thresholds + SUM_ERROR * jnp.abs(own * rows.hidden[:, None]).sum(-1)

        def work(place: ThreadBlock, mass: Ref) -> None:
            def visit(step: TileStep, so_far: list[Array]) -> list[Array]:
                shift, *thresholds = map(step.along_rows, step.held)
                probs = step.exp_of(shift)
                found = [((step.logits > threshold) * probs).sum(1) for threshold in thresholds]
                return [a + b for a, b in zip(so_far, found, strict=True)]

            for p, found in enumerate(place.fold(visit, [jnp.zeros(HELD) for _ in range(count)])):
                mass[p, place.part, place.rows] = found

        vectors, shape = (
            [proposals.normaliser * LOG2_E, *thresholds.T],
            (self._parts(rows), _slots(rows)),
        )
        (mass,) = self._stream_table(
            "likelier_mass", work, rows, vectors, outputs=[(count, *shape)]
        )
        return mass.sum(1).T[: len(rows.hidden)]

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        return gpu_max_sim.max_sim(table, sets, columns, self.interpret)

    def _parts(self, rows: QueryRows) -> int:
        wanted = ceil_div(self.thread_blocks, _slots(rows) // HELD)
        return min(wanted, ceil_div(len(rows.table), 4 * TILE))

    def _stream_table(
        self, name: str, work: Any, rows: QueryRows, vectors: list[Array], **rest: Any
    ) -> Any:
        """Runs `work` in thread blocks that each hold some queries and stream the item table."""
        vectors = [pad_to(x, HELD) for x in vectors]
        held = StreamInput(_padded(rows.hidden), pad_to(rows.bits(), HELD, 1), rows.active, vectors)
        table = StreamInput(rows.laid_out, _mask_bits(rows), len(rows.table))
        return stream(name, work, held, table, self.interpret, parts=self._parts(rows), **rest)


def _slots(rows: QueryRows) -> int:
    return ceil_div(len(rows.hidden), HELD) * HELD


def _padded(matrix: Float[Array, "length E"]) -> Float[Array, "longer wider"]:
    return pad_to(pad_to(matrix, HELD), OPERAND_WIDTH, 1)


def _mask_bits(rows: QueryRows) -> Array:
    return pad_to(rows.mask_bits, HELD, 1, -1)
