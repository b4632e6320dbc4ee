"""What the policy's quality is compared with.

Each module's `METHODS` maps a name to a class that takes the dataset and the held-out sessions. Its
`GRID` lists the settings to try, and `fit(settings, seed)` yields a `Snapshot` for each point at
which training could stop. `tuning.py` chooses among them on validation.
"""

from typing import Any, NamedTuple

from recpilot_jax.evaluation.protocol import Ranked


class Snapshot(NamedTuple):
    ranked: Ranked
    """A row for each held-out session, those of validation first."""
    reached: dict[str, Any]
    """Such as the number of trees."""
