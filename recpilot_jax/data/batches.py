"""Batches of examples, in a seeded order that can resume."""

import dataclasses
from collections.abc import Sequence

import grain
import numpy as np

from recpilot_jax.batch import Batch, History
from recpilot_jax.data.local_tokens import LocalTokens
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.targets import Steps, session_items, targets
from recpilot_jax.data.timeline import Rows, histories, spread
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.tokens import PAD

SESSION_ITEMS = 64
"""The most items of a true session that the rewards see."""


class Examples:
    """Turns session numbers into arrays. Histories are no wider than the sessions given need."""

    def __init__(self, dataset: Dataset, config: PolicyConfig, sessions: Rows) -> None:
        start, end = dataset.history_span(sessions)
        longest = int((end - start).max(initial=1)) * (1 if config.history_features else 2)
        length = min(config.history_length, longest + -longest % 8)
        self._dataset, self._config = dataset, dataclasses.replace(config, history_length=length)

    def history(
        self, sessions: Rows, random: np.random.Generator | None = None
    ) -> tuple[History, LocalTokens]:
        data, config = self._dataset, self._config
        history = histories(data.timeline, *data.history_span(sessions), data.tokens, config)
        dropout = config.item_dropout if config.copy_head else 0.0
        local = LocalTokens(np.asarray(history.tokens), data.tokens, dropout, random)
        return history._replace(tokens=local.history()), local

    def batch(
        self, numbers: Sequence[int] | Rows, random: np.random.Generator | None = None
    ) -> Batch:
        """Of each session, the steps whose items the policy can name."""
        data, sessions = self._dataset, np.asarray(numbers)
        history, local = self.history(sessions, random)
        row, step = spread(*data.span(sessions))
        token = local.to_local(row, data.timeline.item[step] + data.tokens.first_item)
        steps = Steps(*(x[token != PAD] for x in (row, data.timeline.action[step], token)))
        target = targets(steps, self._config.session_length)
        return Batch(history, target, *session_items(steps, SESSION_ITEMS))


def training_batches(
    dataset: Dataset, config: PolicyConfig, sessions: Rows, batch_size: int, seed: int
) -> grain.DatasetIterator:
    """Endless, and shuffled anew for each epoch. `get_state` and `set_state` give its position."""
    batches = (
        grain.MapDataset.source(sessions)
        .shuffle(seed=seed)
        .repeat()
        .batch(batch_size, batch_fn=list)
        .random_map(Examples(dataset, config, sessions).batch, seed=seed)
    )
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))
