"""The loop that the GPU's passes share, in Mosaic GPU for Hopper.

A thread block keeps one block of the held input, and tiles of the streamed input flow past it
through shared memory. Either input may be the rows or the items. No operand is transposed, since
the interpreter of the oldest supported JAX cannot do that.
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
HELD = 128
CLOSED = -(2.0**100)
"""The logit of a masked item, close to MASKED. As a power of two, it leaves no rounding error in
`exp_of`'s fused product.
"""
LOG2_E = math.log2(math.e)
_WORD_BITS = 16


class StreamInput(NamedTuple):
    """One of the two inputs of `stream`: the rows or the items, padded to a multiple of HELD."""

    matrix: Float[Array, "length E"] | Float[Array, "E length"]
    """The vectors as [length, E] for the held input, and as [E, length] for the streamed one."""
    bits: Int[Array, "words length"]
    """A logit is masked where the two inputs share a bit."""
    live: Int[Array, ""] | int
    vectors: Sequence[Array] = ()
    """Further arrays that the pass needs, each with one number for each row or item."""


class TileStep(NamedTuple):
    """What a pass sees in one step of the loop: the held block against one streamed tile."""

    tile: Int[Array, ""]
    logits: Float[Array, "HELD tile"]
    held: list[Float[Array, "HELD"]]
    streamed: list[Float[Array, "tile"]]
    values: Ref

    def along_rows(self, vector: Float[Array, "HELD"]) -> Float[Array, "HELD tile"]:
        return lax.broadcast_in_dim(vector, self.logits.shape, [0])

    def along_tile(self, vector: Float[Array, "tile"]) -> Float[Array, "HELD tile"]:
        return lax.broadcast_in_dim(vector, self.logits.shape, [1])

    def exp_of(self, less_in_bits: Float[Array, "HELD tile"]) -> Float[Array, "HELD tile"]:
        """Returns `exp(logits - less)` given `less * LOG2_E`, in two instructions and not three."""
        return jnp.exp2(self.logits * LOG2_E - less_in_bits)


class Place(NamedTuple):
    """A thread block's share of the work."""

    rows: pl.Slice | slice
    part: Int[Array, ""]
    fold: Callable[[Callable[[TileStep, Any], Any], Any], Any]


