"""An exported model's `config.json`, which defines it except for its weights and item ids."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pydantic

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.batch import AnyHistory
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig
from recpilot_jax.policy.count_tables import CountedCatalogue
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.storage import migrations

MOST_K = 100
"""The number of top items that an exported model's session-sampling program ranks per user."""
PATHS = 10
"""The number of target items for which one sampler call generates a session ending in each."""


@dataclasses.dataclass(frozen=True)
class LearntFrom:
    """A description of the sessions that a model was trained on."""

    all_sessions: bool
    """Whether the model was trained on every session, so that no held-out test was run on it."""
    sessions: int
    events: int
    first_day: str
    last_day: str
    last_time: str = ""
    """The ISO 8601 time of the last training event, or empty if only its day was stored."""
    record: str = ""
    """The digest that names the file of hashed training purchases in the training run's folder."""
    test_days: int = 0
    """The number of whole days in the test period, if the data was split by time."""


@dataclasses.dataclass(frozen=True)
class GateSums:
    """Sums over the users on whom an update compared its candidate with the model before it."""

    users: int
    gains: float
    """The sum of the candidate's gains in NDCG@10."""
    squared_gains: float
    earlier_scores: float
    """The sum of the earlier model's NDCG@10."""


@dataclasses.dataclass(frozen=True)
class Card:
    """The settings and origin of an exported model."""

    policy: PolicyConfig
    candidates: CandidateConfig
    data: DataConfig
    format: LogFormat
    """The columns and reading rules of the event log that the model was trained on."""
    actions: tuple[str, ...]
    num_items: int
    opens_with_purchase: bool
    seed: int
    made_up_data: bool
    stage: str
    """Where the weights came from: `sl` (supervised training), `grpo`, or `imported` from a T5."""
    step: int
    validation_ndcg: float | None
    described_items: int = 0
    """The number of items, at the vocabulary's end, embedded from their catalogue text alone."""
    learnt_from: LearntFrom | None = None
    """The part of the log that the model was trained on, if that was stored."""
    rewards: tuple[SteeredBy, ...] = ()
    """The custom rewards that GRPO trained the model to favour, if it has weights for them."""
    counts: CountedCatalogue | None = None
    """What the model's counts have read from the catalogue, or None if it has no such counts."""
    gates: tuple[GateSums, ...] = ()
    """The gates of the latest updates that led to this model, newest first."""

    @staticmethod
    def from_stored(fields: Mapping[str, Any]) -> "Card":
        """Parses an exported model's `config.json`, and raises `ValueError` if it is damaged."""
        return pydantic.TypeAdapter(Card).validate_python(migrations.export_card(fields))

    @property
    def suggests_baskets(self) -> bool:
        return any(reward.kind != "item" for reward in self.rewards)

    @property
    def trained_items(self) -> int:
        """The number of items, at the vocabulary's start, whose embeddings come from events."""
        return self.num_items - self.described_items

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.num_items, len(self.actions))

    def empty_history(self, rows: int, length: int = 0) -> AnyHistory:
        """Returns a batch of `rows` empty histories, padded to `length` or else the maximum."""
        length = length or self.policy.history_length
        return self.policy.traits.empty_history(rows, length, len(self.format.features))

    @property
    def most_k(self) -> int:
        """The number of top items that the exported program ranks. Shorter lists are prefixes."""
        return max(MOST_K, self.candidates.k)
