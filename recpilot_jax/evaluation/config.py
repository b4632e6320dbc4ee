"""The settings of the held-out test that follows training."""

import dataclasses

from recpilot_jax.errors import require_positive, require_range
from recpilot_jax.evaluation.metrics import CUTOFFS

MOST_TEST_SCORES, FEWEST_TEST_USERS = 10**9, 5000
"""By default the test scores at most 10**9 user-item pairs, but samples at least 5,000 users."""


@dataclasses.dataclass(frozen=True)
class EvaluationConfig:
    """The settings of the held-out test, which apply to the model and the baselines alike."""

    k: int = 10
    """The cutoff at which methods are compared. Recall and NDCG are also given at 5 and 10."""
    deny_seen: bool = False
    """Whether recommendations leave out the user's past items, in both validation and the test."""
    price_column: str = ""
    """The catalogue's price column, for revenue. If empty, it is guessed from the columns' names.
    """
    ease_items: int = 8000
    """The EASE baseline is limited to this many of the most popular items. 0 turns EASE off."""
    test_users: int | None = None
    """The most users to test. 0 tests all, and None samples users only on a large log."""

    def __post_init__(self) -> None:
        require_positive(self, "k")
        require_range(self, "ease_items", 0)
        if self.test_users is not None:
            require_range(self, "test_users", 0)

    def most_test_users(self, items: int) -> int:
        if self.test_users is None:
            return max(MOST_TEST_SCORES // items, FEWEST_TEST_USERS)
        return self.test_users

    @property
    def cutoffs(self) -> tuple[int, ...]:
        return tuple(sorted({*CUTOFFS, self.k}))

    @property
    def depth(self) -> int:
        """The length of the list that the model and each baseline must rank: the largest cutoff."""
        return self.cutoffs[-1]
