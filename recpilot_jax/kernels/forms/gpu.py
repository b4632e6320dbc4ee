"""The form for a Hopper GPU, in Mosaic GPU. `gpu_stream.py` has its loop."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float

from recpilot_jax.errors import require
from recpilot_jax.kernels.forms import gpu_max_sim
from recpilot_jax.kernels.forms.form import Form, ItemSets, Proposals, Totals
from recpilot_jax.kernels.forms.gpu_stream import (
    HELD,
    TILE,
    Place,
    Ref,
    Side,
    Step,
    along_rows,
    along_tile,
    operand,
    product,
    stream,
)
from recpilot_jax.kernels.head import MASKED
from recpilot_jax.kernels.rows import Rows, ceil_div, pad_to

OPERAND_WIDTH = 64


@dataclasses.dataclass(frozen=True)
class MosaicGpu(Form):
    name = "mosaic_gpu"
    thread_blocks: int = 1056
    """The table is split until a pass has about this many: eight for each of an H100's SMs."""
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

    def totals(self, rows: Rows, *, by_segment: bool, with_mean: bool) -> Totals:
        def sums(logits: Array, peak: Array) -> tuple[Array, Array]:
            mass = jnp.exp(logits - along_rows(peak))
            total = mass.sum(1)
            return total, (mass * logits).sum(1) if with_mean else total * 0

        def each_tile(place: Place, log_mass: Ref, mean: Ref) -> None:
            def visit(step: Step, _: None) -> None:
                peak = step.logits.max(1)
                total, weighted = sums(step.logits, peak)
                log_mass[step.tile, place.rows] = peak + jnp.log(total)
                mean[step.tile, place.rows] = weighted / total

            place.fold(visit, None)

        def each_part(place: Place, log_mass: Ref, mean: Ref) -> None:
            def visit(step: Step, so_far: tuple[Array, ...]) -> tuple[Array, ...]:
                peak = jnp.maximum(so_far[0], step.logits.max(1))
                rescale, (total, weighted) = jnp.exp(so_far[0] - peak), sums(step.logits, peak)
                return peak, so_far[1] * rescale + total, so_far[2] * rescale + weighted

            nothing = tuple(jnp.full(HELD, x, jnp.float32) for x in (MASKED, 1, 0))
            peak, total, weighted = place.fold(visit, nothing)
            log_mass[place.part, place.rows] = peak + jnp.log(total)
            mean[place.part, place.rows] = weighted / total

        spans = ceil_div(len(rows.table), TILE) if by_segment else self._parts(rows)
        work, shape = each_tile if by_segment else each_part, (spans, _slots(rows))
        found = self._past_rows("totals", work, rows, [], outputs=[shape, shape])
        return Totals(*(x.T[: len(rows.hidden)] for x in found))

    def gradients(
        self, rows: Rows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        """One kernel for each, as in flash attention: atomic sums would not repeat bit for bit."""
        hidden, table, dtype = _padded(rows.hidden), rows.laid_out.T, rows.hidden.dtype
        width, scratch = hidden.shape[1], [operand((HELD, TILE), dtype)]

        def expected_value(place: Place, out: Ref, probs: Ref) -> None:
            def visit(step: Step, so_far: Array) -> Array:
                less = along_rows(*step.held) if step.held else along_tile(*step.streamed)
                probs[...] = jnp.exp(step.logits - less).astype(dtype)
                plgpu.commit_smem()
                return so_far + product(probs, step.values)

            out[place.part, place.rows] = place.fold(visit, jnp.zeros((HELD, width)))

        (of_rows,) = self._past_rows(
            "hidden_gradient",
            expected_value,
            rows,
            [normaliser],
            outputs=[(self._parts(rows), *hidden.shape)],
            values=table,
            scratch=scratch,
        )
        (of_items,) = stream(
            "table_gradient",
            expected_value,
            Side(table, _closed(rows), len(table)),
            Side(hidden.T, pad_to(rows.bits(), HELD, 1), rows.live, [pad_to(normaliser, HELD)]),
            parts=1,
            outputs=[(1, *table.shape)],
            values=_padded((weight[:, None] * rows.hidden).astype(dtype)),
            scratch=scratch,
            interpret=self.interpret,
        )
        items, used = rows.table.shape
        return weight[:, None] * of_rows.sum(0)[: len(weight), :used], of_items[0, :items, :used]

    def likelier_mass(self, rows: Rows, proposals: Proposals) -> Float[Array, "N P"]:
        count = proposals.bars.shape[1]

        def work(place: Place, mass: Ref) -> None:
            def visit(step: Step, so_far: list[Array]) -> list[Array]:
                probs = jnp.exp(step.logits - along_rows(step.held[0]))
                ids = along_tile(*step.streamed)

                def above(bar: Array, token: Array) -> Array:
                    likelier = (step.logits > along_rows(bar)) & (ids != along_rows(token))
                    return jnp.where(likelier, probs, 0).sum(1)

                bars, tokens = step.held[1 : 1 + count], step.held[1 + count :]
                return [x + above(*own) for x, *own in zip(so_far, bars, tokens, strict=True)]

            for p, found in enumerate(place.fold(visit, [jnp.zeros(HELD) for _ in range(count)])):
                mass[p, place.part, place.rows] = found

        vectors = [proposals.normaliser, *proposals.bars.T, *proposals.tokens.T]
        shape, ids = (count, self._parts(rows), _slots(rows)), jnp.arange(rows.laid_out.shape[1])
        (mass,) = self._past_rows("likelier_mass", work, rows, vectors, ids, outputs=[shape])
        return mass.sum(1).T[: len(rows.hidden)]

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        return gpu_max_sim.max_sim(table, sets, columns, self.interpret)

    def _parts(self, rows: Rows) -> int:
        wanted = ceil_div(self.thread_blocks, _slots(rows) // HELD)
        return min(wanted, ceil_div(len(rows.table), 4 * TILE))

    def _past_rows(
        self, name: str, work: Any, rows: Rows, of_rows: list[Array], *of_items: Array, **rest: Any
    ) -> Any:
        """The table streams past the rows."""
        vectors = [pad_to(x, HELD) for x in of_rows]
        held = Side(_padded(rows.hidden), pad_to(rows.bits(), HELD, 1), rows.live, vectors)
        table = Side(rows.laid_out, _closed(rows), len(rows.table), of_items)
        return stream(
            name, work, held, table, parts=self._parts(rows), interpret=self.interpret, **rest
        )


def _slots(rows: Rows) -> int:
    return ceil_div(len(rows.hidden), HELD) * HELD


def _padded(matrix: Float[Array, "length E"]) -> Float[Array, "longer wider"]:
    return pad_to(pad_to(matrix, HELD), OPERAND_WIDTH, 1)


def _closed(rows: Rows) -> Array:
    return pad_to(rows.closed, HELD, 1, -1)
