"""The layout of a counted item embedding: a learned direction, and then three statistics."""

import numpy as np
from jaxtyping import Float

ItemRows = Float[np.ndarray, "items E"]

STATISTICS = 3
"""A row ends with the logs of the item's repeat-purchase rate, conversion rate and popularity."""
DIRECTION = slice(-STATISTICS)
POPULARITY = -1
"""The column of the item's popularity, which is added to its logit."""
LOG_TOTAL = 8.0
"""This is added to the log of an item's share of users, to bring its popularity near 0."""
