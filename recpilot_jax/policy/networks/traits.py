"""What a network declares about itself. An export reads this without importing Flax."""

import dataclasses
from typing import Literal

import numpy as np

from recpilot_jax.policy.batch import AnyHistory, History, OrderedHistory
from recpilot_jax.policy.item_rows import DIRECTION


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a network reads and what it can do. The defaults describe a plain sequential ranker.

    Attributes:
        history: The format of a history. `clickstream` is an `OrderedHistory` of events in their
            true order. `steps` is a `History` with one position for each distinct action and item
            of a session. `action_runs` is a `History` whose tokens spell out each session, as in
            `click A B purchase A`.
        purchase_head: Whether the network ranks items directly, without sampling sessions.
        decoder: Whether the network generates sessions, which GRPO needs.
        item_statistics: Whether item embeddings start from co-occurrence counts, and end in three
            counted statistics. Otherwise they start at random.
        context: Whether the network reads the time of a request and the `--features` columns.
        covisitation: Whether co-visitation counts are added to the scores of a list.
        counts: Whether lists add up the network's logits and the counts' features, with weights
            fitted on validation. It is for the default network alone.
        steering: Whether GRPO adds weights that steer the network by a user's own rewards.
        any_length: Whether the network can be traced with a symbolic history length, so that an
            export answers sooner for a short history.
    """

    history: Literal["clickstream", "steps", "action_runs"] = "clickstream"
    purchase_head: bool = True
    decoder: bool = False
    item_statistics: bool = False
    context: bool = False
    covisitation: bool = False
    counts: bool = False
    steering: bool = False
    any_length: bool = False

    @property
    def packed(self) -> bool:
        """Whether supervised training packs users into sequences, and predicts at every position.

        Such training uses a sampled softmax, and updates only the item embeddings that it reads.
        """
        return self.history == "clickstream"

    @property
    def rare_items(self) -> bool:
        """Whether a history keeps the items that are too rare to be in the vocabulary."""
        return self.history != "action_runs"

    @property
    def paths(self) -> bool:
        """Whether an export can generate a session that ends in a given item."""
        return self.decoder and self.packed

    @property
    def direction(self) -> slice:
        """The columns of an item's embedding that are learned, and not statistics of the log."""
        return DIRECTION if self.item_statistics else slice(None)

    def empty_history(self, rows: int, length: int, features: int = 0) -> AnyHistory:
        """Returns a batch of histories with no events, in this network's format."""
        if self.packed:
            return OrderedHistory.empty(rows, length, features)
        return History._make(np.zeros((len(History._fields), rows, length), np.int32))


BUILT_IN = {
    "causal": Traits(
        decoder=True,
        item_statistics=True,
        context=True,
        covisitation=True,
        counts=True,
        steering=True,
        any_length=True,
    ),
    "copy": Traits("steps", decoder=True, item_statistics=True),
    "paper": Traits("action_runs", purchase_head=False, decoder=True),
    "sasrec": Traits(),
}
"""The capabilities of each built-in network, keyed by its name, which is also its gin file's."""
