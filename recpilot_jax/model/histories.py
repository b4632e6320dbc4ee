"""Parses the histories of a request into sorted events, for the Python calls and the service.

It is plain Python, since opening DuckDB takes longer than the model does. A property test checks
that it gives the same events as the reader of logs.
"""

import dataclasses
import json
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.data.features import feature_indices
from recpilot_jax.data.ordering import Events, item_rank, never_earlier, session_hash
from recpilot_jax.data.reading.clock import ADVICE, Clock, own_offset
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import OTHER_ACTIONS, LogFormat
from recpilot_jax.data.reading.log import read_tables
from recpilot_jax.data.reading.parsing import action_indices, feature_fields
from recpilot_jax.data.reading.table import Table, name_key
from recpilot_jax.data.reading.times import LATEST, MINUTE, check_numbers
from recpilot_jax.errors import LONGEST_ID, RecPilotError
from recpilot_jax.model.card import Card
from recpilot_jax.model.item_index import ItemIndex, as_id
from recpilot_jax.model.log_reading import default_layout

_FIELDS = "item", "action", "time", "session"
_JSON_SCALARS = frozenset({str, int, float, type(None)})
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+", re.ASCII)
_LIST_OR_OBJECT = re.compile(r'\[.*\]|\{(".*|[\d,]+)\}', re.DOTALL)
_Row = list[str]
"""An event as strings: its history's index, its item, action, time, session and features."""


class ParsedHistories(NamedTuple):
    """The parsed events of a request's histories. A user's index is their history's position."""

    events: Events
    ids: list[str]
    """The item ids, indexed by the integers that stand for the items in `events`."""
    layout: LogFormat


class _Event(NamedTuple):
    user: int
    item: str
    action: int
    time: int
    utc_offset: int
    session: str
    features: list[str]


class _NeedsLogReader(RecPilotError):
    """An event has a value, such as `4 Mar 2025`, that needs the slower DuckDB log reader."""


