"""Recall and NDCG for each user, and an interval for their mean."""

import numpy as np
from jaxtyping import Bool, Float, Int

CUTOFFS = (5, 10)
DEPTH = max(CUTOFFS)
METRICS = tuple(f"{name}@{k}" for k in CUTOFFS for name in ("recall", "ndcg"))

PerUser = Float[np.ndarray, "users"]


def recall(hits: Bool[np.ndarray, "users K"], bought: Int[np.ndarray, "users"], k: int) -> PerUser:
    return hits[:, :k].sum(-1) / bought


def ndcg(hits: Bool[np.ndarray, "users K"], bought: Int[np.ndarray, "users"], k: int) -> PerUser:
    gains = 1 / np.log2(np.arange(k) + 2)
    return hits[:, :k] @ gains[: hits.shape[1]] / gains.cumsum()[np.minimum(bought, k) - 1]


def interval(values: PerUser, least: float = 0.0) -> tuple[float, float]:
    """The mean's 95% interval over users, by the normal approximation."""
    margin = 1.96 * values.std(ddof=1) / np.sqrt(len(values)) if len(values) > 1 else 2.0
    return max(float(values.mean() - margin), least), min(float(values.mean() + margin), 1.0)


def paired(ours: PerUser, theirs: PerUser) -> dict[str, float]:
    """The mean difference on the same users, and its interval."""
    low, high = interval(ours - theirs, least=-1.0)
    return {"difference": float((ours - theirs).mean()), "low": low, "high": high}
