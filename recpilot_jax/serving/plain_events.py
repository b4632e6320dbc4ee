"""Reads a request's history into ordered events without DuckDB, which is too slow to start.

It accepts fewer spellings of a time than the log's reader does. A property test checks that the two
agree on everything that this one accepts.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.data.features import feature_places
from recpilot_jax.data.ordering import Events, item_rank, never_earlier, session_hash
from recpilot_jax.data.reading.clock import ADVICE, Clock, own_offset
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.parsing import funnel_places
from recpilot_jax.data.reading.table import name_key
from recpilot_jax.data.reading.times import LATEST, check_numbers
from recpilot_jax.errors import LONGEST_ID, RecPilotError
from recpilot_jax.model.card import Card
from recpilot_jax.model.histories import as_id, feature_values, history_layout

_FIELDS = ("item", "action", "time", "session")
_SCALARS = frozenset({str, int, float, type(None)})
_NOT_TEXT = re.compile("[\0\ud800-\udfff]")
_ROUNDED = re.compile(r"\d[.,]\d+[eE]\+\d+", re.ASCII)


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
    offset: int
    session: int
    features: list[str]


class HistoryReader:
    """Parses histories by the action names and the time zone that a model was trained with."""

    def __init__(self, card: Card) -> None:
        self._config, self._places = card.data, funnel_places(card.format, card.actions)
        self._places_by_key = {name_key(name): place for name, place in self._places.items()}
        self._layouts = history_layout(card, False), history_layout(card, True)
        self._clock, self._features = Clock(card.format.time_zone), card.format.features

    def read(self, history: Sequence[object]) -> Read | None:
        """Validates and sorts events from parsed JSON. Returns None if no event is left."""
        rows = [_texts(number, event, self._features) for number, event in enumerate(history, 1)]
        layout = self._layouts[any(session for _, _, _, session, *_ in rows)]
        try:
            earliest = check_numbers("", [time for _, _, time, *_ in rows if time][:1000])
        except RecPilotError as error:
            raise RecPilotError(
                "The history's times could be dates or numbers of seconds. Give them in ISO 8601."
            ) from error
        kept = []
        for number, row in enumerate(rows, 1):
            try:
                if event := self._event(row, layout.sessions == "column", earliest):
                    kept.append(event)
            except RecPilotError as error:
                raise _fault(number, error) from error
        return self._ordered(kept, layout) if kept else None

    def _event(self, texts: list[str], by_session: bool, earliest: int) -> _Event | None:
        """Validates one event. Returns None if its action is one that the log's format ignores."""
        item, action, time, session, *features = texts
        place = self._places.get(action)
        if place is None:
            place = self._places_by_key.get(name_key(action.removesuffix(".0")))
        if place is not None and place < 0:
            return None
        given = item, action, time, session or not by_session
        if not all(given):
            raise RecPilotError(f"the {_FIELDS[given.index('')]} is missing")
        if max(len(item.encode()), len(session.encode())) > LONGEST_ID:
            raise RecPilotError(f"an id has over {LONGEST_ID:,} bytes")
        if _ROUNDED.fullmatch(item):
            raise RecPilotError(f"the id {item!r:.80} was rounded by being held as a number")
        if place is None:
            known = ", ".join(self._places)
            raise RecPilotError(f"unknown action {action!r:.80}. The actions are {known}")
        microseconds = self._clock.microseconds(time)
        if microseconds is None or not earliest <= microseconds <= LATEST:
            raise RecPilotError(f"cannot read the time {time!r:.80}. {ADVICE}")
        offset = own_offset(time) if self._layouts[0].own_offsets else 0
        hashed = session_hash(session) if by_session else 0
        return _Event(item, place, microseconds, offset, hashed, features)

    def _ordered(self, kept: list[_Event], layout: LogFormat) -> Read:
        items, actions, times, offsets, sessions, features = zip(*kept, strict=True)
        ids = sorted(set(items), key=lambda item: item_rank(self._config.seed, item))
        numbers = {item: number for number, item in enumerate(ids)}
        item = np.array([numbers[item] for item in items], np.int32)
        action, time = np.array(actions, np.int8), np.array(times, np.int64)
        session, texts = np.array(sessions, np.uint64), list(zip(*features, strict=True))
        ties: Any = () if self._config.keep_file_order else (*texts[::-1], item, action, session)
        order = np.lexsort((*ties, time))
        day, hour = self._clock.days_and_hours(time, offsets)
        places = feature_places(texts, len(kept))
        columns = np.zeros_like(item), item, action, time, day, session, hour, places
        return Read(never_earlier(Events(*(column[order] for column in columns))), ids, layout)


def _texts(number: int, event: object, features: Sequence[str]) -> list[str]:
    """Returns an event's item, action, time, session and features as text, empty if missing."""
    if not isinstance(event, dict):
        raise _fault(number, "it is not an object with an action, an item and a time")
    values = list(map(event.get, _FIELDS))
    if features:
        values += feature_values(event, features)
    if not _SCALARS.issuperset(map(type, values)):
        for field, value in zip((*_FIELDS, *features), values, strict=True):
            if type(value) not in _SCALARS and (field in _FIELDS or type(value) is not bool):
                raise _fault(number, f"the {field} is neither text nor a number")
    texts = list(map(as_id, values))
    if _NOT_TEXT.search(texts[0] + texts[3]):
        raise _fault(number, "an id is not valid text")
    return texts


def _fault(number: int, cause: object) -> RecPilotError:
    return RecPilotError(f"The history, event {number}: {cause}.")
