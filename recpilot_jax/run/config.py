"""All the settings of a run."""

import dataclasses
from typing import Any

from recpilot_jax.data.config import DataConfig
from recpilot_jax.errors import require_positive, require_range
from recpilot_jax.learner.config import GrpoConfig, StageConfig, SupervisedConfig
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig

PARTS: dict[str, type] = {
    "data": DataConfig,
    "policy": PolicyConfig,
    "sl": SupervisedConfig,
    "grpo": GrpoConfig,
    "candidates": CandidateConfig,
}


@dataclasses.dataclass(frozen=True)
class RunConfig:
    seed: int = 0
    validation_users: int = 1000
    """The most users that a validation ranks, or 0 for all. The test ranks all."""
    log_every: int = 10
    seqio_task: str = ""
    """A SeqIO Task or Mixture to take training examples from, in place of the prepared data."""
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    policy: PolicyConfig = dataclasses.field(default_factory=PolicyConfig)
    sl: SupervisedConfig = dataclasses.field(default_factory=SupervisedConfig)
    grpo: GrpoConfig = dataclasses.field(default_factory=GrpoConfig)
    candidates: CandidateConfig = dataclasses.field(default_factory=CandidateConfig)

    def __post_init__(self) -> None:
        require_range(self, "seed", 0, 2**31 - 2)
        require_range(self, "validation_users", 0)
        require_positive(self, "log_every")

    def stage(self, name: str) -> StageConfig:
        return self.sl if name == "sl" else self.grpo

    @staticmethod
    def from_dict(fields: dict[str, Any]) -> "RunConfig":
        return RunConfig(**fields | {name: part(**fields[name]) for name, part in PARTS.items()})


def changes(old: Any, new: Any) -> dict[str, str]:
    """The settings that differ between two configs of one class, by their gin names."""
    found: dict[str, str] = {}
    for field in dataclasses.fields(old):
        before, after = getattr(old, field.name), getattr(new, field.name)
        name = f"{type(old).__name__}.{field.name}"
        if dataclasses.is_dataclass(before):
            found |= changes(before, after)
        elif before != after:
            found[name] = f"{name} was {before!r} and is now {after!r}"
    return found
