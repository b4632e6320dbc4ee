"""What a form must provide. Every pass leaves out the items that are closed to a row."""

import abc
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.kernels.rows import Rows
from recpilot_jax.kernels.shards import Shards

KERNELS = ("log_probs", "draw", "max_sim")


class Totals(NamedTuple):
    """Over each of S consecutive spans of the table."""

    log_mass: Float[Array, "N S"]
    """The log-sum-exp of the logits. About MASKED for a span with no open item."""
    mean_logit: Float[Array, "N S"]
    """Weighed by probability within the span."""


class Proposals(NamedTuple):
    """P tokens for each row, of which the first with less than its `room` above it is drawn."""

    tokens: Int[Array, "N P"]
    bars: Float[Array, "N P"]
    """A logit above its bar is likelier than the token."""
    room: Float[Array, "N P"]
    normaliser: Float[Array, "N"]
    table_share: Float[Array, "N"]
    """The probability of all the table's open items."""


class ItemSets(NamedTuple):
    """What Max-Sim compares: G generated lists for each history, with its one true list."""

    generated: Int[Array, "B G T"]
    is_generated: Bool[Array, "B G T"]
    true: Int[Array, "B S"]
    is_true: Bool[Array, "B S"]

    def weights(self) -> Float[Array, "B G T"]:
        """Each generated item's part in its list's mean."""
        counted = self.is_generated & self.is_true.any(-1)[:, None, None]
        return counted / jnp.maximum(counted.sum(-1, keepdims=True), 1)

    def max_sim(
        self, table: Float[Array, "V E"], columns: int, shards: Shards
    ) -> Float[Array, "B G"]:
        """In plain XLA, which is the only form that can fetch rows from other devices."""

        def unit_rows(ids: Int[Array, "*shape"]) -> Float[Array, "*shape columns"]:
            rows = shards.take(table, ids, table.dtype)[..., :columns]
            return rows / jnp.sqrt(jnp.maximum((rows * rows).sum(-1, keepdims=True), 1e-24))

        cosines = jnp.einsum("bgte,bse->bgts", unit_rows(self.generated), unit_rows(self.true))
        cosines = jnp.where(self.generated[..., None] == self.true[:, None, None], 1, cosines)
        best = jnp.where(self.is_true[:, None, None], cosines, -1).max(-1)
        return (best * self.weights()).sum(-1)


class Backend(abc.ABC):
    name: ClassVar[str]
    kernels: ClassVar[tuple[str, ...]] = KERNELS

    def require_usable(self, dtype: jnp.dtype) -> None:  # noqa: B027
        """Raises a `RecPilotError` that says what this machine lacks."""

    def lay_out(self, table: Float[Array, "V E"], dtype: jnp.dtype) -> Float[Array, "..."]:
        """Any copy of the table that the passes need. A sampler makes it once for all its draws."""
        return table

    def segment(self, items: int) -> int:
        """The span in which a draw looks for its item.

        It looks at every segment's total and at one segment's items, so a small table gets small
        segments. They must not depend on the rows, or samples would depend on the mesh.
        """
        return min(128, max(16, 2 ** (items.bit_length() // 2 - 1)))

    @abc.abstractmethod
    def totals(self, rows: Rows, *, by_segment: bool, with_mean: bool) -> Totals:
        """By segment, or by a few spans of the form's choosing. Unasked, the mean may be 0."""

    @abc.abstractmethod
    def gradients(
        self, rows: Rows, normaliser: Float[Array, "N"], weight: Float[Array, "N"]
    ) -> tuple[Float[Array, "N E"], Float[Array, "V E"]]:
        """Of `hidden` and the table, where the logits' is `weight * exp(logits - normaliser)`."""

    @abc.abstractmethod
    def likelier_mass(self, rows: Rows, proposals: Proposals) -> Float[Array, "N P"]:
        """The probability of the items above each bar, the proposed one left out.

        A form may stop early on a row whose first proposal is sure to fit its room.
        """

    def segment_logits(self, rows: Rows, first: Int[Array, "N P"]) -> Float[Array, "N P segment"]:
        """From item `first` on, closed or not. Unread past the table's end, or if `first` < 0."""
        ids = first[..., None] + jnp.arange(self.segment(rows.whole_size))
        weights = rows.table.at[ids].get(mode="clip").astype(rows.hidden.dtype)
        return jnp.einsum("npse,ne->nps", weights, rows.hidden, preferred_element_type=jnp.float32)

    def max_sim(
        self, table: Float[Array, "V E"], sets: ItemSets, columns: int
    ) -> Float[Array, "B G"]:
        """See `kernels/max_sim.py`."""
        return sets.max_sim(table, columns, Shards())
