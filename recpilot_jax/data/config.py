"""The settings for splitting a log and choosing its vocabulary."""

import dataclasses
from typing import Any, Literal

from recpilot_jax.errors import require, require_positive, require_range
from recpilot_jax.policy.tokens import ACTIONS

MOST_ACTIONS = 32
SKIP = "skip"
"""Mapping one of a log's actions to this name drops the events with that action."""


@dataclasses.dataclass(frozen=True)
class DataConfig:
    actions: tuple[str, ...] = ACTIONS
    """The action names in funnel order, such as click, cart, purchase. The last is the purchase."""
    min_item_events: int = 5
    """Items with fewer training events than this are left out of the model's vocabulary."""
    holds_out: bool = True
    """False trains on every session, which leaves none for validation or the test."""
    holdout_days: int = 0
    """If above 0, the test set is the log's last N days, and validation the N days before them."""
    keep_file_order: bool = False
    """Whether simultaneous events keep the file's order, instead of the order of `actions`."""
    seed: int = 0
    """Seeds item numbering and the order of simultaneous events. The training seed is separate."""
    in_session: bool = False
    """Whether evaluation predicts a session's purchases from its earlier events, split by time."""
    split: Literal["time", "last_purchase"] | None = None
    """Whether all users are split at one time, or each user's last two purchases are held out.

    None keeps an existing run's split, and otherwise means `time` if the log has real times. With
    `last_purchase`, a user's first session is never held out.
    """

    def __post_init__(self) -> None:
        require(not isinstance(self.actions, str), "DataConfig.actions must be a tuple of names.")
        object.__setattr__(self, "actions", tuple(self.actions))  # JSON gives a list.
        require(
            0 < len(set(self.actions) - {SKIP, ""}) == len(self.actions) <= MOST_ACTIONS,
            f"DataConfig.actions must be 1 to {MOST_ACTIONS} different names, and not {SKIP!r}.",
        )
        require_positive(self, "min_item_events")
        require_range(self, "holdout_days", 0, 36500)
        require_range(self, "seed", 0)

    def as_stored(self) -> dict[str, Any]:
        """Returns the fields to save, less newer ones at their defaults, so old hashes match."""
        unused = {"in_session": not self.in_session, "split": self.split != "time"}
        return {name: x for name, x in dataclasses.asdict(self).items() if not unused.get(name)}
