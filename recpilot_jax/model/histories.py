"""Parses the histories of a request into sorted events, for the Python calls and the service.

It is plain Python, since opening DuckDB takes longer than the model does. A property test checks
that it gives the same events as the reader of logs. Events are checked a column at a time, which
keeps the loops over them inside Python's built-in functions.
"""

import dataclasses
import functools
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from recpilot_jax.data.features import feature_indices
from recpilot_jax.data.ordering import Events, item_rank, never_earlier, session_hash
from recpilot_jax.data.reading.clock import ADVICE, Clock, own_offset
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import OTHER_ACTIONS, LogFormat
from recpilot_jax.data.reading.log import read_tables
from recpilot_jax.data.reading.parsing import action_indices, feature_fields
from recpilot_jax.data.reading.table import SPACES, Table, name_key
from recpilot_jax.data.reading.times import LATEST, MINUTE, check_numbers
from recpilot_jax.errors import LONGEST_ID, RecPilotError, require
from recpilot_jax.model.card import Card
from recpilot_jax.model.item_index import ItemIndex, as_id
from recpilot_jax.model.log_reading import default_layout

_FIELDS = "item", "action", "time", "session"
_JSON_SCALARS = frozenset({str, int, float, type(None)})
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+", re.ASCII)
_LIST_OR_OBJECT = re.compile(r'\[.*\]|\{(".*|[\d,]+)\}', re.DOTALL)
_Columns = Sequence[Sequence[Any]]
T = TypeVar("T")


class CheckedHistories(NamedTuple):
    """The valid events of a request's histories, as columns in the order given."""

    layout: LogFormat
    users: Sequence[int]
    """The position of each event's history in the request."""
    items: Sequence[str]
    actions: Sequence[int]
    times: Sequence[int]
    utc_offsets: Sequence[int]
    sessions: Sequence[str]
    features: Sequence[Sequence[str]]
    """Each event's values of the model's extra features."""


