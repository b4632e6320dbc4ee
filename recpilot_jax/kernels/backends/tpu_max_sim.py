"""The Max-Sim reward as one Pallas TPU kernel, whose grid runs over the batch's histories."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.interface import ItemSets
from recpilot_jax.kernels.rows import pad_to

Ref = Any
LANES = 128
IN_FLIGHT = 16
"""The number of asynchronous copies of item embeddings that are under way at once."""


def max_sim(
    table: Float[Array, "V E"], sets: ItemSets, columns: int, interpret: Any
) -> Float[Array, "B G"]:
    histories, group, length = sets.generated.shape
    (items, width), whole = table.shape, len(table) // LANES * LANES
    generated = pad_to(
        jnp.where(sets.is_generated, sets.generated, -1).reshape(histories, -1), LANES, 1, -1
    )
    true = pad_to(jnp.where(sets.is_true, sets.true, -1), LANES, 1, -1)
    ids = jnp.concatenate([generated, true], 1)
    weights = sets.weights()[:, None] * jnp.eye(group)[..., None]
    weights = pad_to(weights.reshape(histories, group, group * length), LANES, 2)

    def kernel(
        ids: Ref, lanes: Ref, weights: Ref, body: Ref, tail: Ref, out: Ref, *scratch: Ref
    ) -> None:
        slabs, arrived = scratch

        def copy(slot: Int[Array, ""], act: str) -> None:
            """Starts or awaits a DMA of the 128 embeddings around an item: DMAs move full lanes."""
            item, place = ids[0, slot], lax.rem(slot, IN_FLIGHT)
            start = pl.multiple_of(item - lax.rem(item, LANES), LANES)

            def run(source: Ref) -> None:
                getattr(pltpu.make_async_copy(source, slabs.at[place], arrived.at[place]), act)()

            if whole:
                pl.when((item >= 0) & (item < whole))(lambda: run(body.at[:, pl.ds(start, LANES)]))
            pl.when((item >= whole) & (item < items))(lambda: run(tail))

        def unit_columns(begin: int, count: int) -> Float[Array, "E count"]:
            def take(i: Int[Array, ""], found: Array) -> Array:
                slot, item = begin + i, ids[0, begin + i]
                copy(slot, "wait")

                def with_column() -> Array:
                    slab = slabs[lax.rem(slot, IN_FLIGHT)]
                    wanted = _iota(slab, 1) == lax.rem(item, LANES)
                    column = jnp.where(wanted, slab, 0).sum(1, keepdims=True)
                    return jnp.where(_iota(found, 1) == i, column, found)

                found = lax.cond((item >= 0) & (item < items), with_column, lambda: found)
                pl.when(slot + IN_FLIGHT < ids.shape[1])(lambda: copy(slot + IN_FLIGHT, "start"))
                return found

            found = lax.fori_loop(0, count, take, jnp.zeros((width, count)))
            found = jnp.where(_iota(found, 0) < columns, found, 0)
            return found * lax.rsqrt(jnp.maximum((found * found).sum(0, keepdims=True), 1e-24))

        pl.loop(0, IN_FLIGHT)(lambda slot: copy(slot, "start"))
        split = generated.shape[1]
        ours, theirs = unit_columns(0, split), unit_columns(split, true.shape[1])
        cosines = jnp.matmul(theirs.T, ours, precision=lax.Precision.HIGHEST)
        true_ids = lanes[:, split:].T
        cosines = jnp.where(true_ids == lanes[:, :split], 1, cosines)
        best = jnp.where(true_ids >= 0, cosines, -1).max(0, keepdims=True)
        out[...] = (best * weights[...]).sum(1, keepdims=True)

    def of_history(*shape: int, **where: Any) -> pl.BlockSpec:
        return pl.BlockSpec((None, *shape), lambda history: (history, 0, 0), **where)

    in_memory = pl.BlockSpec(memory_space=pl.ANY)
    tail = jnp.pad(table[whole:], ((0, whole + LANES - items), (0, 0)))
    return pl.pallas_call(
        kernel,
        jax.ShapeDtypeStruct((histories, group, 1), jnp.float32),
        grid=(histories,),
        in_specs=[
            of_history(1, ids.shape[1], memory_space=pltpu.SMEM),
            of_history(1, ids.shape[1]),
            of_history(*weights.shape[1:]),
            in_memory,
            in_memory,
        ],
        out_specs=of_history(group, 1),
        scratch_shapes=[
            pltpu.VMEM((IN_FLIGHT, width, LANES), table.dtype),
            pltpu.SemaphoreType.DMA((IN_FLIGHT,)),
        ],
        compiler_params=pltpu.CompilerParams(dimension_semantics=("parallel",)),
        interpret=interpret,
        name="max_sim",
    )(ids[:, None], ids[:, None], weights, table.T, tail.T)[..., 0]


def _iota(like: Array, axis: int) -> Int[Array, "..."]:
    return lax.broadcasted_iota(jnp.int32, like.shape, axis)
