"""The arrays that pass from the data to the policy and the learner.

Axis names used throughout the package: B histories, G samples of each, L history positions,
T session positions, S items of a true session, E model width, V vocabulary.
"""

from typing import NamedTuple

import numpy as np
from jax import Array
from jaxtyping import Bool, Int

AnyArray = Array | np.ndarray


class History(NamedTuple):
    """The steps that the encoder reads, oldest first and padded on the right."""

    tokens: Int[AnyArray, "B L"]
    action: Int[AnyArray, "B L"]
    repeats: Int[AnyArray, "B L"]
    age: Int[AnyArray, "B L"]
    """Each step's age, in days before the history's last event."""


class Batch(NamedTuple):
    """A batch of histories, and the sessions that followed them.

    A row whose target is all padding is called dead: it only fills the batch, and counts in no
    loss.
    """

    history: History
    target: Int[AnyArray, "B T"]
    """The session's tokens, as action runs. It ends with EOS only if it ends in a purchase."""
    session_items: Int[AnyArray, "B S"]
    """The items of the whole session, before it was cut to T tokens, with purchases first."""
    bought: Bool[AnyArray, "B S"]
