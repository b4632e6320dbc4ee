"""An export's `config.json`, which defines the model except for its weights and item ids."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import pydantic

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.policy.baskets import SteeredBy
from recpilot_jax.policy.batch import AnyHistory
from recpilot_jax.policy.config import CandidateConfig, PolicyConfig
from recpilot_jax.policy.tokens import Tokens
from recpilot_jax.storage import migrations

MOST_K = 100
"""The number of items that an export's sampler ranks."""
PATHS = 10
"""The number of items for which the sampler finds a session that ends in them, in one call."""


@dataclasses.dataclass(frozen=True)
class LearntFrom:
    """A description of the sessions that a model was trained on."""

    all_sessions: bool
    """Whether nothing was held out, so that the model has not been tested."""
    sessions: int
    events: int
    first_day: str
    last_day: str
    last_time: str = ""
    """The time of the last event, or empty if only its day was stored."""
    record: str = ""
    """The digest of the run's record of the purchases, as `model/learnt.py` stores it."""
    test_days: int = 0
    """The number of whole days that the test had, under a split by time."""


@dataclasses.dataclass(frozen=True)
class Card:
    """The settings and origin of an exported model."""

    policy: PolicyConfig
    candidates: CandidateConfig
    data: DataConfig
    format: LogFormat
    """The format of the log that it was trained on."""
    actions: tuple[str, ...]
    num_items: int
    opens_with_purchase: bool
    seed: int
    made_up_data: bool
    stage: str
    """`sl`, `grpo` or `imported`."""
    step: int
    validation_ndcg: float | None
    described_items: int = 0
    """The number of items, at the vocabulary's end, whose embeddings came from text alone."""
    learnt_from: LearntFrom | None = None
    """The part of the log that the model was trained on, if that was stored."""
    rewards: tuple[SteeredBy, ...] = ()
    """The user's rewards, if GRPO gave the network weights that steer by them."""

    @staticmethod
    def from_stored(fields: Mapping[str, Any]) -> "Card":
        """Checks a stored card's fields, and raises `ValueError` if they are damaged."""
        return pydantic.TypeAdapter(Card).validate_python(migrations.export_card(fields))

    @property
    def suggests_baskets(self) -> bool:
        return any(reward.kind != "item" for reward in self.rewards)

    @property
    def tokens(self) -> Tokens:
        return Tokens(self.num_items, len(self.actions))

    def empty_history(self, rows: int, length: int = 0) -> AnyHistory:
        """Returns rows with no steps, by default as long as a history can be."""
        length = length or self.policy.history_length
        return self.policy.traits.empty_history(rows, length, len(self.format.features))

    @property
    def most_k(self) -> int:
        """The number of items that the program ranks. Any shorter list is cut from those."""
        return max(MOST_K, self.candidates.k)
