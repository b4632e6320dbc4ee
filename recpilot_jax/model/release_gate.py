"""Decides from two models' offline scores whether the newer one is good enough to release."""

from typing import Any

from recpilot_jax.errors import require
from recpilot_jax.evaluation.metrics import FEWEST_USERS, paired
from recpilot_jax.model.offline_test import OfflineScores

PASSES = "better", "level"
MAX_LOSS = 0.05
"""A new model passes only if losing more than this share of the old one's NDCG is ruled out."""


def side_by_side(
    ours: OfflineScores,
    theirs: OfflineScores,
    digests: tuple[str, str | None],
    k: int,
    max_loss: float,
) -> dict[str, Any]:
    """Compares two models user by user, with a verdict from the 95% interval of the NDCG gain."""
    require(ours.users == theirs.users, "The two models read the log's purchases differently.")
    gain = {name: paired(own, theirs.per_user[name]) for name, own in ours.per_user.items()}
    ndcg = gain[f"ndcg@{k}"]
    allowed = max_loss * theirs.metrics[f"ndcg@{k}"]
    has_enough_users = len(ours.users) >= FEWEST_USERS
    verdicts = {
        "worse": ndcg["high"] < 0,
        "better": has_enough_users and ndcg["low"] > 0,
        "level": digests[0] == digests[1] or (has_enough_users and ndcg["low"] > -allowed),
    }
    return {
        "verdict": next((name for name, holds in verdicts.items() if holds), "inconclusive"),
        "max_loss": max_loss,
        "gain": gain,
        "model": {"digest": digests[0], **ours.metrics},
        "against": {"digest": digests[1], **theirs.metrics},
    }
