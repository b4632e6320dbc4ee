"""The settings that prepared data depends on."""

import dataclasses

from recpilot_jax.errors import require_positive, require_range


@dataclasses.dataclass(frozen=True)
class DataConfig:
    min_item_events: int = 5
    """Items with fewer training events get no token."""
    holdout_days: int = 0
    """0 holds out each user's last purchases. Above 0, the log's last days are held out."""
    keep_file_order: bool = False
    """For events with one time stamp. Otherwise they go by the funnel, then by a seeded hash."""
    seed: int = 0
    """Of those hashes. It is apart from the run's seed, so that runs can share prepared data."""

    def __post_init__(self) -> None:
        require_positive(self, "min_item_events")
        require_range(self, "holdout_days", 0, 36500)
