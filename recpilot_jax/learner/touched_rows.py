"""Sparse updates of the item table: a supervised step updates only the embeddings that it reads.

An embedding's weight decay, and the decay of its mean squared gradient, are applied when it is next
read. So a step's cost does not grow with the catalogue.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from recpilot_jax.kernels.compiling import quick_jit
from recpilot_jax.kernels.rows import search
from recpilot_jax.kernels.shards import ITEMS
from recpilot_jax.learner.mesh import (
    ATTRIBUTES,
    AXES,
    BY_ITEM,
    TABLE,
    WHOLE,
    layout,
    on_each_device,
    summed,
)
from recpilot_jax.learner.optimiser import TrainState
from recpilot_jax.learner.rates import Rates
from recpilot_jax.policy.networks.traits import Traits
from recpilot_jax.policy.spec import Params, PolicySpec


class TouchedRows(NamedTuple):
    """The U tokens whose embeddings a training step reads on any device, sorted, with repeats."""

    tokens: Int[Array, "U"]
    places: Int[Array, "U"]
    """Each token's row in this device's item table shard, or past its end if absent or a repeat."""

    @staticmethod
    def of(
        spec: PolicySpec, params: Params, own: Int[Array, "B L"], shared: Int[Array, "N"]
    ) -> "TouchedRows":
        """Collects the special tokens, each device's batch tokens `own`, and negatives `shared`."""
        table, size = params[TABLE]["embedding"], spec.tokens.size
        every = jnp.arange(spec.tokens.first_item), lax.all_gather(own, AXES).ravel(), shared
        tokens = jnp.concatenate(every)
        tokens = jnp.sort(tokens) if len(tokens) < size else jnp.arange(size)
        places = tokens - spec.shards.first(table)
        is_own = (jnp.diff(tokens, prepend=-1) > 0) & (places >= 0) & (tokens < size)
        return TouchedRows(tokens, jnp.where(is_own, places, len(table)))

    def read(self, by_item: Array) -> Array:
        """Returns the rows for this step's tokens from `by_item`, an array sharded by item."""
        return summed(by_item.at[self.places].get(mode="fill", fill_value=0), (ITEMS,))

    def write(self, by_item: Array, rows: Array) -> Array:
        return by_item.at[self.places].set(rows, mode="drop")

    def row_of(self, tokens: Int[Array, "*shape"]) -> Int[Array, "*shape"]:
        """Returns each token's index among the embeddings that this training step reads."""
        return search(self.tokens, tokens)


class SparseTable(NamedTuple):
    """The item table's sparse optimiser: row-wise RMSProp, with weight decay applied lazily."""

    rates: Rates
    traits: Traits

    def shrunk(self, rows: Float[Array, "U E"], decay: Float[Array, "*U"]) -> Float[Array, "U E"]:
        """Multiplies item embeddings by exp(-decay), except any columns of fixed statistics."""
        return rows * jnp.exp(-decay[..., None] * self._is_trained(rows))

    def current_rows(self, state: TrainState, touched: TouchedRows) -> Float[Array, "U E"]:
        """Returns the embeddings that a step reads, after any weight decay that they missed."""
        assert state.rows is not None
        rows, last = map(
            touched.read, (state.params[TABLE]["embedding"], state.rows[TABLE]["step"])
        )
        return self.shrunk(rows, self._decay(last, state.step))

    def updated(
        self,
        state: TrainState,
        touched: TouchedRows,
        rows: Float[Array, "U E"],
        gradient: Float[Array, "U E"],
    ) -> tuple[Float[Array, "V E"], Params]:
        """Returns the item table and its optimiser state, after updating the embeddings `rows`.

        The update has no momentum, which would go on moving embeddings that a step does not read.
        """
        assert state.rows is not None
        rates, records = self.rates, state.rows[TABLE]
        b2, gradient = rates.adam_b2, gradient * self._is_trained(rows)
        waited = 1 + state.step - touched.read(records["step"])
        square = touched.read(records["square"]) * b2 ** waited.astype(jnp.float32)
        square += (1 - b2) * jnp.square(gradient[:, self.traits.direction]).mean(-1)
        scale = jnp.sqrt(square / (1 - b2 ** (state.step + 1.0))) + rates.table_epsilon
        rate = rates.at(state.step) * rates.table_rate
        decay = self._decay(state.step, state.step + 1)
        moved = self.shrunk(rows, decay) - rate * gradient / scale[:, None]
        # Writing each array from what was read of it lets XLA update it in place.
        latest = {"square": square, "step": waited + touched.read(records["step"])}
        table = touched.write(state.params[TABLE]["embedding"], moved)
        return table, {TABLE: jax.tree.map(touched.write, records, latest)}

    def attribute_rows(
        self, params: Params, bags: Float[Array, "*shape 2K"]
    ) -> Float[Array, "*shape E"]:
        """Sums each item's attribute embeddings. `bags` has their indices, then their weights."""
        numbers, weights = jnp.split(bags, 2, -1)
        table = params[ATTRIBUTES]["embedding"]
        summed_rows = (table[numbers.astype(jnp.int32)] * weights[..., None]).sum(-2)
        return summed_rows * self._is_trained(table)

    def up_to_date(self, state: TrainState, bags: Float[Array, "V 2K"] | None) -> Params:
        """Returns the weights, with lazy decay and attribute embeddings applied to every item."""
        assert state.rows is not None
        params, decay = state.params, self._decay(state.rows[TABLE]["step"], state.step)
        table = self.shrunk(params[TABLE]["embedding"], decay)
        if bags is not None:
            table += lax.map(functools.partial(self.attribute_rows, params), bags, batch_size=4096)
            params = params | {ATTRIBUTES: jax.tree.map(jnp.zeros_like, params[ATTRIBUTES])}
        return params | {TABLE: {"embedding": table}}

    def _decay(self, since: Array, until: Array) -> Array:
        return self.rates.table_decay_so_far(until) - self.rates.table_decay_so_far(since)

    def _is_trained(self, rows: Float[Array, "*shape E"]) -> Float[Array, "E"]:
        return jnp.zeros(rows.shape[-1]).at[self.traits.direction].set(1)


@functools.cache
def make_current_weights(
    traits: Traits, mesh: Mesh
) -> Callable[[Rates, TrainState, Float[Array, "V 2K"] | None], Params]:
    """Jits a function that applies the item table's lazy updates, to validate or keep weights."""

    def up_to_date(rates: Rates, *inputs: Any) -> Params:
        return SparseTable(rates, traits).up_to_date(*inputs)

    def mapped(rates: Rates, state: TrainState, bags: Float[Array, "V 2K"] | None) -> Params:
        inputs = WHOLE, layout(state), BY_ITEM
        return on_each_device(up_to_date, mesh, inputs, layout(state.params))(rates, state, bags)

    return quick_jit(mapped, is_brief=True)
