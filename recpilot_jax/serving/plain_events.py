"""Reads a request's history into ordered events without DuckDB, which is too slow to start.

It accepts fewer spellings of a time than the log's reader does. A property test checks that the two
agree on everything that this one accepts.
"""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.ordering import Events, item_rank, session_hash
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import funnel_places
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.data.reading.times import DAY, LATEST, check_numbers
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.card import Card
from recpilot_jax.model.histories import as_id, history_layout

_FIELDS = ("item", "action", "time", "session")
_SCALARS = (str, int, float, type(None))
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ROUNDED = re.compile(r"\d\.\d+[eE]\+\d+", re.ASCII)
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?", re.ASCII)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-][01]\d(:?[0-5]\d)?)?)?",
    re.ASCII,
)
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)


class Read(NamedTuple):
    """A parsed history, in the form that `Predictor.queries` takes."""

    events: Events
    ids: list[str]
    """The id of each item, at the number that `events` gives it."""
    layout: LogFormat


class _Event(NamedTuple):
    item: str
    action: int
    time: int
    session: int


class HistoryReader:
    """Parses histories by the action names and the time zone that a model was trained with."""

    def __init__(self, card: Card) -> None:
        self._config, self._places = card.data, funnel_places(card.format, card.actions)
        self._places_by_key = {name_key(name): place for name, place in self._places.items()}
        self._layouts = history_layout(card, False), history_layout(card, True)
        name = card.format.time_zone
        self._zone = datetime.UTC if name == "UTC" else zoneinfo.ZoneInfo(name)

    def read(self, history: Sequence[object]) -> Read | None:
        """Validates and sorts events from parsed JSON. Returns None if no event is left."""
        rows = [_texts(number, event) for number, event in enumerate(history, 1)]
        layout = self._layouts[any(session for *_, session in rows)]
        try:
            earliest = check_numbers("", [time for _, _, time, _ in rows if time][:1000])
        except RecPilotError as error:
            raise RecPilotError(
                "The history's times could be dates or numbers of seconds. Give them in ISO 8601."
            ) from error
        kept = []
        for number, row in enumerate(rows, 1):
            try:
                if event := self._event(*row, layout.sessions == "column", earliest):
                    kept.append(event)
            except RecPilotError as error:
                raise RecPilotError(f"The history, event {number}: {error}.") from error
        return self._ordered(kept, layout) if kept else None

    def _event(
        self, item: str, action: str, time: str, session: str, by_session: bool, earliest: int
    ) -> _Event | None:
        """Validates one event. Returns None if its action is one that the log's format ignores."""
        place = self._places.get(action)
        if place is None:
            place = self._places_by_key.get(name_key(action.removesuffix(".0")))
        if place is not None and place < 0:
            return None
        given = item, action, time, session or not by_session
        if not all(given):
            raise RecPilotError(f"the {_FIELDS[given.index('')]} is missing")
        if _ROUNDED.fullmatch(item):
            raise RecPilotError(f"the id {item!r:.80} was rounded by being held as a number")
        if place is None:
            known = ", ".join(self._places)
            raise RecPilotError(f"unknown action {action!r:.80}. The actions are {known}")
        microseconds = self._microseconds(time)
        if microseconds is None or not earliest <= microseconds <= LATEST:
            raise RecPilotError(
                f"cannot read the time {time!r:.80}. Give seconds or milliseconds since 1970, "
                "or ISO 8601 as in 2025-06-01T09:30:00Z"
            )
        return _Event(item, place, microseconds, session_hash(session) if by_session else 0)

    def _microseconds(self, time: str) -> int | None:
        """Parses a time into microseconds since 1970. A number's size tells its unit."""
        if _NUMBER.fullmatch(time):
            size = abs(number := float(time))
            unit = 1e6 if size < 1e11 else 1e3 if size < 1e14 else 1 if size < 1e17 else 1e-3
            return round(number * unit)
        if not _ISO.fullmatch(time):
            return None
        try:
            moment = datetime.datetime.fromisoformat(time)
        except ValueError:
            return None
        # Where the clocks change, DuckDB takes the later of a local time's two meanings.
        meanings = (moment.replace(tzinfo=moment.tzinfo or self._zone, fold=n) for n in (0, 1))
        return max(each - _EPOCH for each in meanings) // datetime.timedelta(microseconds=1)

    def _ordered(self, kept: list[_Event], layout: LogFormat) -> Read:
        items, actions, times, sessions = zip(*kept, strict=True)
        ids = sorted(set(items), key=lambda item: item_rank(self._config.seed, item))
        numbers = {item: number for number, item in enumerate(ids)}
        item = np.array([numbers[item] for item in items], np.int32)
        action, time = np.array(actions, np.int8), np.array(times, np.int64)
        session = np.array(sessions, np.uint64)
        ties = () if self._config.keep_file_order else (item, action, session)
        order = np.lexsort((*ties, time))
        columns = np.zeros_like(item), item, action, time, self._days(time), session
        return Read(Events(*(column[order] for column in columns)), ids, layout)

    def _days(self, time: Int[np.ndarray, "N"]) -> Int[np.ndarray, "N"]:
        """Returns the local calendar day of each time, counted from 1970."""
        if self._zone is datetime.UTC:
            return (time // DAY).astype(np.int32)
        seconds = (time // 10**6).tolist()
        days = [datetime.datetime.fromtimestamp(each, self._zone).toordinal() for each in seconds]
        return np.array(days, np.int32) - _EPOCH.toordinal()


def _texts(number: int, event: object) -> tuple[str, str, str, str]:
    """Returns an event's item, action, time and session as text, which is empty if missing."""
    where = f"The history, event {number}:"
    if not isinstance(event, dict):
        raise RecPilotError(f"{where} it is not an object with an action, an item and a time.")
    values = [event.get(field) for field in _FIELDS]
    for field, value in zip(_FIELDS, values, strict=True):
        if type(value) not in _SCALARS:
            raise RecPilotError(f"{where} the {field} is neither text nor a number.")
    item, action, time, session = map(as_id, values)
    require(not _NOT_TEXT.search(item + session), f"{where} an id is not valid text.")
    return item, action, time, session
