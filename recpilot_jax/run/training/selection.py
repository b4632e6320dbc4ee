"""Which supervised or GRPO checkpoint a run exports, and with what weights for its counts."""

from recpilot_jax.evaluation.count_fitting import NamedWeights
from recpilot_jax.learner.progress import Progress
from recpilot_jax.run.config import RunConfig
from recpilot_jax.run.folder import Run

UNVALIDATED_COVISIT_WEIGHT = 1.0


def why_last(config: RunConfig, stage: str) -> str | None:
    """Says why a training stage keeps its last checkpoint, or None if validation picks one."""
    reasons = {
        "untested": not config.data.holds_out,
        "last": config.keeps == "last",
        "grpo": stage == "grpo" and config.keeps == "grpo",
        "same_list": stage == "grpo" and config.grpo_keeps_the_list,
    }
    return next((reason for reason, holds in reasons.items() if holds), None)


def chosen_stage(config: RunConfig, progress: Progress) -> str:
    """Returns which weights to export: `sl` (supervised) or `grpo`. `sl` wins a validation tie."""
    if "grpo" not in progress.best:
        return "sl"
    sl, grpo = (progress.best[stage]["ndcg@10"] for stage in ("sl", "grpo"))
    return "grpo" if why_last(config, "grpo") or grpo > sl else "sl"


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
