"""Sorting `events` by user and time, and handing them over a few users at a time."""

import functools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.timeline import Column

BYTES_FOR_AN_EVENT = 1000
"""Of the memory limit, when sizing parts. Making sessions peaks at about a fifth of this."""


class Events(NamedTuple):
    """All the events of some users, by user and then by time."""

    user: Column
    item: Column
    action: Column
    time: Column
    day: Column
    session: Column
    """A hash of the user and the log's own session id."""


class OrderedLog:
    """Users are numbered in order of id. Items are numbered by a seeded hash, so that a tie
    between scores says nothing of ids or of popularity."""

    def __init__(
        self, database: Database, layout: LogFormat, config: DataConfig, *, for_training: bool
    ) -> None:
        self._database = database
        own_session = layout.sessions == "column"
        # In training the hash takes in the user and time, or tied items would have one order
        # everywhere and a model could learn it. At inference it leaves them out, so that an answer
        # depends on the history and not on whose it is.
        salt = '"user", time, ' if for_training else ""
        tie = f"md5_number_lower(concat_ws('/', {config.seed}, {salt}item))"
        ties = "row" if config.keep_file_order else f"{'session, ' * own_session}action, {tie}"
        session = 'hash("user", session)' if own_session else "0::TINYINT"
        database.execute(f"""
            CREATE TABLE users AS
                SELECT "user", count(*) AS events FROM events GROUP BY 1 ORDER BY 1;
            CREATE TABLE items AS FROM (SELECT DISTINCT item FROM events)
                ORDER BY md5_number(concat_ws('/', {config.seed}, 'item', item));
            CREATE TABLE ordered AS
                SELECT users.rowid::INTEGER AS user_number, items.rowid::INTEGER AS item_number,
                    action, time, {times.day(layout)} AS day, {session} AS session_hash
                FROM events JOIN users USING ("user") JOIN items USING (item)
                ORDER BY user_number, time, {ties};
            DROP VIEW events; DROP TABLE read""")

    def item_ids(self) -> list[str]:
        return [item for (item,) in self._database.rows("SELECT item FROM items")]

    def user_ids(self, events: Events) -> list[str]:
        query = f"FROM users WHERE rowid BETWEEN {events.user[0]} AND {events.user[-1]}"
        return [user for user, _ in self._database.rows(query)]

    @functools.cached_property
    def last_day(self) -> int:
        return self._database.row("SELECT max(day) FROM ordered")[0]

    def parts(self) -> Iterator[Events]:
        """A user is never cut in two."""
        ends = self._database.execute("SELECT events FROM users").fetchnumpy()["events"].cumsum()
        size = self._database.memory // BYTES_FOR_AN_EVENT
        first = 0
        while first < len(ends):
            last = int(np.searchsorted(ends, (ends[first - 1] if first else 0) + size))
            query = f"FROM ordered WHERE user_number BETWEEN {first} AND {last}"
            yield Events(*map(np.asarray, self._database.execute(query).fetchnumpy().values()))
            first = last + 1
