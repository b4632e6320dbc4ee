"""Raw histories in, trajectory records out."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from recpilot_jax.data.reading.database import MEMORY_LIMIT, connect
from recpilot_jax.model.filters import Filters
from recpilot_jax.model.histories import Event, read_any_log, read_histories
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.records import Record
from recpilot_jax.storage.paths import locate


class Recommender:
    """An exported policy. The same history always gets the same answer.

    Every call lists `k` candidates, by default as many as the export's config says. Candidates and
    trajectories name only items in `allow`, if it is given, none in `deny`, and with `deny_bought`
    none that the history has a purchase of.
    """

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._predictor = Predictor(locate(folder))

    def recommend(
        self,
        history: Iterable[Event],
        user: str = "",
        *,
        k: int | None = None,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] | None = None,
        deny_bought: bool = False,
    ) -> Record:
        """The trajectory record for one history, which may be empty and in any order."""
        asked = {user: history}
        return self.recommend_many(asked, k=k, allow=allow, deny=deny, deny_bought=deny_bought)[0]

    def recommend_many(
        self,
        histories: Mapping[str, Iterable[Event]],
        *,
        k: int | None = None,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] | None = None,
        deny_bought: bool = False,
    ) -> list[Record]:
        """A record for each user, in the order given."""
        predictor = self._predictor
        filters = predictor.filters(Filters(k, allow, deny, deny_bought))
        with connect() as database:
            layout = read_histories(database, histories.values(), predictor.card)
            records = LogPredictions(predictor, database, layout, filters)
            answered = {int(record["user"]): record for record in records}
        if empty := set(range(len(histories))) - answered.keys():
            visitor = predictor.new_visitor(filters)
            found = predictor.finish(predictor.start([visitor]))[0]
            answered |= {number: predictor.record("", visitor, found) for number in empty}
        return [answered[number] | {"user": str(user)} for number, user in enumerate(histories)]

    def recommend_log(
        self,
        log: Any,
        format: str | None = None,
        *,
        k: int | None = None,
        allow: Iterable[str] | None = None,
        deny: Iterable[str] | None = None,
        deny_bought: bool = False,
        skip_bad_rows: bool = False,
        memory_limit: str = MEMORY_LIMIT,
        **options: Any,
    ) -> Iterator[Record]:
        """A record for each user of a log, by id, from all of that user's events.

        The log and the options are as for `prepare_log`. With no `format`, the log is read as the
        training log was, or else has the default columns.
        """
        predictor = self._predictor
        filters = predictor.filters(Filters(k, allow, deny, deny_bought))
        with connect(memory_limit) as database:
            card = predictor.card
            layout = read_any_log(database, log, card, format, options, skip_bad_rows)
            yield from LogPredictions(predictor, database, layout, filters)
