"""Which supervised or GRPO checkpoint a run exports, and with what weights for its counts."""

from collections.abc import Mapping
from typing import Any

from recpilot_jax.evaluation.count_fitting import NamedWeights
from recpilot_jax.learner.progress import HIT_RATE, Progress
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run

UNVALIDATED_COVISIT_WEIGHT = 1.0
Merit = tuple[bool, float]


def why_last(run: Run, stage: str) -> str | None:
    """Says why a training stage keeps its last checkpoint, or None if validation picks one."""
    config = run.config
    reasons = {
        "untested": not config.data.holds_out,
        "last": config.keeps == "last",
        "grpo": stage == "grpo" and config.keeps == "grpo",
        "same_list": stage == "grpo" and config.grpo_keeps_the_list and not run.validates_sessions,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def merit(config: RunConfig, scores: Mapping[str, Any], supervised: Mapping[str, Any]) -> Merit:
    """Orders checkpoints by their validation `scores`. The highest is kept.

    A GRPO checkpoint whose sessions hit less often than the `supervised` one's is below any other.
    Then the list's NDCG decides, or the hit rate if GRPO leaves the list alone.
    """
    if HIT_RATE not in scores:
        return True, scores["ndcg@10"]
    is_no_worse = scores[HIT_RATE] >= supervised[HIT_RATE]
    return is_no_worse, scores[HIT_RATE if config.grpo_keeps_the_list else "ndcg@10"]


def is_best_so_far(run: Run, progress: Progress, stage: str, scores: Mapping[str, Any]) -> bool:
    """Says whether validation prefers a checkpoint with these `scores` to its stage's others."""
    if why_last(run, stage):
        return False
    if stage not in progress.best:
        return True
    config, of_sl = run.config, progress.best["sl"]
    return merit(config, scores, of_sl) > merit(config, progress.best[stage], of_sl)


def chosen_stage(run: Run, progress: Progress) -> str:
    """Returns which weights to export: `sl` (supervised) or `grpo`. `sl` wins a validation tie."""
    if "grpo" not in progress.best:
        return "sl"
    config, sl, grpo = run.config, progress.best["sl"], progress.best["grpo"]
    if why_last(run, "grpo"):
        return "grpo"
    return "grpo" if merit(config, grpo, sl) > merit(config, sl, sl) else "sl"


def count_weights(run: Run, progress: Progress) -> NamedWeights | None:
    """Returns the weights of the network and the counts in a list, if the run has those counts."""
    return (progress.count_weights or run.count_weights) if run.has_counts else None


def follower_weight(run: Run, progress: Progress) -> float | None:
    """Returns the weight of co-visitation counts: as configured, or else as tuned on validation.

    It is None if the run has `count_weights` in its place.
    """
    config, weight = run.config, run.config.candidates.follower_weight
    if weight is None:
        weight = progress.follower_weight if config.data.holds_out else UNVALIDATED_COVISIT_WEIGHT
    return None if run.has_counts else config.has_covisits * (weight or 0.0)
