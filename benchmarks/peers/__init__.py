"""The peers: other recommenders, with which the policy's quality is compared.

Each module's `METHODS` maps a name to a class that takes the dataset and the held-out sessions. Its
`GRID` lists the settings to try, and `fit(settings, seed)` yields a `Snapshot` for each point at
which training could stop. `tuning.py` chooses among them on validation.
"""

from typing import Any, NamedTuple

from recpilot_jax.evaluation.protocol import Ranked


class Snapshot(NamedTuple):
    """A peer's ranked lists at one point of its training."""

    ranked: Ranked
    """A ranked list for each held-out session, with those of validation first."""
    reached: dict[str, Any]
    """How far training had come, such as the number of trees."""
