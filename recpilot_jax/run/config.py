"""All the settings of a run."""

import dataclasses
from typing import Any, Literal

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require, require_positive, require_range
from recpilot_jax.evaluation.config import EvaluationConfig
from recpilot_jax.learner.config import GrpoConfig, SupervisedConfig
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig
from recpilot_jax.policy.hyperparameters import Hyperparameters
from recpilot_jax.run.setup.from_data import DENSE_TABLE, suited_batch_sizes, suited_settings

PARTS: dict[str, type] = {
    "data": DataConfig,
    "policy": PolicyConfig,
    "sl": SupervisedConfig,
    "grpo": GrpoConfig,
    "candidates": CandidateConfig,
    "evaluation": EvaluationConfig,
    "hyper": Hyperparameters,
}
"""The config classes by their field's name: in `RunConfig`, or for `hyper` in `PolicyConfig`."""


@dataclasses.dataclass(frozen=True)
class RunConfig:
    """All the settings of a training run, with those of its data, network, training and test."""

    seed: int = 0
    validation_users: int = 5000
    """The most users that validation scores, or 0 for all. It does not limit the test."""
    keeps: Literal["best", "last", "grpo"] | None = None
    """Which checkpoint of supervised training and of GRPO is tested, and which one is exported.

    `grpo` keeps the supervised stage's best and GRPO's last. None means `grpo` if the run has a
    reward of the user's own, and otherwise `best`.
    """
    log_every: int = 10
    checkpoint_seconds: float = 30.0
    """A validation saves a checkpoint only if this long has passed since the last was saved."""
    steps_per_dispatch: int | None = None
    """The training steps that the host sends at once. None is 1 on a CPU, and 8 elsewhere."""
    kernels: Literal["auto", "xla", "native", "mosaic_gpu", "pallas_tpu"] = "auto"
    """The kernels' back end. `auto` checks and times them all when the run first starts."""
    item_shards: int = 1
    """The number of devices over which one copy of the item table is sharded, or 0 for all."""
    seqio_task: str = ""
    """A SeqIO Task or Mixture to take training examples from, in place of the prepared data."""
    refit: bool = True
    """Whether the tested model is trained again on all sessions, as the model to serve."""
    data: DataConfig = dataclasses.field(default_factory=DataConfig)
    policy: PolicyConfig = dataclasses.field(default_factory=PolicyConfig)
    sl: SupervisedConfig = dataclasses.field(default_factory=SupervisedConfig)
    grpo: GrpoConfig = dataclasses.field(default_factory=GrpoConfig)
    candidates: CandidateConfig = dataclasses.field(default_factory=CandidateConfig)
    evaluation: EvaluationConfig = dataclasses.field(default_factory=EvaluationConfig)

    def __post_init__(self) -> None:
        require_range(self, "seed", 0, 2**31 - 2)
        require_range(self, "validation_users", 0)
        require_range(self, "item_shards", 0)
        require_range(self, "checkpoint_seconds", 0)
        require_positive(self, "log_every")
        if self.steps_per_dispatch is not None:
            require_positive(self, "steps_per_dispatch")
        policy, scoring = self.policy, self.candidates.scoring
        if scoring == "intent":
            policy.require(policy.traits.purchase_head, "scoring = 'intent'", "has a purchase head")
        else:
            policy.require(policy.traits.decoder, f"scoring = '{scoring}'", "generates sessions")
        if self.grpo.steps or self.grpo.own_rewards:
            policy.require(policy.traits.decoder, "GRPO", "generates sessions")
        require(
            self.has_covisits or not self.candidates.follower_weight,
            "CandidateConfig.follower_weight needs a network that uses co-visitation counts, and "
            "scoring = 'intent'.",
        )
        require(
            not self.evaluation.deny_seen or self.item_shards == 1,
            "EvaluationConfig.deny_seen needs RunConfig.item_shards = 1. For a sharded run, give "
            "deny_seen to the export's `evaluate`.",
        )

    def for_data(self, dataset: Dataset, accelerators: int = 0) -> "RunConfig":
        """Resolves every setting that is None from the data, and takes the data's `DataConfig`."""
        sized = self.with_batch_sizes(*suited_batch_sizes(dataset, self.policy, accelerators))
        sl, grpo = sized.sl, sized.grpo
        for_sl, for_grpo = suited_settings(dataset, self.policy, sl, grpo, self.validation_users)
        sl, grpo = _with_unset(sl, **for_sl), _with_unset(grpo, **for_grpo)
        keeps = self.keeps or ("grpo" if grpo.own_rewards else "best")
        return dataclasses.replace(self, data=dataset.config, sl=sl, grpo=grpo, keeps=keeps)

    def with_batch_sizes(self, sl: int, grpo: int) -> "RunConfig":
        """Returns the config with these supervised and GRPO batch sizes, where it has none set."""
        return dataclasses.replace(
            self,
            sl=_with_unset(self.sl, batch_size=sl),
            grpo=_with_unset(self.grpo, batch_size=grpo),
        )

    def as_resumed(self, stored: "RunConfig") -> "RunConfig":
        """Returns the config with those of a run's `stored` settings that None does not revise."""
        sized = self.with_batch_sizes(stored.sl.histories, stored.grpo.histories)
        table = {name: getattr(stored.sl, name) for name in (*DENSE_TABLE, "query_share")}
        grpo = _with_unset(sized.grpo, distinct_share=stored.grpo.distinct_share)
        return dataclasses.replace(sized, sl=_with_unset(sized.sl, **table), grpo=grpo)

    def as_sized_before(self, stored: "RunConfig") -> "RunConfig":
        """Returns the config with a run's `stored` values for all that the data's size decides."""
        sl, grpo = _with_unset(self.sl, **vars(stored.sl)), self.grpo
        return dataclasses.replace(
            self, sl=sl, grpo=_with_unset(grpo, steps=stored.grpo.steps or None)
        )

    def is_packed(self, stage: str) -> bool:
        """Says whether a stage (`sl` or `grpo`) trains on sequences that pack several users."""
        return stage == "sl" and self.policy.traits.packed

    @property
    def has_covisits(self) -> bool:
        is_wanted = self.candidates.follower_weight != 0
        return is_wanted and self.policy.traits.covisitation and self.candidates.scoring == "intent"

    @property
    def asks_for_counts(self) -> bool:
        """Whether lists add the counts' features, with fitted weights, to the network's logits."""
        is_unset = self.candidates.follower_weight is None
        return is_unset and self.has_covisits and self.policy.traits.counts

    @property
    def steered_by(self) -> int:
        """The number of custom rewards for which GRPO adds weights that shift the item logits."""
        return len(self.grpo.own_rewards) * self.policy.traits.steering

    @property
    def grpo_keeps_the_list(self) -> bool:
        """Whether GRPO trains nothing that the ranking of items depends on."""
        is_by_intent = self.candidates.scoring == "intent"
        return self.grpo.decoder_only and is_by_intent and not self.grpo.own_rewards

    @property
    def ranking(self) -> CandidateConfig:
        """The `CandidateConfig` of validation and the test, with the longest k that they need."""
        return dataclasses.replace(self.candidates, k=self.evaluation.depth)

    def stage(self, name: str) -> SupervisedConfig | GrpoConfig:
        return self.sl if name == "sl" else self.grpo


def _with_unset(config: Any, **suited: float | None) -> Any:
    unset = {name: value for name, value in suited.items() if getattr(config, name) is None}
    return dataclasses.replace(config, **unset)


def changes(old: Any, new: Any) -> dict[str, str]:
    """Describes the settings that differ between two configs of one class, by their gin names."""
    found: dict[str, str] = {}
    for field in dataclasses.fields(old):
        before, after = getattr(old, field.name), getattr(new, field.name)
        name = f"{type(old).__name__}.{field.name}"
        if field.name in PARTS:
            found |= changes(before, after)
        elif field.repr and before != after:
            found[name] = f"{name} was {before!r} and is now {after!r}"
    return found