class ParsedHistories(NamedTuple):
    """The parsed events of a request's histories. A user's index is their history's position."""

    events: Events
    ids: list[str]
    """The item ids, indexed by the integers that stand for the items in `events`."""
    layout: LogFormat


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

    def layout(self, has_sessions: bool) -> LogFormat:
        """Returns the log format of a history whose events do or do not name their sessions."""
        return self._session_layout if has_sessions else self._layout

    def read(self, histories: Sequence[object], strict: bool = False) -> CheckedHistories:
        """Validates the histories' events, and drops those whose action the log format skips.

        A date such as `4 Mar 2025`, or several items in one event, needs the slower DuckDB log
        reader. With `strict`, that reader is never used, and such a date is refused.
        """
        users, events = list[int](), list[object]()
        for user, history in enumerate(histories):
            if not isinstance(history, Iterable):
                raise RecPilotError(f"A history is a list of events, not {history!r:.80}.")
            events += history
            users += [user] * (len(events) - len(users))
        texts = _naming_the_event(functools.partial(self._texts, strict), [events])
        layout = self.layout(has_sessions=any(texts[3]))
        try:
            checked = self._parse([users, *texts], layout, strict)
        except _NeedsLogReader:
            if strict:
                raise
            checked = self._parse_as_log([users, *texts], layout)
        return checked._replace(items=self._index.match_histories(checked.items, len(histories)))

    def sort(self, checked: CheckedHistories) -> ParsedHistories:
        """Sorts events by user and time, and breaks ties as training does when it reads a log."""
        layout, users, items, actions, times, offsets, sessions, features = checked
        config = self._card.data
        ids = sorted(set(items), key=functools.partial(item_rank, config.seed))
        numbers = dict(zip(ids, itertools.count()))
        hashes = {name: session_hash(name) if name else 0 for name in set(sessions)}
        user, action = np.array(users, np.int32), np.array(actions, np.int8)
        item = np.fromiter(map(numbers.get, items), np.int32)
        session, time = np.fromiter(map(hashes.get, sessions), np.uint64), np.array(times, np.int64)
        texts = list(zip(*features, strict=True))
        ties: Any = () if config.keep_file_order else (*texts[::-1], item, action, session)
        order = np.lexsort((*ties, time, user))
        day, hour = self._clock.days_and_hours(time, offsets)
        columns = user, item, action, time, day, session, hour, feature_indices(texts, len(user))
        return ParsedHistories(never_earlier(Events(*(x[order] for x in columns))), ids, layout)

    def _texts(self, strict: bool, events: Sequence[Any]) -> list[list[str]]:
        """Returns the items, actions, times, sessions and features as text, empty if missing."""
        if not all(issubclass(kind, Mapping) for kind in set(map(type, events))):
            raise RecPilotError(
                f"an event is a mapping with an action, an item and a time, not {events[0]!r:.80}"
            )
        columns = [[event.get(field) for event in events] for field in _FIELDS]
        if features := self._layout.features:  # Their names match as a log's columns do.
            keys = {name: name_key(str(name)) for name in set().union(*events)}
            by_key = [{keys[name]: value for name, value in event.items()} for event in events]
            columns += ([event.get(key) for event in by_key] for key in map(name_key, features))
        texts = []
        for field, column in zip((*_FIELDS, *features), columns, strict=True):
            kinds = set(map(type, column))
            if strict and kinds - _JSON_SCALARS - (set() if field in _FIELDS else {bool}):
                raise RecPilotError(f"the {field} is neither text nor a number")
            texts.append(_as_texts(column, kinds))
        require(not _NOT_TEXT.search("".join(texts[0] + texts[3])), "an id is not valid text")
        return texts

    def _parse(self, columns: _Columns, layout: LogFormat, strict: bool) -> CheckedHistories:
        """Parses the events' users and the columns of `_texts`, without DuckDB."""
        try:
            earliest = check_numbers("", list(filter(None, columns[3]))[:1000])
        except RecPilotError as error:
            raise _NeedsLogReader(
                "The history's times could be dates or numbers of seconds. Give them in ISO 8601."
            ) from error
        if not strict and any(map(_LIST_OR_OBJECT.fullmatch, set(columns[1]))):
            raise _NeedsLogReader
        return _naming_the_event(functools.partial(self._checked, layout, earliest), columns)

    def _checked(
        self, layout: LogFormat, earliest: int, *columns: Sequence[Any]
    ) -> CheckedHistories:
        places = {action: self._place(action) for action in set(columns[2])}
        if -1 in places.values():
            is_kept = [places[action] != -1 for action in columns[2]]
            columns = tuple(list(itertools.compress(column, is_kept)) for column in columns)
        users, items, actions, times, sessions, *features = columns
        has_sessions, ids = layout.sessions == "column", set(items)
        for field, column in zip(_FIELDS[: 3 + has_sessions], columns[1:], strict=False):
            if not all(column):
                raise RecPilotError(f"the {field} is missing")
        if max(map(len, map(str.encode, ids.union(sessions))), default=0) > LONGEST_ID:
            raise RecPilotError(f"an id has over {LONGEST_ID:,} bytes")
        if any(map(_ROUNDED.fullmatch, ids)):
            raise RecPilotError(f"the id {items[0]!r:.80} was rounded by being held as a number")
        if None in places.values():
            known = ", ".join(self._actions)
            raise RecPilotError(f"unknown action {actions[0]!r:.80}. The actions are {known}")
        moments: list[Any] = [self._clock.microseconds(time) for time in times]
        if None in moments or (moments and not earliest <= min(moments) <= max(moments) <= LATEST):
            raise _NeedsLogReader(f"cannot read the time {times[0]!r:.80}. {ADVICE}")
        return CheckedHistories(
            layout,
            users,
            items,
            [places[action] for action in actions],
            moments,
            list(map(own_offset, times)) if layout.own_offsets else [0] * len(times),
            sessions if has_sessions else [""] * len(times),
            list(zip(*features, strict=True)) or [()] * len(times),
        )

    def _place(self, action: str) -> Any:
        """Returns an action's index, -1 if the log format skips it, or None if it is unknown."""
        if action in self._actions or not action:
            return self._actions.get(action)
        other = self._actions.get(OTHER_ACTIONS)
        return self._actions_by_key.get(name_key(action.removesuffix(".0")), other)

    def _parse_as_log(self, texts: _Columns, layout: LogFormat) -> CheckedHistories:
        names = "user", *_FIELDS, *layout.features
        columns = [(name, f"event[{i}]") for i, name in enumerate(names, 1)]
        table = Table("The history", "given", columns, lambda row: f"event {row + 1}")
        features = ", ".join(f"coalesce({name}, '')" for name in feature_fields(layout))
        is_text = not _NOT_TEXT.search("".join(itertools.chain(*texts[1:])))
        require(is_text, "The history has a value that is not valid text.")
        rows = zip(*texts, strict=True)
        with connect() as database:
            given = "CREATE TABLE given AS SELECT unnest($1::JSON::VARCHAR[][]) AS event"
            database.execute(given, [json.dumps([[str(user), *rest] for user, *rest in rows])])
            read_tables(database, lambda: [table], layout, self._card.actions, None)
            events = database.rows(f"""SELECT "user"::INTEGER, item, action, time,
                coalesce(utc_offset, 0)::BIGINT * {MINUTE}, coalesce(session, ''), [{features}]
                FROM events ORDER BY row""")
        return CheckedHistories(layout, *(list(zip(*events, strict=True)) or [()] * 7))


def joined(requests: Sequence[CheckedHistories]) -> CheckedHistories:
    """Joins requests that have one history each and the same layout, numbering them in order."""
    own = (x._replace(users=[user] * len(x.users))[1:] for user, x in enumerate(requests))
    columns = (list(itertools.chain(*parts)) for parts in zip(*own, strict=True))
    return CheckedHistories(requests[0].layout, *columns)


def _as_texts(values: list[Any], kinds: set[type]) -> list[str]:
    """Returns `as_id` of each value, without a Python call for each if their `kinds` allow."""
    if kinds <= {str, int}:
        return list(map(str.strip, map(str, values), itertools.repeat(SPACES)))
    return [""] * len(values) if kinds == {type(None)} else list(map(as_id, values))


def _naming_the_event(parse: Callable[..., T], columns: _Columns) -> T:
    """Returns `parse(*columns)`. If that fails, it reports the first event that fails alone.

    So an error of `parse` need only be worded for columns of one event.
    """
    try:
        return parse(*columns)
    except RecPilotError:
        for number, event in enumerate(zip(*columns, strict=True), 1):
            try:
                parse(*([value] for value in event))
            except RecPilotError as error:
                raise type(error)(f"The history, event {number}: {error}.") from error
        raise