def stream(
    name: str,
    work: Callable[..., None],
    held: StreamInput,
    streamed: StreamInput,
    *,
    tile: int,
    stages: int,
    parts: int,
    outputs: Sequence[tuple[int, ...]],
    values: Float[Array, "length E"] | None = None,
    scratch: Sequence[Any] = (),
    interpret: Any = None,
) -> Sequence[Array]:
    """Runs `work(place, *outputs, *scratch)` for each live held block and part of the stream.

    `stages` tiles are on their way at a time.
    """
    (length, width), dtype = held.matrix.shape, held.matrix.dtype
    kept, flowing = ([source.matrix, source.bits, *source.vectors] for source in (held, streamed))
    flowing += [] if values is None else [values]

    def kernel(*refs: Ref, kept_smem: Ref, staged: Ref, barriers: Ref, own: Ref) -> None:
        live, words, *rest = refs
        kept_refs, rest = rest[: len(kept)], rest[len(kept) :]
        flowing_refs, output_refs = rest[: len(flowing)], rest[len(flowing) :]
        (left, held_bits, *held_vectors), (right, tile_bits, *others) = kept_smem, staged
        (loaded, arrived), block, part = barriers, lax.axis_index("block"), lax.axis_index("part")
        rows, tiles = pl.ds(block * HELD, HELD), lax.div(live[1] + (tile - 1), tile)
        begin, end = lax.div(part * tiles, parts), lax.div((part + 1) * tiles, parts)

        def fetch(number: Int[Array, ""], stage: Int[Array, ""] | int) -> None:
            span = pl.ds(number * tile, tile)
            sources = [ref.at[:, span] for ref in flowing_refs[:2]]
            sources += [ref.at[span] for ref in flowing_refs[2:]]
            for source, target in zip(sources, staged, strict=True):
                plgpu.copy_gmem_to_smem(source, target.at[stage], arrived.at[stage])

        def masked(stage: Int[Array, ""], word: Int[Array, ""], logits: Array) -> Array:
            of_held = lax.broadcast_in_dim(held_bits[word], logits.shape, [0])
            of_tile = lax.broadcast_in_dim(tile_bits[stage, word], logits.shape, [1])
            return jnp.where(of_held & of_tile != 0, CLOSED, logits)

        def fold(visit: Callable[[TileStep, Any], Any], carry: Any) -> Any:
            for source, target in zip(kept_refs, kept_smem, strict=True):
                own_part = source.at[:, rows] if target is held_bits else source.at[rows]
                plgpu.copy_gmem_to_smem(own_part, target, loaded)
            for ahead in range(stages):
                pl.when(begin + ahead < end)(functools.partial(fetch, begin + ahead, ahead))
            plgpu.barrier_wait(loaded)
            of_held = [ref[...] for ref in held_vectors]

            def step(number: Int[Array, ""], carry: Any) -> Any:
                stage, in_play = lax.rem(number - begin, stages), words[block, number]
                plgpu.barrier_wait(arrived.at[stage])
                logits = lax.fori_loop(
                    in_play >> _WORD_BITS,
                    in_play & (2**_WORD_BITS - 1),
                    functools.partial(masked, stage),
                    product(left, right.at[stage]),
                )
                of_tile = [ref[stage] for ref in others[: len(streamed.vectors)]]
                own_values = None if values is None else others[-1].at[stage]
                carry = visit(TileStep(number, logits, of_held, of_tile, own_values), carry)
                plgpu.commit_smem()  # The stage's reads come before the copy that overwrites it.
                pl.when(number + stages < end)(lambda: fetch(number + stages, stage))
                return carry

            return lax.fori_loop(begin, end, step, carry)

        @pl.when(block * HELD < live[0])
        def _() -> None:
            work(Place(rows, part, fold), *output_refs, *own)

    def small(shape: tuple[int, ...], source: StreamInput) -> list[Any]:
        bits = plgpu.SMEM((*shape[:-1], len(source.bits), shape[-1]), jnp.int32)
        return [bits, *(plgpu.SMEM(shape, x.dtype) for x in source.vectors)]

    live, words = jnp.array([held.live, streamed.live]), _words_in_play(held, streamed, tile)
    return plgpu.kernel(
        kernel,
        out_type=[jax.ShapeDtypeStruct(shape, jnp.float32) for shape in outputs],
        scratch_types={
            "kept_smem": [operand((HELD, width), dtype), *small((HELD,), held)],
            "staged": [operand((stages, width, tile), dtype), *small((stages, tile), streamed)]
            + [operand((stages, tile, width), dtype)] * (values is not None),
            "barriers": (
                plgpu.Barrier(num_arrivals=len(kept)),
                plgpu.Barrier(num_arrivals=len(flowing), num_barriers=stages),
            ),
            "own": list(scratch),
        },
        grid=(parts, length // HELD),
        grid_names=("part", "block"),
        **launch_options(name, interpret),
    )(live, words, *kept, *flowing)


def _words_in_play(
    held: StreamInput, streamed: StreamInput, tile: int
) -> Int[Array, "blocks tiles"]:
    """Returns the range of mask words in which a block and a tile share a bit, in one integer.

    In a large table it is nearly always empty, and then the masks cost nothing.
    """
    count = len(held.bits)
    of_blocks = jnp.bitwise_or.reduce(held.bits.reshape(count, -1, 1, HELD), axis=-1)
    of_tiles = jnp.bitwise_or.reduce(streamed.bits.reshape(count, 1, -1, tile), axis=-1)
    shared, word = of_blocks & of_tiles != 0, jnp.arange(count)[:, None, None]
    first, stop = jnp.where(shared, word, count).min(0), jnp.where(shared, word + 1, 0).max(0)
    return first << _WORD_BITS | stop


def launch_options(name: str, interpret: Any) -> dict[str, Any]:
    """Returns the options for one warpgroup per thread block, with register layouts inferred."""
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
