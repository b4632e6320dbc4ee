"""The loop that the GPU's passes share, in Mosaic GPU for Hopper.

A thread block keeps one block of the held side, and tiles of the streamed side flow past it
through shared memory. Either side may be the rows or the items. It uses only what the interpreter
of the oldest supported JAX can run: no transposed operand, and none in registers.
"""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.head import MASKED

Ref = Any
HELD, TILE = 128, 64
STAGES = 3
"""Tiles on their way."""


class Side(NamedTuple):
    """Its length is a multiple of HELD."""

    matrix: Float[Array, "length E"] | Float[Array, "E length"]
    """The held side's is upright, and the streamed side's transposed."""
    bits: Int[Array, "words length"]
    """A logit is masked where the two sides share a bit."""
    live: Int[Array, ""] | int
    vectors: Sequence[Array] = ()
    """Each has one number for each place."""


class Step(NamedTuple):
    tile: Int[Array, ""]
    logits: Float[Array, "HELD TILE"]
    held: list[Float[Array, "HELD"]]
    streamed: list[Float[Array, "TILE"]]
    values: Ref


class Place(NamedTuple):
    """A thread block's share of the work."""

    rows: pl.Slice | slice
    part: Int[Array, ""]
    fold: Callable[[Callable[[Step, Any], Any], Any], Any]


def stream(
    name: str,
    work: Callable[..., None],
    held: Side,
    streamed: Side,
    *,
    parts: int,
    outputs: Sequence[tuple[int, ...]],
    values: Float[Array, "length E"] | None = None,
    scratch: Sequence[Any] = (),
    interpret: Any = None,
) -> Sequence[Array]:
    """Runs `work(place, *outputs, *scratch)` for each live held block and part of the stream."""
    words, dtype = len(held.bits), held.matrix.dtype
    length, width = held.matrix.shape
    kept, flowing = [*held.bits, *held.vectors], [*streamed.bits, *streamed.vectors]
    extra = [] if values is None else [values]

    def kernel(*refs: Ref, left: Ref, right: Ref, small: Ref, barriers: Ref, own: Ref) -> None:
        live, held_matrix, streamed_matrix, *rest = refs
        kept_refs, rest = rest[: len(kept)], rest[len(kept) :]
        flowing_refs, rest = rest[: len(flowing)], rest[len(flowing) :]
        value_refs, output_refs = rest[: len(extra)], rest[len(extra) :]
        (right, *value_stages), (kept_smem, flowing_stages) = right, small
        loaded, arrived = barriers
        start, part = lax.axis_index("block") * HELD, lax.axis_index("part")
        tiles = lax.div(live[1] + (TILE - 1), TILE)
        share = lax.div(tiles + (parts - 1), parts)
        begin, end = part * share, jnp.minimum((part + 1) * share, tiles)

        def fetch(tile: Int[Array, ""]) -> None:
            stage, span = lax.rem(tile - begin, STAGES), pl.ds(tile * TILE, TILE)
            barrier = arrived.at[stage]
            plgpu.copy_gmem_to_smem(streamed_matrix.at[:, span], right.at[stage], barrier)
            pairs = zip([*flowing_refs, *value_refs], [*flowing_stages, *value_stages], strict=True)
            for source, stages in pairs:
                plgpu.copy_gmem_to_smem(source.at[span], stages.at[stage], barrier)

        def fold(visit: Callable[[Step, Any], Any], carry: Any) -> Any:
            pairs = zip([held_matrix, *kept_refs], [left, *kept_smem], strict=True)
            for source, target in pairs:
                plgpu.copy_gmem_to_smem(source.at[pl.ds(start, HELD)], target, loaded)
            for ahead in range(STAGES):
                pl.when(begin + ahead < end)(functools.partial(fetch, begin + ahead))
            plgpu.barrier_wait(loaded)
            of_held = [ref[...] for ref in kept_smem]

            def step(tile: Int[Array, ""], carry: Any) -> Any:
                stage = lax.rem(tile - begin, STAGES)
                plgpu.barrier_wait(arrived.at[stage])
                logits = product(left, right.at[stage])
                of_tile = [ref[stage] for ref in flowing_stages]
                shared = [along_rows(of_held[i]) & along_tile(of_tile[i]) for i in range(words)]
                logits = jnp.where(functools.reduce(operator.or_, shared) != 0, MASKED, logits)
                values = value_stages[0].at[stage] if extra else None
                carry = visit(Step(tile, logits, of_held[words:], of_tile[words:], values), carry)
                plgpu.commit_smem()  # The stage's reads come before the copy that overwrites it.
                pl.when(tile + STAGES < end)(lambda: fetch(tile + STAGES))
                return carry

            return lax.fori_loop(begin, end, step, carry)

        @pl.when(start < live[0])
        def _() -> None:
            work(Place(pl.ds(start, HELD), part, fold), *output_refs, *own)

    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in outputs],
        scratch_types={
            "left": operand((HELD, width), dtype),
            "right": [operand((STAGES, width, TILE), dtype)]
            + [operand((STAGES, TILE, width), dtype) for _ in extra],
            "small": (
                [plgpu.SMEM((HELD,), x.dtype) for x in kept],
                [plgpu.SMEM((STAGES, TILE), x.dtype) for x in flowing],
            ),
            "barriers": (
                plgpu.Barrier(num_arrivals=1 + len(kept)),
                plgpu.Barrier(num_arrivals=1 + len(flowing) + len(extra), num_barriers=STAGES),
            ),
            "own": list(scratch),
        },
        grid=(parts, length // HELD),
        grid_names=("part", "block"),
        **launch_options(name, interpret),
    )(jnp.array([held.live, streamed.live]), held.matrix, streamed.matrix, *kept, *flowing, *extra)


def launch_options(name: str, interpret: Any) -> dict[str, Any]:
    """One warpgroup for each thread block, with register layouts left to inference."""
    semantics = plgpu.LoweringSemantics.Warpgroup
    return {
        "num_threads": 1,
        "thread_name": "warpgroup",
        "kernel_name": name,
        "compiler_params": plgpu.CompilerParams(approx_math=True, lowering_semantics=semantics),
        "interpret": interpret,
    }


def operand(shape: tuple[int, ...], dtype: jnp.dtype) -> Any:
    """Shared memory in the layout that the tensor cores read."""
    tiling = plgpu.TilingTransform((8, 128 // jnp.dtype(dtype).itemsize))
    return plgpu.SMEM(shape, dtype, transforms=(tiling, plgpu.SwizzleTransform(128)))


def product(left: Ref, right: Ref) -> Float[Array, "HELD columns"]:
    def multiply(sums: Ref) -> Array:
        plgpu.wgmma(sums, left, right)
        return sums[...]

    return pl.run_scoped(multiply, plgpu.ACC((HELD, right.shape[1]), jnp.float32))


def along_rows(vector: Array) -> Array:
    return lax.broadcast_in_dim(vector, (HELD, TILE), [0])


def along_tile(vector: Array) -> Array:
    return lax.broadcast_in_dim(vector, (HELD, TILE), [1])
