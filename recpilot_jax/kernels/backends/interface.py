"""The interface of a kernel back end. Each pass skips the items set in `QueryRows.mask_bits`."""

import abc
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.rows import QueryRows
from recpilot_jax.kernels.shards import Shards

KERNELS = ("log_probs", "draw", "max_sim")


class Totals(NamedTuple):
    """Softmax statistics of each of N query rows, over each of S consecutive spans of the table."""

    log_mass: Float[Array, "N S"]
    """The log-sum-exp of a span's logits. It is about MASKED if all its items are masked."""
    mean_logit: Float[Array, "N S"]
    """The mean of the logits, weighted by probability within the span."""


class TopLogits(NamedTuple):
    """Each query row's K highest logits, in no order, and its log-sum-exp over the whole table."""

    log_mass: Float[Array, "N"]
    logits: Float[Array, "N K"]
    """If fewer than K items are unmasked, the remaining logits are about MASKED or less."""
    items: Int[Array, "N K"]


class Proposals(NamedTuple):
    """P candidate tokens for each query row, in top-p sampling by rejection.

    The first one whose likelier table items hold less probability than its `mass_limit` is
    accepted.
    """

    tokens: Int[Array, "N P"]
    thresholds: Float[Array, "N P"]
    """The logit above which an item counts as likelier than the proposed token."""
    mass_limit: Float[Array, "N P"]
    normaliser: Float[Array, "N"]
    table_share: Float[Array, "N"]
    """The total probability of the table's unmasked items, which leaves out the extra tokens."""


class ItemSets(NamedTuple):
    """The Max-Sim reward's input: G generated item lists and one true list for each history."""

    generated: Int[Array, "B G T"]
    is_generated: Bool[Array, "B G T"]
    true: Int[Array, "B S"]
    is_true: Bool[Array, "B S"]

    def weights(self) -> Float[Array, "B G T"]:
        """Returns each generated item's weight in its list's mean."""
        counted = self.is_generated & self.is_true.any(-1)[:, None, None]
        return counted / jnp.maximum(counted.sum(-1, keepdims=True), 1)

    def max_sim(
        self, table: Float[Array, "V E"], columns: int, shards: Shards
    ) -> Float[Array, "B G"]:
        """Computes Max-Sim in plain XLA, the only version that can fetch rows from other shards."""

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

    def lay_out(self, table: Float[Array, "V E"], dtype: jnp.dtype) -> Float[Array, "..."]:
        """Returns the table in the layout that the passes read. Sampling reuses it at each step."""
        return table

    def segment(self, items: int) -> int:
        """Returns the length of the segments into which sampling cuts a table of `items` rows.

        A draw reads every segment's total and then one segment's logits, so a small table gets
        short segments. The length must not depend on the batch, or samples would depend on the
        mesh.
        """
        return min(128, max(16, 2 ** (items.bit_length() // 2 - 1)))

    @abc.abstractmethod
    def totals(self, rows: QueryRows, *, by_segment: bool, with_mean: bool) -> Totals:
        """Returns softmax statistics for each segment, or else for a few spans of any length.

        Without `with_mean`, the mean logit may be 0.
        """

    @abc.abstractmethod
    def gradients(
        self, rows: QueryRows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        """Returns the gradients of `hidden` and of the table.

        The gradient of the logits is `weight * exp(logits - normaliser)`.
        """

    @abc.abstractmethod
    def likelier_mass(self, rows: QueryRows, proposals: Proposals) -> Float[Array, "N P"]:
        """Returns the total probability of the other items above each proposal's threshold.

        A back end may stop early on a row whose first proposal is sure to be accepted.
        """

    def segment_logits(
        self, rows: QueryRows, first: Int[Array, "N P"]
    ) -> Float[Array, "N P segment"]:
        """Returns the logits of the segments that start at the items `first`, with no mask applied.

        Results past the table's end, or where `first` is negative, are never read.
        """
        ids = first[..., None] + jnp.arange(self.segment(rows.whole_size))
        weights = rows.table.at[ids].get(mode="clip").astype(rows.hidden.dtype)
        return jnp.einsum("npse,ne->nps", weights, rows.hidden, preferred_element_type=jnp.float32)

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        """Computes the Max-Sim reward, as `kernels/max_sim.py` defines it."""
        return sets.max_sim(table, columns, Shards())
