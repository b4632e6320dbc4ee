"""The `Loader` interface for training batches, and a loader with one example in each row."""

import copy
import dataclasses
import functools
import itertools
import sys
from collections.abc import Iterator
from typing import Protocol

import grain
import numpy as np

from recpilot_jax.data.history_formats import HISTORY_FORMATS
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.targets import TargetSteps, distinct, session_items, targets
from recpilot_jax.data.timeline import Rows, spread
from recpilot_jax.policy.batch import AnyHistory, Batch, PackedBatch, rows_of
from recpilot_jax.policy.config import PolicyConfig

SESSION_ITEMS = 64
"""The GRPO rewards see at most this many (action, item) pairs of a ground-truth session."""
MOST_REPEATS = 8
BLOCK = 512
"""Training examples are built at least this many at a time, to amortise NumPy's overhead."""


class Loader(Protocol):
    """A source of training batches in a seeded order, which every training loop reads from."""

    @property
    def rows(self) -> int:
        """The number of rows in a batch, over all hosts."""

    def batches(self, start: int, folds: int, places: Rows) -> Iterator[Batch | PackedBatch]:
        """Yields batches for ever, from batch number `start`. `places` are this host's rows.

        Users are split into `folds` cross-validation folds, and batch n is of fold n % folds.
        """


class Examples:
    """Builds sessions' history and target arrays, padded to the longest history of `sessions`."""

    def __init__(self, dataset: Dataset, config: PolicyConfig, sessions: Rows) -> None:
        self._format, self._config = HISTORY_FORMATS[config.traits.history], config
        self._dataset = self._format.view(dataset)
        longest = self._format.most_tokens(int(self.steps(sessions).max(initial=1)))
        self.length = min(config.history_length, longest + -longest % 8)

    def steps(self, sessions: Rows) -> Rows:
        """Returns the length of the user's history before each session, in merged events."""
        start, end = self._dataset.history_span(sessions)
        return end - start

    def cut_to(self, length: int) -> "Examples":
        """Returns a copy of this example builder whose histories have at most `length` tokens."""
        narrower = copy.copy(self)
        narrower.length = min(length, self.length)
        return narrower

    def as_long_as(self, other: "Examples") -> "Examples":
        """Returns a copy that pads histories at least as far as `other`, to share its programs."""
        longer = copy.copy(self)
        longer.length = max(other.length, self.length)
        return longer

    def history(self, sessions: Rows) -> AnyHistory:
        return self._format.before(self._dataset, sessions, self.length)

    def batch(self, sessions: Rows) -> Batch:
        """Batches sessions. Targets omit out-of-vocabulary items that are not in their history."""
        data, history = self._dataset, self.history(sessions)
        row, step = spread(*data.target_span(sessions))
        token = data.timeline.item[step] + data.tokens.first_item
        action = data.timeline.action[step]
        named = token < data.tokens.size
        named[~named] = (np.asarray(history.tokens)[row[~named]] == token[~named, None]).any(-1)
        steps = distinct(TargetSteps(row[named], action[named], token[named], data.purchase))
        target = targets(steps, self._config.session_length)
        return Batch(history, target, *session_items(steps, SESSION_ITEMS))


def balanced_sessions(dataset: Dataset, browsing: bool) -> Rows:
    """Returns training session indices, repeating those with a purchase to make up about half.

    Only sessions with a purchase are tested, so they must not be drowned out. Sessions with no
    purchase are included only if `browsing` is true.
    """
    sessions, buying = (dataset.training_sessions(browsing=b) for b in (browsing, False))
    repeats = min(round(len(sessions) / len(buying)) - 2, MOST_REPEATS)
    return np.concatenate([sessions, *[buying] * repeats])


@dataclasses.dataclass(frozen=True)
class ExampleLoader:
    """A `Loader` with one history and its next session in each row, shuffled for each epoch."""

    dataset: Dataset
    config: PolicyConfig
    sessions: Rows
    rows: int
    seed: int

    def batches(self, start: int, folds: int, places: Rows) -> Iterator[Batch]:
        examples = Examples(self.dataset, self.config, self.sessions)
        streams = [
            self._of_fold(examples, some, places, len(range(fold, start, folds)))
            for fold, some in enumerate(self.dataset.by_fold(self.sessions, folds))
        ]
        return (next(streams[number % folds]) for number in itertools.count(start))

    def _of_fold(
        self, examples: Examples, sessions: Rows, places: Rows, start: int
    ) -> Iterator[Batch]:
        in_a_block = -(-BLOCK // len(places))
        size, own = self.rows * in_a_block, np.add.outer(self.rows * np.arange(in_a_block), places)

        # Grain's own shuffle would cost as much for each example as making it does.
        @functools.lru_cache(2)
        def shuffled(epoch: int) -> Rows:
            return np.random.default_rng([self.seed, epoch]).permutation(sessions)

        def block(number: int) -> Batch:
            epoch, place = np.divmod(number * size + own.ravel(), len(sessions))
            rows = [shuffled(e)[place[epoch == e]] for e in range(epoch[0], epoch[-1] + 1)]
            return examples.batch(np.concatenate(rows))

        blocks = grain.MapDataset.range(sys.maxsize).map(block)
        options = grain.ReadOptions(num_threads=1, prefetch_buffer_size=2)
        ahead, first = iter(blocks.to_iter_dataset(options)), start % in_a_block
        ahead.set_state({"next_index": start // in_a_block})
        for examples_of_block in ahead:
            for number in range(first, in_a_block):
                yield rows_of(
                    examples_of_block, slice(number * len(places), (number + 1) * len(places))
                )
            first = 0
