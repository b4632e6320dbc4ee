"""An external sort of the log's events, in partitions of whole users that each fit in memory."""

import functools
import glob
import hashlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.config import DataConfig
from recpilot_jax.data.features import feature_indices
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.database import Database, literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.parsing import feature_fields
from recpilot_jax.data.timeline import Column

BYTES_FOR_AN_EVENT = 1000
"""The memory budgeted per event when the log is partitioned. Sessionising uses about a fifth."""
_PRIME = 2**31 - 1


class Events(NamedTuple):
    """All the events of some users, sorted by user and then by time."""

    user: Column
    item: Column
    action: Column
    time: Column
    day: Column
    session: Column
    """A hash of each event's session id, as the log's session column gives it."""
    hour: Column
    features: Float[np.ndarray, "N C"]
    split: Column | None = None
    """Each event's split (train, validation or test), if the log has a column that gives it."""

    def only(self, kept: np.ndarray) -> "Events":
        """Returns the events that a mask or a list of indices selects."""
        return Events._make(None if column is None else column[kept] for column in self)


def never_earlier(events: Events) -> Events:
    """Makes each user's day numbers non-decreasing, which mixed UTC offsets can break."""
    if not ((np.diff(events.day) < 0) & (np.diff(events.user) == 0)).any():
        return events
    apart = events.user.astype(np.int64) << 20
    return events._replace(day=(np.maximum.accumulate(apart + events.day) - apart).astype(np.int32))


class OrderedLog:
    """The log's events with users and items numbered, to be read in sorted partitions.

    Users are numbered in order of id. Items are numbered by a seeded hash, so that ties between
    scores are not broken by id or by popularity.
    """

    def __init__(
        self, database: Database, layout: LogFormat, config: DataConfig, *, for_training: bool
    ) -> None:
        self.database = database
        self._folder = database.scratch / "parts"
        # A hash orders events with the same time stamp. In training it includes the user and the
        # time, or tied items would always have the same order, which a model could learn. At
        # inference it includes neither, so that equal histories get equal recommendations.
        salt = f"(users.key + abs(time) % {_PRIME} * 48271) % {_PRIME}" if for_training else "1"
        tie = f"(items.key * ({salt}) % {_PRIME})::INTEGER"

        def key(column: str) -> str:
            return f"(md5_number_lower('{config.seed}/tie/' || {column}) % {_PRIME})::BIGINT AS key"

        session = "md5_number_lower(session)" if layout.sessions == "column" else "0::TINYINT"
        self._ties = "tie" if config.keep_file_order else "session_hash, action, tie, item_number"
        self._split = "split," if layout.split else ""
        self._features = feature_fields(layout)
        size = database.memory // BYTES_FOR_AN_EVENT
        database.execute(f"""
            CREATE TABLE users AS
                SELECT "user", n, {key("counted.user")},
                    ((sum(n) OVER (ORDER BY "user") - n) // {size})::INTEGER AS part
                FROM (SELECT "user", count(*) AS n FROM events GROUP BY 1) counted ORDER BY 1;
            CREATE TABLE items AS SELECT item, n, {key("item")}
                FROM (SELECT item, count(*) AS n FROM events GROUP BY 1)
                ORDER BY md5_number(concat_ws('/', {config.seed}, 'item', item));
            COPY (
                SELECT users.rowid::INTEGER AS user_number, items.rowid::INTEGER AS item_number,
                    action, time, {times.day(layout)} AS day, {session} AS session_hash,
                    {times.hour(layout)} AS hour, {"".join(f"{name}, " for name in self._features)}
                    {"row" if config.keep_file_order else tie} AS tie, {self._split} part
                FROM events JOIN users USING ("user") JOIN items USING (item)
            ) TO {literal(self._folder)} (FORMAT parquet, PARTITION_BY part);
            DROP VIEW events; DROP TABLE read""")

    def item_ids(self) -> list[str]:
        return [item for (item,) in self.database.rows("SELECT item FROM items")]

    def user_ids(self, events: Events) -> list[str]:
        first, last = events.user[[0, -1]]
        query = f"SELECT users.user FROM users WHERE rowid BETWEEN {first} AND {last}"
        return [user for (user,) in self.database.rows(query)]

    @functools.cached_property
    def user_count(self) -> int:
        return self.database.row("SELECT count(*) FROM users")[0]

    def parts(self) -> Iterator[Events]:
        features = ", ".join(self._features)
        ties = self._ties + "".join(f", {name} NULLS FIRST" for name in self._features)
        for (part,) in self.database.rows("SELECT DISTINCT part FROM users ORDER BY 1"):
            query = f"""SELECT user_number, item_number, action, time, day, session_hash, hour,
                {self._split} {features} FROM {self.relation(part)}
                ORDER BY user_number, time, {self._split} {ties}"""
            found = self.database.execute(query).fetchnumpy()
            texts = [found.pop(name).tolist() for name in self._features]
            split = found.pop("split", None)
            places = feature_indices(texts, len(found["time"]))
            yield never_earlier(Events._make([*map(np.asarray, found.values()), places, split]))

    def relation(self, part: int | str = "*") -> str:
        """Returns SQL that reads the events of one partition of users, or by default all events."""
        pattern = f"{glob.escape(str(self._folder))}/part={part}/*"
        return f"read_parquet({literal(pattern)}, hive_partitioning = false)"


@functools.lru_cache(2**16)
def item_rank(seed: int, item: str) -> int:
    """Returns the sort key that orders items with the same time stamp at inference."""
    tie = (_md5_number(f"{seed}/tie/{item}") >> 64) % _PRIME
    return tie << 128 | _md5_number(f"{seed}/item/{item}")


def session_hash(session: str) -> int:
    return _md5_number(session) >> 64


def _md5_number(text: str) -> int:
    """Computes DuckDB's `md5_number`, of which its `md5_number_lower` is the top 64 bits."""
    return int.from_bytes(hashlib.md5(text.encode(), usedforsecurity=False).digest(), "little")
