"""Batches of examples, in a seeded order that can resume."""

import dataclasses
import functools
import sys
from collections.abc import Iterator

import grain
import numpy as np

from recpilot_jax.batch import Batch, History
from recpilot_jax.data.local_tokens import LocalTokens
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.targets import Sessions, session_items, targets
from recpilot_jax.data.timeline import Rows, histories, spread
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.tokens import PAD

SESSION_ITEMS = 64
"""The most steps of a true session that the rewards see."""
BLOCK = 512
"""At least this many examples are made at once, since NumPy's overhead outweighs a small batch."""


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
        return history._replace(tokens=local.history), local

    def batch(self, sessions: Rows, random: np.random.Generator | None = None) -> Batch:
        """Of each session, the steps whose items the policy can name."""
        data = self._dataset
        history, local = self.history(sessions, random)
        row, step = spread(*data.span(sessions))
        token = local.to_local(row, data.timeline.item[step] + data.tokens.first_item)
        named, action = token != PAD, data.timeline.action[step]
        steps = Sessions(row[named], action[named], token[named], data.purchase)
        target = targets(steps, self._config.session_length)
        return Batch(history, target, *session_items(steps, SESSION_ITEMS))


def training_batches(
    dataset: Dataset,
    config: PolicyConfig,
    sessions: Rows,
    batch_size: int,
    seed: int,
    start: int = 0,
) -> Iterator[Batch]:
    """Endless, and shuffled anew for each epoch. Starting at a later batch costs nothing."""
    in_a_block = -(-BLOCK // batch_size)
    examples, size = Examples(dataset, config, sessions), batch_size * in_a_block

    # Grain's own shuffle would cost as much for each example as making it does.
    @functools.lru_cache(2)
    def shuffled(epoch: int) -> Rows:
        return np.random.default_rng([seed, epoch]).permutation(sessions)

    def block(number: int, random: np.random.Generator) -> Batch:
        epoch, place = np.divmod(number * size + np.arange(size), len(sessions))
        rows = [shuffled(e)[place[epoch == e]] for e in range(epoch[0], epoch[-1] + 1)]
        return examples.batch(np.concatenate(rows), random)

    blocks = grain.MapDataset.range(sys.maxsize).random_map(block, seed=seed)
    ahead = iter(blocks.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)))
    ahead.set_state({"next_index": start // in_a_block})
    first = start % in_a_block
    for history, *rest in ahead:
        for number in range(first, in_a_block):
            rows = slice(number * batch_size, (number + 1) * batch_size)
            yield Batch(History(*(x[rows] for x in history)), *(x[rows] for x in rest))
        first = 0
