"""Batches of examples, in a seeded order that can resume."""

from collections.abc import Sequence

import grain
import numpy as np

from recpilot_jax.batch import Batch, History
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.targets import session_items, targets
from recpilot_jax.data.timeline import Rows, histories
from recpilot_jax.policy.config import PolicyConfig

SESSION_ITEMS = 64
"""The most items of a true session that the rewards see."""


class Examples:
    """Turns session numbers into arrays. Histories are no wider than the sessions given need."""

    def __init__(self, dataset: Dataset, config: PolicyConfig, sessions: Rows) -> None:
        self._dataset, self._config = dataset, config
        first, stop = dataset.timeline.known_span(*dataset.history_span(sessions))
        longest = int((stop - first).max(initial=1)) * (1 if config.history_features else 2)
        self._length = min(config.history_length, longest + -longest % 8)

    def history(self, sessions: Rows) -> History:
        data, features = self._dataset, self._config.history_features
        span = data.history_span(sessions)
        return histories(data.timeline, *span, data.tokens, self._length, features=features)

    def batch(self, numbers: Sequence[int] | Rows) -> Batch:
        data, sessions = self._dataset, np.asarray(numbers)
        steps = (data.timeline, *data.span(sessions), data.tokens)
        return Batch(
            self.history(sessions),
            targets(*steps, self._config.session_length),
            *session_items(*steps, SESSION_ITEMS),
        )


def training_batches(
    dataset: Dataset, config: PolicyConfig, sessions: Rows, batch_size: int, seed: int
) -> grain.DatasetIterator:
    """Endless, and shuffled anew for each epoch. `get_state` and `set_state` give its position."""
    batches = (
        grain.MapDataset.source(sessions)
        .shuffle(seed=seed)
        .repeat()
        .batch(batch_size, batch_fn=Examples(dataset, config, sessions).batch)
    )
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))
