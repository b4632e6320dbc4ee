"""A versioned SQLite file that several threads and processes write, and that survives a kill."""

import contextlib
import sqlite3
from collections.abc import Iterator, Sequence
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require

LONGEST_WAIT = 30
"""The number of seconds to wait for another writer."""


class StoreError(RecPilotError):
    """The error for a damaged, full or locked file. It is no fault of the request that met it."""


class SqliteFile:
    def __init__(
        self, path: Path, what: str, mark: bytes, version: int, tables: Sequence[str]
    ) -> None:
        """Opens or creates the file. `mark` is four bytes that tell it from other databases."""
        self.path, self._what, application = path, what, int.from_bytes(mark)
        path.parent.mkdir(parents=True, exist_ok=True)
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
        require(
            found_version == version,
            f"{path} has format version {found_version}, "
            f"and this release of recpilot-jax reads {version}.",
        )

    def reading(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._transaction("DEFERRED")

    def writing(self) -> contextlib.AbstractContextManager[sqlite3.Connection]:
        return self._transaction("IMMEDIATE")

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[sqlite3.Connection]:
        try:
            database = sqlite3.connect(self.path, LONGEST_WAIT, isolation_level=None)
            with contextlib.closing(database), database:
                # With this, and no write-ahead log, what is deleted is in no file afterwards.
                database.execute("PRAGMA secure_delete = ON")
                database.execute(f"BEGIN {kind}")
                yield database
        except sqlite3.Error as error:
            raise StoreError(f"Cannot use {self.path} as {self._what}: {error}.") from error
