"""SQLite files with a format version, which several threads and processes may write at once."""

import contextlib
import shutil
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require, require_version

BUSY_TIMEOUT_SECONDS = 30
PRIVATE = 0o600
"""Only its owner may read a new database, since it holds data about shoppers."""


class StoreError(RecPilotError):
    """A database is down, damaged, full or locked, through no fault of the request."""


class SqliteFile:
    """A SQLite file that is used through transactions, each on a connection of its own."""

    def __init__(
        self, path: Path, what: str, mark: bytes, version: int, tables: Sequence[str]
    ) -> None:
        """Opens the file, or creates it by running the statements in `tables`.

        `mark` is its four-byte `application_id`, and `what` describes it in error messages.
        """
        self.path, self._what, application = path, what, int.from_bytes(mark)
        path.parent.mkdir(parents=True, exist_ok=True)
        if not path.exists():
            path.touch(PRIVATE)
        with self.writing() as database:
            if not database.execute("SELECT 1 FROM sqlite_master").fetchone():
                stamps = (
                    f"PRAGMA application_id = {application}",
                    f"PRAGMA user_version = {version}",
                )
                for statement in (*tables, *stamps):
                    database.execute(statement)
            found, found_version = database.execute(
                "SELECT * FROM pragma_application_id, pragma_user_version"
            ).fetchone()
        require(found == application, f"{path} is a database, but not {what}.")
        require_version(path, found_version, version)
        with contextlib.suppress(PermissionError):  # Only the file's owner can change its mode.
            if path.stat().st_mode & stat.S_IROTH:
                path.chmod(PRIVATE)

    def reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._transaction("DEFERRED")

    def writing(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._transaction("IMMEDIATE")

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        with self.failing_as_a_store():
            database = sqlite3.connect(self.path, BUSY_TIMEOUT_SECONDS, isolation_level=None)
            with contextlib.closing(database), database:
                # With this, and no write-ahead log, deleted rows leave no trace on the disk.
                database.execute("PRAGMA secure_delete = ON")
                database.execute(f"BEGIN {kind}")
                yield database

    @contextlib.contextmanager
    def failing_as_a_store(self) -> Iterator[None]:
        """Turns SQLite's errors into a `StoreError` that names the file."""
        try:
            yield
        except sqlite3.Error as error:
            raise StoreError(f"Cannot use {self.path} as {self._what}: {error}.") from error


def mark_of(file: Path) -> bytes:
    """Returns the `application_id` in a SQLite file's header, or nothing for any other file."""
    with file.open("rb") as content:
        header = content.read(72)
    return header[68:] * header.startswith(b"SQLite format 3\0")


def move_database(old: Path, new: Path) -> None:
    """Moves a SQLite file and its journal, if they exist, and makes them private to their owner."""
    for ending in ("-journal", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(shutil.move(f"{old}{ending}", f"{new}{ending}")).chmod(PRIVATE)
