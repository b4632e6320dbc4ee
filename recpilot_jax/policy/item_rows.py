"""The layout of a row of a copy policy's item table: a direction, and then three statistics."""

import numpy as np
from jaxtyping import Float

ItemRows = Float[np.ndarray, "items E"]

STATISTICS = 3
"""A row ends with the logs of the item's repeat-purchase rate, conversion rate and popularity."""
DIRECTION = slice(-STATISTICS)
POPULARITY = -1
"""The column of the item's popularity, which is added to its logit."""
LOG_TOTAL = 8.0
"""Popularity is the log of the item's share plus this constant, and so near 0 in most catalogues.
"""
