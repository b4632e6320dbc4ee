"""What a row of a copy policy's item table holds: a direction, and then three statistics."""

import numpy as np
from jaxtyping import Float

ItemRows = Float[np.ndarray, "items E"]

STATISTICS = 3
"""Logs of how often buyers buy the item again, of how often users buy it, and of its popularity."""
DIRECTION = slice(-STATISTICS)
POPULARITY = -1
"""The column that is added to the item's logit."""
LOG_TOTAL = 8.0
"""Popularity is the log of the item's share plus this, which puts it near 0 in most catalogues."""
