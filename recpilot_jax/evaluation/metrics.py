"""Recall and NDCG for each user, and confidence intervals for their means."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.policy.ndcg import discounts

CUTOFFS = (5, 10)
DEPTH = max(CUTOFFS)
METRICS = tuple(f"{name}@{k}" for k in CUTOFFS for name in ("recall", "ndcg"))
FEWEST_USERS = 30
"""With fewer users than this, a confidence interval by the normal approximation is unreliable."""
Z_95 = 1.96
"""The half-width of a normal 95% confidence interval, in standard errors."""
MISSED = -1
"""The placeholder rank of a held-out purchase that is not among its user's recommendations."""

PerUser = Float[np.ndarray, "users"]
PerPurchase = Int[np.ndarray, "purchases"]


def recall(user: PerPurchase, rank: PerPurchase, k: int) -> PerUser:
    """Returns each user's Recall@k, given each purchase's user and its rank, counted from 0."""
    return np.bincount(user, is_hit(rank, k)) / np.bincount(user)


def ndcg(user: PerPurchase, rank: PerPurchase, k: int) -> PerUser:
    """Returns each user's NDCG@k, given each purchase's user and its rank, counted from 0."""
    hit = is_hit(rank, k)
    hit_rank = np.where(hit, rank, 0)
    gains = np.bincount(user, hit * discounts(hit_rank.max() + 1)[hit_rank])
    bought = np.bincount(user)
    ideal = np.cumsum(discounts(min(k, int(bought.max()))))
    return gains / ideal[np.minimum(bought, len(ideal)) - 1]


def is_hit(rank: PerPurchase, k: int) -> np.ndarray:
    return (rank != MISSED) & (rank < k)


def accuracy(user: PerPurchase, rank: PerPurchase, cutoffs: Sequence[int]) -> dict[str, PerUser]:
    """Returns recall and NDCG at each cutoff, under names such as `ndcg@10`."""
    return {f"{own.__name__}@{k}": own(user, rank, k) for k in cutoffs for own in (recall, ndcg)}


def share(part: Any, whole: Any) -> PerUser:
    """Divides elementwise, giving NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(np.shape(whole), np.nan), where=whole > 0)


def means(per_user: dict[str, PerUser]) -> dict[str, float]:
    return {metric: float(values.mean()) for metric, values in per_user.items()}


def interval(
    values: PerUser, least: float = 0.0, most: float = 1.0, errors: float = Z_95
) -> tuple[float, float]:
    """Returns the mean plus and minus `errors` standard errors, clipped to `least` and `most`."""
    margin = errors * values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 2.0
    return max(float(values.mean() - margin), least), min(float(values.mean() + margin), most)


def paired(ours: PerUser, theirs: PerUser, most: float = 1.0) -> dict[str, float]:
    """Returns the mean difference between two methods on the same users, with its 95% interval.

    `most` is the largest possible difference. A few users may agree by chance, so with fewer than
    `FEWEST_USERS` the interval also counts one imaginary gain and one loss of that size.
    """
    gains = ours - theirs
    are_few = len(gains) < FEWEST_USERS and gains.any() and np.isfinite(most)
    low, high = interval(np.append(gains, [-most, most] * bool(are_few)), -most, most)
    return {"difference": float(gains.mean()), "low": low, "high": high}


def paired_over_seeds(
    ours: Float[np.ndarray, "seeds users"], theirs: Float[np.ndarray, "others users"]
) -> dict[str, float]:
    """Returns `paired` for means over seeds, with an interval that also covers other seeds.

    Welch's margin for the seeds' means is added in quadrature. One seed alone adds nothing.
    """
    from scipy import special

    pair = paired(ours.mean(0), theirs.mean(0))
    sides = [x.mean(1) for x in (ours, theirs) if len(x) > 1]
    variances = np.array([x.var(ddof=1) / len(x) for x in sides])
    if not variances.any() or np.array_equal(ours, theirs):
        return pair
    freedom = variances.sum() ** 2 / (variances**2 / [len(x) - 1 for x in sides]).sum()
    margin, gain = special.stdtrit(freedom, 0.975) * variances.sum() ** 0.5, pair["difference"]
    low, high = (float(np.hypot(pair[end] - gain, margin)) for end in ("low", "high"))
    return {"difference": gain, "low": gain - low, "high": gain + high}