class HistoryReader:
    """Parses histories with the action names, time zone and item ids of one model."""

    def __init__(self, card: Card, index: ItemIndex) -> None:
        self._card, self._index, self._clock = card, index, Clock(card.format.time_zone)
        self._actions = action_indices(card.format, card.actions)
        self._actions_by_key = {name_key(name): place for name, place in self._actions.items()}
        self._layout = dataclasses.replace(default_layout(card.format), leaves_out=(), date="")
        self._session_layout = dataclasses.replace(self._layout, sessions=card.format.sessions)

    def read(self, histories: Sequence[object], strict: bool = False) -> ParsedHistories | None:
        """Validates and sorts the histories' events. Returns None if there are no usable events.

        A date such as `4 Mar 2025`, or several items in one event, needs the slower DuckDB log
        reader. With `strict`, that reader is never used, and such a date is refused.
        """
        rows: list[_Row] = []
        for user, history in enumerate(histories):
            if not isinstance(history, Iterable):
                raise RecPilotError(f"A history is a list of events, not {history!r:.80}.")
            for event in history:
                rows.append([str(user), *self._texts(len(rows) + 1, event, strict)])
        layout = self._session_layout if any(row[4] for row in rows) else self._layout
        try:
            events = self._parse(rows, layout, strict)
        except _NeedsLogReader:
            if strict:
                raise
            events = self._parse_as_log(rows, layout)
        return self._sorted(events, layout, len(histories)) if events else None

    def _texts(self, number: int, event: object, strict: bool) -> list[str]:
        """Returns an event's item, action, time, session and features as text, empty if missing."""
        if not isinstance(event, Mapping):
            raise RecPilotError(
                f"The history, event {number}: an event is a mapping with an action, an item and "
                f"a time, not {event!r:.80}."
            )
        values, features = list(map(event.get, _FIELDS)), self._layout.features
        if features:  # Their names match as a log's columns do.
            by_key = {name_key(str(name)): value for name, value in event.items()}
            values += (by_key.get(name_key(name)) for name in features)
        if strict and not _JSON_SCALARS.issuperset(map(type, values)):
            for field, value in zip((*_FIELDS, *features), values, strict=True):
                if type(value) not in _JSON_SCALARS and (
                    field in _FIELDS or type(value) is not bool
                ):
                    raise RecPilotError(
                        f"The history, event {number}: the {field} is neither text nor a number."
                    )
        texts = list(map(as_id, values))
        if _NOT_TEXT.search(texts[0] + texts[3]):
            raise RecPilotError(f"The history, event {number}: an id is not valid text.")
        return texts

    def _parse(self, rows: list[_Row], layout: LogFormat, strict: bool) -> list[_Event]:
        try:
            earliest = check_numbers("", [row[3] for row in rows if row[3]][:1000])
        except RecPilotError as error:
            raise _NeedsLogReader(
                "The history's times could be dates or numbers of seconds. Give them in ISO 8601."
            ) from error
        if not strict and any(_LIST_OR_OBJECT.fullmatch(row[1]) for row in rows):
            raise _NeedsLogReader
        events = []
        for number, row in enumerate(rows, 1):
            try:
                if event := self._event(row, layout.sessions == "column", earliest):
                    events.append(event)
            except RecPilotError as error:
                raise type(error)(f"The history, event {number}: {error}.") from error
        return events

    def _event(self, row: _Row, needs_session: bool, earliest: int) -> _Event | None:
        """Validates one event. Returns None if the model's log format skips its action."""
        user, item, action, time, session, *features = row
        place = self._actions.get(action)
        if place is None and action:
            other = self._actions.get(OTHER_ACTIONS)
            place = self._actions_by_key.get(name_key(action.removesuffix(".0")), other)
        if place is not None and place < 0:
            return None
        given = item, action, time, session if needs_session else True
        if not all(given):
            raise RecPilotError(f"the {_FIELDS[given.index('')]} is missing")
        if max(len(item.encode()), len(session.encode())) > LONGEST_ID:
            raise RecPilotError(f"an id has over {LONGEST_ID:,} bytes")
        if _ROUNDED.fullmatch(item):
            raise RecPilotError(f"the id {item!r:.80} was rounded by being held as a number")
        if place is None:
            known = ", ".join(self._actions)
            raise RecPilotError(f"unknown action {action!r:.80}. The actions are {known}")
        microseconds = self._clock.microseconds(time)
        if microseconds is None or not earliest <= microseconds <= LATEST:
            raise _NeedsLogReader(f"cannot read the time {time!r:.80}. {ADVICE}")
        offset = own_offset(time) if self._layout.own_offsets else 0
        return _Event(
            int(user), item, place, microseconds, offset, session * needs_session, features
        )

    def _parse_as_log(self, rows: list[_Row], layout: LogFormat) -> list[_Event]:
        names = "user", *_FIELDS, *layout.features
        columns = [(name, f"event[{i}]") for i, name in enumerate(names, 1)]
        table = Table("The history", "given", columns, lambda row: f"event {row + 1}")
        features = ", ".join(f"coalesce({name}, '')" for name in feature_fields(layout))
        with connect() as database:
            given = "CREATE TABLE given AS SELECT unnest($1::JSON::VARCHAR[][]) AS event"
            database.execute(given, [json.dumps(rows)])
            read_tables(database, lambda: [table], layout, self._card.actions, None)
            events = database.rows(f"""SELECT "user"::INTEGER, item, action, time,
                coalesce(utc_offset, 0)::BIGINT * {MINUTE}, coalesce(session, ''), [{features}]
                FROM events ORDER BY row""")
        return list(map(_Event._make, events))

    def _sorted(self, events: list[_Event], layout: LogFormat, histories: int) -> ParsedHistories:
        """Sorts events by user and time, and breaks ties as training does when it reads a log."""
        users, given, actions, times, offsets, sessions, features = zip(*events, strict=True)
        items, config = self._index.match_histories(given, histories), self._card.data
        ids = sorted(set(items), key=lambda item: item_rank(config.seed, item))
        numbers = {item: number for number, item in enumerate(ids)}
        user, item = np.array(users, np.int32), np.array([numbers[x] for x in items], np.int32)
        action, time = np.array(actions, np.int8), np.array(times, np.int64)
        session = np.array([session_hash(x) if x else 0 for x in sessions], np.uint64)
        texts = list(zip(*features, strict=True))
        ties: Any = () if config.keep_file_order else (*texts[::-1], item, action, session)
        order = np.lexsort((*ties, time, user))
        day, hour = self._clock.days_and_hours(time, offsets)
        columns = user, item, action, time, day, session, hour, feature_indices(texts, len(events))
        return ParsedHistories(never_earlier(Events(*(x[order] for x in columns))), ids, layout)
