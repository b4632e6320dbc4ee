"""How far a run has come: the part of a checkpoint that is not arrays."""

import dataclasses
from typing import Any

from recpilot_jax.learner.config import SupervisedConfig

HIT_RATE = "hit_rate"
"""The validation metric of GRPO: the share of sampled sessions that end in a real purchase."""


@dataclasses.dataclass
class Progress:
    """How far supervised training and GRPO have come, and their best validation scores."""

    stage: str = "sl"
    steps: dict[str, int] = dataclasses.field(default_factory=lambda: {"sl": 0, "grpo": 0})
    """The steps done in the `sl` and `grpo` stages, which also index their seeded batch order."""
    settings: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The settings under which supervised training (`sl`) and `grpo` took their latest steps."""
    best: dict[str, dict[str, Any]] = dataclasses.field(default_factory=dict)
    """The best supervised (`sl`) and `grpo` checkpoints.

    Each has its `step`, its `ndcg@10` or None, and once GRPO validates sessions its `hit_rate`.
    """
    follower_weight: float | None = None
    """The weight of co-visitation counts that validation chose after the supervised stage."""
    count_weights: dict[str, list[float]] | None = None
    """The weights of the network and the counts, as fitted on validation after that stage."""
    validated_by: dict[str, Any] | None = None
    """The ranking and validation settings under which the scores in `best` were measured."""
    between_validations: bool = False
    """Whether steps have run since the last validation, as happens when a run is told to stop."""
    unlogged: list[dict[str, float]] = dataclasses.field(default_factory=list)
    """The metrics of each training step since the last line of `metrics.jsonl`."""

    @property
    def total_steps(self) -> int:
        return sum(self.steps.values())

    def has_ended_sl(self, config: SupervisedConfig) -> bool:
        """Returns whether the supervised stage has taken all its steps, or has stopped early."""
        return self.steps["sl"] >= config.length or self.has_stalled(config)

    def has_stalled(self, config: SupervisedConfig) -> bool:
        """Returns whether early stopping has ended the supervised stage."""
        if self.stage == "sl" and self.between_validations:
            return False
        waited = self.steps["sl"] - self.best["sl"]["step"] if self.best else 0
        return 0 < (config.patience or 0) * config.interval <= waited
