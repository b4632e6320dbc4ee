"""Makes a recommendation record (ranked items and simulated sessions) for each user of a log."""

from collections.abc import Iterator

from recpilot_jax.data.ordering import OrderedLog
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.histories import ParsedHistories
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.queries import Query
from recpilot_jax.model.records import RecordDict


class LogPredictions:
    """Yields a recommendation record for each user in the table `events`, in order of user id."""

    def __init__(
        self, predictor: Predictor, database: Database, layout: LogFormat, filters: ResolvedFilters
    ) -> None:
        self._predictor, self._layout, self._filters = predictor, layout, filters
        self._log = OrderedLog(database, layout, predictor.card.data, for_training=False)

    def __len__(self) -> int:
        return self._log.user_count

    def __iter__(self) -> Iterator[RecordDict]:
        for query, outputs in self._predictor.runner.run_all(self.queries(), len(self)):
            yield self._predictor.records.record(query, outputs)

    def queries(self) -> Iterator[Query]:
        builder, ids = self._predictor.queries, self._log.item_ids()
        for events in self._log.parts():
            users, parsed = self._log.user_ids(events), ParsedHistories(events, ids, self._layout)
            yield from builder.from_events(users, parsed, self._filters, events.user[0])
