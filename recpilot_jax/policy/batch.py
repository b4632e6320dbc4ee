"""The arrays that pass from the data to the policy and the learner.

Axis names used throughout the package: B histories, G samples of each, L history positions,
T session positions, S items of a true session, E model width, V vocabulary.
"""

from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from recpilot_jax.kernels.rows import ceil_div
from recpilot_jax.policy.tokens import BOS

Tree = TypeVar("Tree")
AnyArray = Array | np.ndarray
STEPS_FOR_A_HISTORY = 64
STEPS_FOR_A_SESSION = 128
FEATURE_ROWS = 1024
"""The number of embeddings for each context column of the log that `--features` names."""


class History(NamedTuple):
    """Users' histories without the order inside a session, oldest first and padded on the right."""

    tokens: Int[AnyArray, "B L"]
    action: Int[AnyArray, "B L"]
    repeats: Int[AnyArray, "B L"]
    age: Int[AnyArray, "B L"]
    """The days from each position's event to the history's last event."""


class OrderedHistory(NamedTuple):
    """Users' events in their true order, oldest first and padded on the right with zeros.

    A position is a step: one event, or consecutive events with the same action and item. A marker
    token stands before a user's first step. A training row holds several users, end to end.

    Attributes:
        tokens: Each step's item token. A rare item's token is past the vocabulary.
        action: The action's place in the funnel, from 0. The last action is the purchase.
        repeats: The number of events in the step. It is 0 for a marker and for padding.
        age: The days from the step to the row's last event.
        opens: 1 where a step is the first of its session.
        hour: The local hour, from 1 to 24, or 0 if the log has no times.
        weekday: The day of the week, from 1 for Monday, or 0 if the log has no times.
        features: Each `--features` column's value, as a row number below 1,024, or 0 if unknown.
        in_session: 1 if the request is about the rest of the last session, and 0 for the next one.
        now: The request's time: 1 + the days since the last step, its hour and its weekday.
            All three are 0 if the request gave no time.
    """

    tokens: Int[AnyArray, "B L"]
    action: Int[AnyArray, "B L"]
    repeats: Int[AnyArray, "B L"]
    age: Int[AnyArray, "B L"]
    opens: Int[AnyArray, "B L"]
    hour: Int[AnyArray, "B L"]
    weekday: Int[AnyArray, "B L"]
    features: Float[AnyArray, "B L C"]
    in_session: Int[AnyArray, "B"]
    now: Int[AnyArray, "B 3"]

    @staticmethod
    def empty(rows: int, length: int, features: int) -> "OrderedHistory":
        steps = [np.zeros((rows, length), np.int32) for _ in range(7)]
        context = np.zeros((rows, length, features), np.float32)
        request = np.zeros(rows, np.int32), np.zeros((rows, 3), np.int32)
        return OrderedHistory._make([*steps, context, *request])

    def user_start(self) -> Int[Array, "B L"]:
        """Returns, for each position, the position at which its user's events begin in the row."""
        place = jnp.arange(self.tokens.shape[1])
        return lax.cummax(jnp.where(self.tokens == BOS, place, 0), 1)

    def at_last_event(self, states: Float[Array, "B L E"]) -> Float[Array, "B E"]:
        """Picks each row's state at its last position before the padding.

        Args:
            states: A state for every position.
        """
        return at_places(states, jnp.maximum(jnp.count_nonzero(self.tokens, 1) - 1, 0))


AnyHistory = History | OrderedHistory
REQUEST_FIELDS = "in_session", "now"
"""The fields of an `OrderedHistory` that have one value per history, and not one per event."""


def at_places(values: Array, places: Int[Array, "#B *shape"]) -> Array:
    """Gathers from each row of `values` the positions in the same row of `places`."""
    rows = jnp.arange(len(values)).reshape(-1, *[1] * (places.ndim - 1))
    return values[rows, places]


def rows_of(arrays: Tree, rows: int | slice | np.ndarray) -> Tree:
    """Selects the examples `rows` from every array of a batch, or of a batch of histories."""
    return jax.tree.map(lambda column: column[rows], arrays)


class Batch(NamedTuple):
    """A batch of histories, and the sessions that followed them.

    A row whose target is all padding only fills the batch, and counts in no loss.
    """

    history: AnyHistory
    target: Int[AnyArray, "B T"]
    """The session's tokens, as in `click A B purchase A`. Only a session that buys ends in EOS."""
    session_items: Int[AnyArray, "B S"]
    """All the session's items, purchases first, even those that `target` is too short for."""
    bought: Bool[AnyArray, "B S"]


class Pairs(NamedTuple):
    """The targets of packed sequences: position `query` should predict the item at `target`."""

    query: Int[AnyArray, "B P"]
    target: Int[AnyArray, "B P"]
    weight: Float[AnyArray, "B P"]


class PackedBatch(NamedTuple):
    """A supervised batch in which each row holds the events of several users, end to end.

    Attributes:
        history: The rows.
        pairs: The targets, as `query` positions, `target` positions and a `weight` for each pair.
            The last step of a session predicts the next session's purchases, and any other step
            predicts its own session's next purchase.
        decoded: A few positions in each row, after which a decoder learns to generate.
        target: The tokens of the session, or of the rest of it, after each of those positions.
    """

    history: OrderedHistory
    pairs: Pairs
    decoded: Int[AnyArray, "B G"]
    target: Int[AnyArray, "B G T"]


class PackedShape(NamedTuple):
    """The size of a `PackedBatch`."""

    rows: int
    length: int
    sessions: int
    """The number of sessions that the decoder is trained on in each packed sequence."""

    @staticmethod
    def of(batch_size: int, length: int) -> "PackedShape":
        """Returns a shape for `batch_size` histories of about 64 events, in rows of `length`."""
        rows = ceil_div(batch_size * min(STEPS_FOR_A_HISTORY, length), length)
        return PackedShape(rows, length, ceil_div(length, STEPS_FOR_A_SESSION))
