"""Converts between stored events and those of a request or a log."""

import itertools
import operator
import time
from collections.abc import Sequence
from typing import Any

from recpilot_jax.data.reading.clock import shown_time
from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.parsing import feature_fields
from recpilot_jax.data.reading.times import DAY, MINUTE
from recpilot_jax.errors import LONGEST_ID, require
from recpilot_jax.model.forgotten import forgotten_among, read_forgotten
from recpilot_jax.model.histories import CheckedHistories
from recpilot_jax.model.item_index import warn_of_unknown
from recpilot_jax.model.log_reading import read_any_log
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.serving.histories.store import HistoryStore, StoredEvent, Write

USERS_AT_ONCE = 500


def to_store(predictor: Predictor, events: Sequence[object]) -> list[StoredEvent]:
    """Validates the events of a request as a history's are, and returns them as they are stored."""
    own = predictor.queries.reader.read([events], strict=True)
    is_missing = predictor.card.format.sessions == "column" and not all(own.sessions)
    require(not is_missing, "An event has no session, which this model's log had.")
    # A far-off event would stay its user's latest for good.
    latest = max(own.times, default=0)
    require(latest < time.time() * 10**6 + DAY, f"An event is in the future: {shown_time(latest)}.")
    longest = max(map(len, itertools.chain(*own.features)), default=0)
    require(longest <= LONGEST_ID, f"A feature's value has over {LONGEST_ID:,} characters.")
    columns = own.times, own.utc_offsets, own.actions, own.items, own.sessions, own.features
    return [_stored(predictor, *event) for event in zip(*columns, strict=True)]


def _stored(predictor: Predictor, *event: Any) -> StoredEvent:
    card, (moment, offset, action, item, session, values) = predictor.card, event
    features = itertools.chain(*zip(card.format.features, values, strict=True))
    return moment, offset, card.actions[action], item, session, *features


def from_store(
    predictor: Predictor, events: Sequence[StoredEvent], now: int | None
) -> CheckedHistories:
    """Returns the stored events up to `now` as a history, without actions that the model lacks."""
    card = predictor.card
    places = dict(zip(card.actions, itertools.count()))
    events = [event for event in events if event[2] in places and (now is None or event[0] <= now)]
    times, offsets, actions, items, sessions, *_ = [*zip(*events, strict=False)] or [()] * 5
    features: Sequence[Sequence[str]] = [()] * len(events)
    if names := card.format.features:
        given = (dict(zip(event[5::2], event[6::2], strict=True)) for event in events)
        features = [[own.get(name, "") for name in names] for own in given]
    layout = predictor.queries.reader.layout(has_sessions=all(sessions))
    numbers, users = list(map(places.__getitem__, actions)), [0] * len(events)
    return CheckedHistories(layout, users, items, numbers, times, offsets, sessions, features)


def fill(
    store: HistoryStore, predictor: Predictor, log: Any, options: ReadOptions
) -> tuple[int, int]:
    """Adds a log's events to the store, except those of erased or forgotten users.

    It returns the numbers of the events that were new to the store, and of the log's users.
    """
    forgotten, added, users = read_forgotten(predictor.bundle.folder), 0, 0
    with connect(options.memory_limit) as database:
        layout = read_any_log(database, log, predictor.card, options)
        warn_of_unknown(predictor.index.match_events(database, layout, "the log"), "the log")
        features = ", ".join(f"coalesce({name}, '')" for name in feature_fields(layout))
        found = database.execute(f"""SELECT "user", time,
            coalesce(utc_offset, 0)::BIGINT * {MINUTE}, action, item, coalesce(session, ''),
            [{features}] FROM events ORDER BY "user", time, row""")
        rows = itertools.chain.from_iterable(iter(lambda: found.fetchmany(2**14), []))
        writes = (
            Write("fill", user, [_stored(predictor, *x[1:]) for x in [*own][-store.kept_events :]])
            for user, own in itertools.groupby(rows, operator.itemgetter(0))
        )
        while some := list(itertools.islice(writes, USERS_AT_ONCE)):
            gone, users = forgotten_among(forgotten, (x.user for x in some)), users + len(some)
            if kept := [write for write in some if write.user not in gone]:
                added += sum(written.added for written in store.write(kept))
    return added, users
