"""The key-value stores that hold histories: a SQLite file, or a Redis or Valkey server."""

import contextlib
import sqlite3
import urllib.parse
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Protocol

from recpilot_jax.errors import RecPilotError
from recpilot_jax.errors.extras import import_extra
from recpilot_jax.storage.paths import locate
from recpilot_jax.storage.sqlite import BUSY_TIMEOUT_SECONDS, SqliteFile, StoreError

VERSION, MARK = 1, b"RPhi"
REDIS_SCHEMES = "redis://", "rediss://", "valkey://", "valkeys://", "unix://"
REDIS_SECONDS = 2.0
"""A Redis server that takes longer to connect or to answer counts as down."""
Values = list[bytes | None]
Change = Callable[[Values], dict[str, bytes]]
"""Given some keys' values, returns the new values of those that change. It may be called again."""


class Backend(Protocol):
    """A key-value store. Its calls raise `StoreError` while it is down."""

    name: str
    """The store's path or address, with no password."""
    is_local: bool
    """Whether `get` returns within microseconds, and so may be called on the event loop."""

    def get(self, keys: Sequence[str]) -> Values: ...

    def change(self, keys: Sequence[str], change: Change) -> None:
        """Reads and writes the keys atomically, and returns once the store has the new values."""

    def scrub(self, whole: bool) -> None:
        """Removes old values from the store's journal, and if `whole` from all of its files."""


def open_backend(address: str) -> Backend:
    if address.startswith(REDIS_SCHEMES):
        return Redis(address)
    if not isinstance(path := locate(address), Path):
        raise RecPilotError("Histories are kept in a local file or in Redis, and not in a bucket.")
    return Sqlite(path)


class Sqlite:
    """A file with a write-ahead log, so that a read never waits for a write."""

    is_local = True

    def __init__(self, path: Path) -> None:
        table = "CREATE TABLE histories (key TEXT PRIMARY KEY, value BLOB)"
        self.name, self._file = str(path), SqliteFile(path, "histories", MARK, VERSION, [table])
        self._run("PRAGMA journal_mode = WAL")
        self._reader = sqlite3.connect(path, 0.1, isolation_level=None, check_same_thread=False)
        self.get([""])

    def get(self, keys: Sequence[str]) -> Values:
        with self._file.failing_as_a_store():
            return _values(self._reader, keys)

    def change(self, keys: Sequence[str], change: Change) -> None:
        with self._file.writing() as database:
            changed = change(_values(database, keys)).items()
            database.executemany("REPLACE INTO histories VALUES (?, ?)", changed)

    def scrub(self, whole: bool) -> None:
        if whole:
            self._run("VACUUM")
        if self._run("PRAGMA wal_checkpoint(TRUNCATE)")[0]:
            raise StoreError(f"Another program keeps reading {self.name}. Erase the user again.")

    def _run(self, statement: str) -> Any:
        with self._file.failing_as_a_store():
            database = sqlite3.connect(self._file.path, BUSY_TIMEOUT_SECONDS, isolation_level=None)
            with contextlib.closing(database):
                return database.execute(statement).fetchone()


def _values(database: sqlite3.Connection, keys: Sequence[str]) -> Values:
    query = "SELECT max(value) FROM histories WHERE key = ?"
    return [database.execute(query, (key,)).fetchall()[0][0] for key in keys]


class Redis:
    """A Redis or Valkey server, which several services may share."""

    is_local = False

    def __init__(self, address: str) -> None:
        self._redis = redis = import_extra("redis", "redis")
        try:
            parts = urllib.parse.urlsplit(address)
            self.name = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
            self._client = redis.Redis.from_url(
                address.replace("valkey", "redis", address.startswith("valkey")),
                socket_timeout=REDIS_SECONDS,
                socket_connect_timeout=REDIS_SECONDS,
            )
            with self._failing_as_a_store():
                self._client.ping()
        except (ValueError, TypeError) as error:  # Its text might quote the password.
            usage = "redis://[:PASSWORD@]HOST:PORT/DATABASE"
            raise RecPilotError(f"The address of the histories is not {usage}.") from error

    def get(self, keys: Sequence[str]) -> Values:
        with self._failing_as_a_store():
            return self._client.mget(keys)

    def change(self, keys: Sequence[str], change: Change) -> None:
        def attempt(pipeline: Any) -> None:
            changed = change(pipeline.mget(keys))
            pipeline.multi()
            if changed:
                pipeline.mset(changed)

        with self._failing_as_a_store():
            self._client.transaction(attempt, *keys)

    def scrub(self, whole: bool) -> None:
        """Does nothing, since the server's own settings decide when it rewrites its files."""

    @contextlib.contextmanager
    def _failing_as_a_store(self) -> Iterator[None]:
        try:
            yield
        except self._redis.RedisError as error:
            raise StoreError(f"Cannot use {self.name} for histories: {error}") from error
