"""The Max-Sim reward as one Mosaic GPU kernel, with a thread block for each generated list."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.backends.gpu_stream import Ref, launch_options
from recpilot_jax.kernels.backends.interface import ItemSets
from recpilot_jax.kernels.rows import ceil_div, pad_to

THREADS = 128
"""The number of threads in a warpgroup. An item's embedding is spread over all of them."""


def max_sim(
    table: Float[Array, "V E"], sets: ItemSets, columns: int, interpret: Any
) -> Float[Array, "B G"]:
    histories, group, length = sets.generated.shape
    table = pad_to(table, 4, 1)  # A copy moves whole multiples of 16 bytes.
    (items, width), max_true = table.shape, sets.true.shape[1]
    lanes = ceil_div(width, THREADS) * THREADS
    # The loops stop after the last item that counts.
    true = jnp.sort(jnp.where(sets.is_true, sets.true, -1), descending=True)

    def kernel(*refs: Ref, rows: Ref, arrived: Ref) -> None:
        table, counted, generated, weights, true, true_counts, out = refs
        history, sample = lax.axis_index("history"), lax.axis_index("sample")
        count, is_counted = true_counts[history], counted[...] != 0

        def gather(slot: Int[Array, ""], item: Int[Array, ""]) -> None:
            source = table.at[jnp.clip(item, 0, items - 1)]
            plgpu.copy_gmem_to_smem(source, rows.at[slot, pl.ds(0, width)], arrived)

        pl.loop(0, length)(lambda t: gather(t, generated[history, sample, t]))
        pl.loop(0, max_true)(lambda s: gather(length + s, true[history, s]))
        plgpu.barrier_wait(arrived)

        def unit(slot: Int[Array, ""], item: Int[Array, ""]) -> Float[Array, "lanes"]:
            row = jnp.where(is_counted, rows[slot], 0)
            scale = lax.rsqrt(jnp.maximum((row * row).sum(), 1e-24))
            return row * jnp.where(item < items, scale, 0)

        @pl.loop(0, count)
        def _(s: Int[Array, ""]) -> None:
            rows[length + s] = unit(length + s, true[history, s])

        def add_best(t: Int[Array, ""], mean: Float[Array, ""]) -> Float[Array, ""]:
            item, weight = generated[history, sample, t], weights[history, sample, t]
            own = unit(t, item)

            def compare(s: Int[Array, ""], best: Float[Array, ""]) -> Float[Array, ""]:
                cosine = (own * rows[length + s]).sum()
                return jnp.maximum(best, jnp.where(item == true[history, s], 1, cosine))

            compared = jnp.where(weight > 0, count, 0)
            return mean + weight * lax.fori_loop(0, compared, compare, jnp.float32(-1))

        out[history, sample] = lax.fori_loop(0, length, add_best, jnp.float32(0))

    counted = (jnp.arange(lanes) < columns).astype(jnp.int32)
    return plgpu.kernel(
        kernel,
        out_type=jax.ShapeDtypeStruct((histories, group), jnp.float32),
        scratch_types={
            "rows": plgpu.SMEM((length + max_true, lanes), table.dtype),
            "arrived": plgpu.Barrier(num_arrivals=length + max_true),
        },
        grid=(histories, group),
        grid_names=("history", "sample"),
        **launch_options("max_sim", interpret),
    )(table, counted, sets.generated, sets.weights(), true, sets.is_true.sum(-1))
