"""NDCG's discounts, which the metric and the weights of training targets share."""

import numpy as np
from jaxtyping import Float


def discounts(n: int) -> Float[np.ndarray, "n"]:
    """Returns NDCG's discounts, 1 / log2(rank + 1), for the ranks 1 to n."""
    return 1 / np.log2(np.arange(n) + 2)


IDEAL_DCG = np.cumsum(discounts(10))
"""The highest DCG@10 of a user who buys 1, 2, ... 10 items."""
