"""RecPilot in JAX. The public Python interface is `load`, what it returns, and `RecPilotError`."""

import os
from typing import TYPE_CHECKING

from recpilot_jax.errors import RecPilotError

if TYPE_CHECKING:
    from recpilot_jax.serving.recommender import Recommender

__all__ = ["RecPilotError", "load"]


def load(folder: str | os.PathLike[str]) -> "Recommender":
    """Opens an exported model."""
    # Imported here, so that importing the package does not import JAX.
    from recpilot_jax.serving.recommender import Recommender

    return Recommender(folder)
