"""The model's answer for each user of a log that has been read."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.data.ordering import OrderedLog
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.predictor import BATCH, Outputs, Predictor, Query
from recpilot_jax.model.records import RecordDict

Batch = list[tuple[str, Query]]


class TopLists(NamedTuple):
    """Some users' lists, best item first."""

    users: list[str]
    items: Int[np.ndarray, "users K"]
    """Places among the model's item ids. A list that runs out of items ends in -1."""
    scores: Float[np.ndarray, "users K"]


class LogPredictions:
    """Yields a record for each user of `events`, in order of their ids."""

    def __init__(
        self, predictor: Predictor, database: Database, layout: LogFormat, filters: ResolvedFilters
    ) -> None:
        self._predictor, self._layout, self._filters = predictor, layout, filters
        self._log = OrderedLog(database, layout, predictor.card.data, for_training=False)

    def __len__(self) -> int:
        return self._log.user_count

    def __iter__(self) -> Iterator[RecordDict]:
        return itertools.starmap(self._predictor.record, self._outputs())

    def lists(self) -> TopLists:
        """Returns every user's list, without making the records."""
        k, users = min(self._filters.k, len(self._predictor.bundle.item_ids)), []
        items, scores = np.full((len(self), k), -1), np.zeros((len(self), k))
        for row, (user, _, found) in enumerate(self._outputs()):
            users.append(user)
            own_items, own_scores = self._predictor.top_list(found, k)
            items[row, : len(own_items)], scores[row, : len(own_items)] = own_items, own_scores
        return TopLists(users, items, scores)

    def _outputs(self) -> Iterator[tuple[str, Query, Outputs]]:
        """Yields each user's outputs. The device has the next batch while this one's are used."""
        started = itertools.chain(self._started(), [([], {})])
        for (batch, outputs), _ in itertools.pairwise(started):
            for (user, query), found in zip(batch, self._predictor.finish(outputs), strict=False):
                yield user, query, found

    def batches(self) -> Iterator[Batch]:
        ids = self._log.item_ids()
        for events in self._log.parts():
            queries = self._predictor.queries(events, ids, self._layout, self._filters)
            asked = zip(self._log.user_ids(events), queries, strict=True)
            while batch := list(itertools.islice(asked, BATCH)):
                yield batch

    def _started(self) -> Iterator[tuple[Batch, dict[str, jax.Array]]]:
        for batch in self.batches():
            yield batch, self._predictor.start([query for _, query in batch])
