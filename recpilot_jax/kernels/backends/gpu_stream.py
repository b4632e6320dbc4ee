"""The pipelined loop that all the GPU's passes over the item table share, in Mosaic GPU.

A thread block keeps HELD vectors of one input in shared memory, and streams the other input past
them, TILE vectors at a time. One input is the queries and the other the items, either way round. No
operand is transposed, since the interpreter of the oldest supported JAX cannot do that.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

Ref = Any
HELD, TILE = 128, 64
STAGES = 2
"""The pipeline's tiles in flight. With 3, an SM would fit one thread block at the default width."""
MASKED_LOGIT = -(2.0**100)
"""A masked token's logit. As a power of two, it leaves no rounding error in `TileStep.exp_of`."""
LOG2_E = math.log2(math.e)
_WORD_BITS = 16


class StreamInput(NamedTuple):
    """An operand of the streamed matmul: query vectors or item embeddings, padded to HELD rows."""

    matrix: Float[Array, "length E"] | Float[Array, "E length"]
    """The vectors: [length, E] if they stay in shared memory, and [E, length] if streamed."""
    bits: Int[Array, "words length"]
    """Mask words. A query's logit for an item is masked if their words share a set bit."""
    active: Int[Array, ""] | int
    vectors: Sequence[Array] = ()
    """Further inputs of the kernel, each with one number for each query vector or item."""


class TileStep(NamedTuple):
    """One step of the GPU loop: the logits of the vectors in shared memory against one tile."""

    tile: Int[Array, ""]
    logits: Float[Array, "HELD tile"]
    held: list[Float[Array, "HELD"]]
    streamed: list[Float[Array, "tile"]]
    values: Ref

    def along_rows(self, vector: Float[Array, "HELD"]) -> Float[Array, "HELD tile"]:
        return lax.broadcast_in_dim(vector, self.logits.shape, [0])

    def along_tile(self, vector: Float[Array, "tile"]) -> Float[Array, "HELD tile"]:
        return lax.broadcast_in_dim(vector, self.logits.shape, [1])

    def exp_of(self, shift_log2: Float[Array, "HELD tile"]) -> Float[Array, "HELD tile"]:
        """Returns `exp(logits - shift)` given `shift * LOG2_E`, in two instructions, not three."""
        return jnp.exp2(self.logits * LOG2_E - shift_log2)


class ThreadBlock(NamedTuple):
    """A thread block's work: the vectors it holds, its part of the streamed ones, and its loop."""

    rows: pl.Slice | slice
    part: Int[Array, ""]
    fold: Callable[[Callable[[TileStep, Any], Any], Any], Any]


