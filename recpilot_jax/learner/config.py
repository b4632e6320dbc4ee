"""The settings of the two training stages."""

import dataclasses

from recpilot_jax.errors import require_positive, require_range
from recpilot_jax.kernels.top_p import MIN_TOP_P

STAGE_NAMES = {"sl": "supervised", "grpo": "GRPO"}


@dataclasses.dataclass(frozen=True)
class StageConfig:
    """AdamW with a linear warm-up and cosine decay."""

    steps: int = 1500
    batch_size: int = 32
    """Histories in a step, over all devices."""
    learning_rate: float = 1e-3
    warmup_share: float = 0.05
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    validate_every: int = 250
    """A checkpoint is written at each validation."""

    def __post_init__(self) -> None:
        require_positive(self, "batch_size", "learning_rate", "max_grad_norm", "validate_every")
        require_range(self, "steps", 0)
        require_range(self, "warmup_share", 0, 0.9)
        require_range(self, "weight_decay", 0)


@dataclasses.dataclass(frozen=True)
class SupervisedConfig(StageConfig):
    browsing_sessions: bool = True
    """Also learn which items are looked at in sessions that end in no purchase."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "steps")


@dataclasses.dataclass(frozen=True)
class GrpoConfig(StageConfig):
    steps: int = 200
    learning_rate: float = 1e-4
    validate_every: int = 50
    group_size: int = 8
    temperature: float = 1.0
    top_p: float = 1.0
    """Below 1 it changes the draw but not the log-probs, which biases the gradient."""
    updates_per_batch: int = 1
    clip: float = 0.2
    kl_weight: float = 0.04
    outcome_weight: float = 1.0
    process_weight: float = 1.0
    length_weight: float = 1.0
    format_weight: float = 1.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "temperature", "updates_per_batch", "clip")
        require_range(self, "group_size", 2)
        require_range(self, "top_p", MIN_TOP_P, 1)
        require_range(self, "kl_weight", 0)
