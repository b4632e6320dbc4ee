"""A versioned SQLite file that several threads and processes write, and that survives a kill."""

import contextlib
import shutil
import sqlite3
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from recpilot_jax.errors import RecPilotError, require

LONGEST_WAIT = 30
"""The number of seconds to wait for another writer."""
PRIVATE = 0o600
"""The mode of a new file, since each holds what is known of shoppers."""


class StoreError(RecPilotError):
    """The error for a damaged, full or locked file. It is no fault of the request that met it."""


class SqliteFile:
    def __init__(
        self, path: Path, what: str, mark: bytes, version: int, tables: Sequence[str]
    ) -> None:
        """Opens or creates the file. `mark` is four bytes that tell it from other databases."""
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
        require(
            found_version == version,
            f"{path} has format version {found_version}, "
            f"and this release of recpilot-jax reads {version}.",
        )
        with contextlib.suppress(PermissionError):  # Only its owner can close it to others.
            if path.stat().st_mode & stat.S_IROTH:
                path.chmod(PRIVATE)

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


def move_database(old: Path, new: Path) -> None:
    """Renames a file, if it is there, with any journal that a kill left, and makes it private."""
    for ending in ("-journal", ""):
        with contextlib.suppress(FileNotFoundError):
            Path(shutil.move(f"{old}{ending}", f"{new}{ending}")).chmod(PRIVATE)