def stream(
    name: str,
    work: Callable[..., None],
    held: StreamInput,
    streamed: StreamInput,
    interpret: Any,
    *,
    parts: int,
    outputs: Sequence[tuple[int, ...]],
    values: Float[Array, "length E"] | None = None,
    scratch: Sequence[Any] = (),
) -> Sequence[Array]:
    """Launches a kernel that calls `work(thread_block, *outputs, *scratch)` in each thread block.

    Each thread block keeps HELD vectors of `held` in shared memory, and multiplies them by one of
    the `parts` parts of `streamed`, a tile at a time.
    """
    (length, width), dtype = held.matrix.shape, held.matrix.dtype
    kept, flowing = ([source.matrix, source.bits, *source.vectors] for source in (held, streamed))
    flowing += [] if values is None else [values]

    def kernel(*refs: Ref, kept_smem: Ref, staged: Ref, barriers: Ref, own: Ref) -> None:
        active, words, *rest = refs
        kept_refs, rest = rest[: len(kept)], rest[len(kept) :]
        flowing_refs, output_refs = rest[: len(flowing)], rest[len(flowing) :]
        (left, held_bits, *held_vectors), (right, tile_bits, *others) = kept_smem, staged
        (loaded, arrived), block, part = barriers, lax.axis_index("block"), lax.axis_index("part")
        rows, tiles = pl.ds(block * HELD, HELD), lax.div(active[1] + (TILE - 1), TILE)
        begin, end = lax.div(part * tiles, parts), lax.div((part + 1) * tiles, parts)

        def fetch(number: Int[Array, ""], stage: Int[Array, ""] | int) -> None:
            span = pl.ds(number * TILE, TILE)
            sources = [ref.at[:, span] for ref in flowing_refs[:2]]
            sources += [ref.at[span] for ref in flowing_refs[2:]]
            for source, target in zip(sources, staged, strict=True):
                plgpu.copy_gmem_to_smem(source, target.at[stage], arrived.at[stage])

        def masked(stage: Int[Array, ""], word: Int[Array, ""], logits: Array) -> Array:
            of_held = lax.broadcast_in_dim(held_bits[word], logits.shape, [0])
            of_tile = lax.broadcast_in_dim(tile_bits[stage, word], logits.shape, [1])
            return jnp.where(of_held & of_tile != 0, MASKED_LOGIT, logits)

        def fold(visit: Callable[[TileStep, Any], Any], carry: Any) -> Any:
            for source, target in zip(kept_refs, kept_smem, strict=True):
                own_part = source.at[:, rows] if target is held_bits else source.at[rows]
                plgpu.copy_gmem_to_smem(own_part, target, loaded)
            for ahead in range(STAGES):
                pl.when(begin + ahead < end)(functools.partial(fetch, begin + ahead, ahead))
            plgpu.barrier_wait(loaded)
            of_held = [ref[...] for ref in held_vectors]

            def step(number: Int[Array, ""], carry: Any) -> Any:
                stage, word_range = lax.rem(number - begin, STAGES), words[block, number]
                plgpu.barrier_wait(arrived.at[stage])
                logits = lax.fori_loop(
                    word_range >> _WORD_BITS,
                    word_range & (2**_WORD_BITS - 1),
                    functools.partial(masked, stage),
                    product(left, right.at[stage]),
                )
                of_tile = [ref[stage] for ref in others[: len(streamed.vectors)]]
                own_values = None if values is None else others[-1].at[stage]
                carry = visit(TileStep(number, logits, of_held, of_tile, own_values), carry)
                plgpu.commit_smem()  # The stage's reads come before the copy that overwrites it.
                pl.when(number + STAGES < end)(lambda: fetch(number + STAGES, stage))
                return carry

            return lax.fori_loop(begin, end, step, carry)

        @pl.when(block * HELD < active[0])
        def _() -> None:
            work(ThreadBlock(rows, part, fold), *output_refs, *own)

    def small(shape: tuple[int, ...], source: StreamInput) -> list[Any]:
        bits = plgpu.SMEM((*shape[:-1], len(source.bits), shape[-1]), jnp.int32)
        return [bits, *(plgpu.SMEM(shape, x.dtype) for x in source.vectors)]

    active, words = jnp.array([held.active, streamed.active]), _mask_word_ranges(held, streamed)
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in outputs],
        scratch_types={
            "kept_smem": [operand((HELD, width), dtype), *small((HELD,), held)],
            "staged": [operand((STAGES, width, TILE), dtype), *small((STAGES, TILE), streamed)]
            + [operand((STAGES, TILE, width), dtype)] * (values is not None),
            "barriers": (
                plgpu.Barrier(num_arrivals=len(kept)),
                plgpu.Barrier(num_arrivals=len(flowing), num_barriers=STAGES),
            ),
            "own": list(scratch),
        },
        grid=(parts, length // HELD),
        grid_names=("part", "block"),
        **launch_options(name, interpret),
    )(active, words, *kept, *flowing)


def _mask_word_ranges(held: StreamInput, streamed: StreamInput) -> Int[Array, "blocks tiles"]:
    """Returns which mask words each thread block needs for each tile, as a range in one integer.

    In a large item table the range is nearly always empty, and then masking costs nothing.
    """
    count = len(held.bits)
    of_blocks = jnp.bitwise_or.reduce(held.bits.reshape(count, -1, 1, HELD), axis=-1)
    of_tiles = jnp.bitwise_or.reduce(streamed.bits.reshape(count, 1, -1, TILE), axis=-1)
    shared, word = of_blocks & of_tiles != 0, jnp.arange(count)[:, None, None]
    first, stop = jnp.where(shared, word, count).min(0), jnp.where(shared, word + 1, 0).max(0)
    return first << _WORD_BITS | stop


def launch_options(name: str, interpret: Any) -> dict[str, Any]:
    """Returns Mosaic GPU launch options: one warpgroup per block, and inferred register layouts."""
    semantics = plgpu.LoweringSemantics.Warpgroup
    return {
        "num_threads": 1,
        "thread_name": "warpgroup",
        "kernel_name": name,
        "compiler_params": plgpu.CompilerParams(approx_math=True, lowering_semantics=semantics),
        "interpret": interpret,
    }


def operand(shape: tuple[int, ...], dtype: jnp.dtype) -> Any:
    """Declares shared memory in the layout that the tensor cores read."""
    tiling = plgpu.TilingTransform((8, 128 // jnp.dtype(dtype).itemsize))
    return plgpu.SMEM(shape, dtype, transforms=(tiling, plgpu.SwizzleTransform(128)))


def product(left: Ref, right: Ref) -> Float[Array, "HELD columns"]:
    def multiply(sums: Ref) -> Array:
        plgpu.wgmma(sums, left, right)
        return sums[...]

    return pl.run_scoped(multiply, plgpu.ACC((HELD, right.shape[1]), jnp.float32))
