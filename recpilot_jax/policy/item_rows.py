"""The columns of an item embedding: a learned vector, then three statistics from the event log."""

import numpy as np
from jaxtyping import Float

ItemRows = Float[np.ndarray, "items E"]

STATISTICS = 3
"""An item embedding ends with the logs of its repeat-purchase rate, conversion and popularity."""
DIRECTION = slice(-STATISTICS)
POPULARITY = -1
"""The embedding column that holds an item's log-popularity, which is added to its logit."""
LOG_TOTAL = 8.0
"""The offset added to the log of an item's share of users, to bring its popularity near 0."""
