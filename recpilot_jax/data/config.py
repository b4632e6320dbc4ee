"""The settings that prepared data depends on, apart from the log's format."""

import dataclasses
from typing import Any, Literal

from recpilot_jax.errors import require, require_positive, require_range
from recpilot_jax.policy.tokens import ACTIONS

MOST_ACTIONS = 32
SKIP = "skip"
"""What a log's action is mapped to if its rows are to be left out."""


@dataclasses.dataclass(frozen=True)
class DataConfig:
    actions: tuple[str, ...] = ACTIONS
    """In funnel order. The last plays the part of the purchase."""
    min_item_events: int = 5
    """Items with fewer training events get no token."""
    holds_out: bool = True
    """False trains on every session, which leaves none for validation or the test."""
    holdout_days: int = 0
    """Above 0, the test is that many last days, and validation as many days before them."""
    keep_file_order: bool = False
    """For events with one time stamp. Otherwise they go by the funnel, then by a seeded hash."""
    seed: int = 0
    """Of those hashes. It is apart from the run's seed, so that runs can share prepared data."""
    in_session: bool = False
    """Whether validation and the test ask what a session will buy, given its steps until then.

    The split then goes by time.
    """
    split: Literal["time", "last_purchase"] | None = None
    """Whether all users are cut at one time, or each user's last two purchases are held out.

    None asks for a run's own split, or else for `time` if the log has real times. Under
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
        """Returns the fields for a manifest. Stored digests count on no unused later field."""
        unused = {"in_session": not self.in_session, "split": self.split != "time"}
        return {name: x for name, x in dataclasses.asdict(self).items() if not unused.get(name)}
