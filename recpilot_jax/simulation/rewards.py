"""The reward for a simulated shopper's whole visit. The formulas take NumPy or JAX arrays."""

from typing import Any

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.simulation.shoppers.base import REACTION_KINDS

SECONDS_FOR_A_PAGE = 10
SECONDS = {"click": 15, "watch": 120, "like": 2, "share": 10, "comment": 30, "buy": 30}
FOR_A_MINUTE, FOR_A_PAGE, FOR_COMING_BACK, FOR_A_USUAL_BASKET = 0.1, 0.2, 1.0, 1.0

PerMember = Float[Any, "members"]


def seconds_on(pages: PerMember, did: Bool[Any, "members slots kinds"]) -> PerMember:
    """Returns the seconds that viewers are assumed to spend on their pages and reactions."""
    return pages * SECONDS_FOR_A_PAGE + did.sum(1) @ np.array([SECONDS[x] for x in REACTION_KINDS])


def viewer_reward(minutes: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    return FOR_A_MINUTE * minutes + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back


def shop_reward(baskets: PerMember, pages: PerMember, comes_back: PerMember) -> PerMember:
    """Returns a shop visit's reward. `baskets` is its spend divided by the log's mean spend."""
    return FOR_A_USUAL_BASKET * baskets + FOR_A_PAGE * pages + FOR_COMING_BACK * comes_back
