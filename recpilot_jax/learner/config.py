"""The settings of the two training stages: supervised training and GRPO."""

import dataclasses

from recpilot_jax.errors import require_positive, require_range
from recpilot_jax.kernels.top_p import MIN_TOP_P
from recpilot_jax.policy.networks.traits import Traits

STAGE_NAMES = {"sl": "supervised", "grpo": "GRPO"}
USUAL_BATCH = 32


@dataclasses.dataclass(frozen=True)
class StageConfig:
    """The settings that supervised training and GRPO share: AdamW, warm-up and cosine decay."""

    steps: int | None = None
    """The number of training steps. None chooses it from the size of the data."""
    batch_size: int | None = None
    """The user histories in a training step, over all devices. None chooses by devices and data."""
    microbatches: int = 1
    """The number of parts into which each device splits its batch, to accumulate the gradient."""
    learning_rate: float = 3e-3
    warmup_share: float = 0.05
    weight_decay: float = 0.01
    max_grad_norm: float = 1.0
    table_epsilon: float = 1e-3
    """Adam's epsilon for item embeddings. At 1e-8, one event moves a rare item's too far."""
    table_rate: float | None = 1.0
    """Item embeddings' learning rate over `learning_rate`, if the network packs sequences."""
    table_decay: float | None = 0.0
    """The weight decay of item embeddings, in a network that trains on packed sequences."""
    adam_b2: float = 0.999
    validate_every: int | None = None
    """The steps between validations, at which checkpoints are saved. None chooses by the data."""

    def __post_init__(self) -> None:
        require_positive(self, "learning_rate", "max_grad_norm")
        for name in ("batch_size", "validate_every"):
            if getattr(self, name) is not None:
                require_positive(self, name)
        require_positive(self, "table_epsilon", "microbatches")
        require_range(self, "warmup_share", 0, 0.9)
        require_range(self, "weight_decay", 0)
        require_range(self, "adam_b2", 0, 0.99999)
        for name in ("steps", "table_rate", "table_decay"):
            if getattr(self, name) is not None:
                require_range(self, name, 0)

    @property
    def length(self) -> int:
        """The number of training steps, or 0 if it has not yet been chosen from the data."""
        return self.steps or 0

    @property
    def histories(self) -> int:
        """The batch size in user histories, or 32 if it has not yet been chosen from the data."""
        return self.batch_size or USUAL_BATCH

    @property
    def interval(self) -> int:
        """The steps between validations, or 1 if that has not yet been chosen from the data."""
        return self.validate_every or 1

    @property
    def updates_per_step(self) -> int:
        return 1


@dataclasses.dataclass(frozen=True)
class SupervisedConfig(StageConfig):
    """The settings of the supervised stage. A setting that is None is chosen from the data."""

    weight_decay: float = 0.05
    table_epsilon: float = 1e-5
    table_rate: float | None = None
    table_decay: float | None = None
    adam_b2: float = 0.99
    browsing_sessions: bool = True
    """Whether to learn from sessions with no purchase too."""
    browsing_weight: float | None = None
    """The weight of sessions with no purchase in the ranking loss. Their items are the targets."""
    session_weight: float = 0.3
    """The weight of the decoder's next-token loss, beside 1 for the loss on predicted purchases."""
    negatives: int = 1024
    """The number of negatives in the sampled softmax on packed sequences. 0 makes it exact."""
    patience: int | None = None
    """Supervised training stops after this many validations with no new best. 0 never does."""
    query_share: float | None = None
    """The share of positions at which the default network predicts, sampled by their weights."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_range(self, "session_weight", 0)
        require_positive(self, *["steps"] * (self.steps is not None))
        if self.patience is not None:
            require_range(self, "patience", 0)
        require_range(self, "negatives", 0)
        if self.browsing_weight is not None:
            require_range(self, "browsing_weight", 0, 1)
        if self.query_share is not None:
            require_range(self, "query_share", 0.05, 1)

    def sampled_items(self, traits: Traits) -> int:
        """Returns how many items a step samples in place of the whole table, or 0 for none."""
        return self.negatives * traits.packed


@dataclasses.dataclass(frozen=True)
class GrpoConfig(StageConfig):
    """The settings of the GRPO stage, its objective and its rewards."""

    validate_every: int | None = 100
    group_size: int = 8
    temperature: float = 1.0
    top_p: float = 1.0
    """A top-p below 1 changes the samples but not their log-probs, which biases the gradient."""
    updates_per_batch: int = 1
    objective: str = "grpo"
    """The loss on sampled sessions: a built-in one's name, or `module.function`."""
    clip: float = 0.2
    clip_high: float | None = None
    """How far above 1 a ratio is clipped. None is `clip`, which is how far below."""
    kl_weight: float = 0.01
    outcome_weight: float = 1.0
    process_weight: float = 0.0
    length_weight: float = 0.0
    format_weight: float = 1.0
    distinct_weight: float = 1.0
    """The reward weight for a last item that no other session sampled for the user ends in."""
    distinct_share: float | None = None
    """The reward for distinct last items fades to 0 as their share of a group rises to this."""
    kept_variety: float = 0.87
    """A `distinct_share` of None is this times the supervised policy's share."""
    mean_length_weight: float = 3.0
    """The weight of a reward that holds the sessions' mean length at that of the real ones."""
    scales_advantages: bool = False
    """Whether advantages are divided by their group's standard deviation, as in the paper."""
    decoder_only: bool = True
    """Whether GRPO trains only the session decoder, and so leaves the item ranking unchanged."""
    own_rewards: dict[str, float] = dataclasses.field(default_factory=dict)
    """The weight of each custom reward, keyed by `module.function` or a name like `novelty`."""
    own_weight: float = 0.1
    """Scales custom rewards to match that for a real purchase, which 1 session in 10 earns."""
    basket_weight: float = 10.0
    """The reward weight of a sampled basket's F1, used only beside a custom reward on baskets."""
    intent_weight: float = 1.0
    """The weight, during GRPO, of the ranking loss on real purchases, which needs no sampling."""
    intent_focus: float = 0.4
    """In GRPO's ranking loss, each purchase is weighted by this power of its probability."""
    negatives: int = 2048
    """With `decoder_only`, each step samples this many items in place of the table. 0 uses all."""

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "temperature", "updates_per_batch", "clip")
        require_range(self, "group_size", 2)
        require_range(self, "top_p", MIN_TOP_P, 1)
        for name in ("kl_weight", "intent_weight", "own_weight", "basket_weight", "negatives"):
            require_range(self, name, 0)
        for name in ("distinct_weight", "mean_length_weight"):
            require_range(self, name, 0)
        if self.clip_high is not None:
            require_positive(self, "clip_high")
        if self.distinct_share is not None:
            require_range(self, "distinct_share", 0, 1)
        require_range(self, "kept_variety", 0, 2)
        require_range(self, "intent_focus", 0, 1)

    @property
    def updates_per_step(self) -> int:
        return self.updates_per_batch

    def sampled_items(self, traits: Traits) -> int:
        return self.negatives * (traits.packed and self.decoder_only)
