"""The interface of a kernel back end: passes over the item table, which skip masked items."""

import abc
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.rows import QueryRows
from recpilot_jax.kernels.shards import Shards

KERNELS = ("log_probs", "draw", "max_sim")


class Totals(NamedTuple):
    """Softmax statistics for each of N queries, over each of S consecutive spans of the items."""

    log_mass: Float[Array, "N S"]
    """The log-sum-exp of the logits of each span of items, or about MASKED if all are masked."""
    mean_logit: Float[Array, "N S"]
    """The mean logit of each span of items, weighted by probability within the span."""


class TopLogits(NamedTuple):
    """Each query's K highest item logits, in no order, and its log-sum-exp over all items."""

    log_mass: Float[Array, "N"]
    logits: Float[Array, "N K"]
    """Each query's K highest logits. If fewer items are unmasked, the rest are MASKED or so."""
    items: Int[Array, "N K"]


class Proposals(NamedTuple):
    """P candidate tokens for each query, in top-p sampling by rejection.

    The first is accepted for which the likelier items hold less probability than `mass_limit`.
    """

    tokens: Int[Array, "N P"]
    thresholds: Float[Array, "N P"]
    """The logit above which an item counts as likelier than the proposed token."""
    mass_limit: Float[Array, "N P"]
    normaliser: Float[Array, "N"]
    table_share: Float[Array, "N"]
    """The total probability of the items scored from the item table, and not `Head.extra_ids`."""


class ItemSets(NamedTuple):
    """The Max-Sim reward's input: G generated item lists and one true list for each history."""

    generated: Int[Array, "B G T"]
    is_generated: Bool[Array, "B G T"]
    true: Int[Array, "B S"]
    is_true: Bool[Array, "B S"]

    def weights(self) -> Float[Array, "B G T"]:
        """Returns each generated item's weight in its list's Max-Sim reward, which is a mean."""
        counted = self.is_generated & self.is_true.any(-1)[:, None, None]
        return counted / jnp.maximum(counted.sum(-1, keepdims=True), 1)

    def max_sim(
        self, table: Float[Array, "V E"], columns: int, shards: Shards
    ) -> Float[Array, "B G"]:
        """Computes the Max-Sim reward in plain XLA, which alone can read a sharded item table."""

        def unit_rows(ids: Int[Array, "*shape"]) -> Float[Array, "*shape columns"]:
            rows = shards.take(table, ids, table.dtype)[..., :columns]
            return rows / jnp.sqrt(jnp.maximum((rows * rows).sum(-1, keepdims=True), 1e-24))

        cosines = jnp.einsum("bgte,bse->bgts", unit_rows(self.generated), unit_rows(self.true))
        cosines = jnp.where(self.generated[..., None] == self.true[:, None, None], 1, cosines)
        best = jnp.where(self.is_true[:, None, None], cosines, -1).max(-1)
        return (best * self.weights()).sum(-1)


class Backend(abc.ABC):
    """The passes over the item table from which the kernels are built, for one kind of device."""

    name: ClassVar[str]
    kernels: ClassVar[tuple[str, ...]] = KERNELS

    def require_usable(self, dtype: jnp.dtype) -> None:  # noqa: B027
        """Raises a `RecPilotError` that says why, if this back end cannot run here in `dtype`."""

    def fingerprint(self) -> str:
        """Returns text that changes if this back end's checks could give another result."""
        return repr(self)

    def product_dtype(self, items: int, dtype: jnp.dtype) -> jnp.dtype:
        """Returns the fastest dtype for products with a table of `items`, for a `dtype` network."""
        return dtype

    def lay_out(self, table: Float[Array, "V E"], dtype: jnp.dtype) -> Float[Array, "..."]:
        """Lays the item table out as this back end reads it. Sampling reuses that at each token."""
        return table

    def segment(self, items: int) -> int:
        """Returns the length of the segments into which sampling cuts a table of `items` items.

        A draw reads every segment's total probability and then one segment's logits, so a small
        table gets short segments. The length must not depend on the batch, or samples would depend
        on the mesh.
        """
        return min(128, max(16, 2 ** (items.bit_length() // 2 - 1)))

    @abc.abstractmethod
    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        """Returns each query's log-sum-exp and mean logit over consecutive spans of the items.

        With `by_segment` a span has the length `segment`, and otherwise the back end chooses a few
        long ones. Without `with_mean`, the mean logit may be 0.
        """

    @abc.abstractmethod
    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        """Returns the softmax's gradients for the query vectors `rows` and for the item table.

        The gradient of the logits is `weight * exp(logits - normaliser)`.
        """

    @abc.abstractmethod
    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        """Returns the total probability of the items likelier than each token proposed for top-p.

        A back end may stop early on a query whose first proposal is sure to be accepted.
        """

    def segment_logits(
        self, rows: QueryRows, first: Int[Array, "N P"]
    ) -> Float[Array, "N P segment"]:
        """Returns each query's logits for the segments of items that start at `first`.

        No mask is applied. Results past the last item, or for a negative `first`, are never read.
        """
        ids = first[..., None] + jnp.arange(self.segment(rows.whole_size))
        weights = rows.table.at[ids].get(mode="clip").astype(rows.hidden.dtype)
        return jnp.einsum("npse,ne->nps", weights, rows.hidden, preferred_element_type=jnp.float32)

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        """Computes the Max-Sim reward, as `kernels/max_sim.py` defines it."""
        return sets.max_sim(table, columns, Shards())
