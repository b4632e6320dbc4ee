"""An SQLite cache of valid LLM replies and embeddings. The file is safe to delete."""

import hashlib
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from recpilot_jax.storage.sqlite import SqliteFile

VERSION, MARK = 1, b"RPlc"
_TABLE = "CREATE TABLE replies (owner TEXT, request TEXT, reply BLOB, PRIMARY KEY (owner, request))"


def digest(value: Any) -> str:
    """Hashes a JSON value into 32 hex digits, whatever the order of its keys."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:32]


class Cache:
    """Stores LLM replies by user and request hash, so that one user's replies can be deleted."""

    def __init__(self, path: Path) -> None:
        self._file = SqliteFile(path, "a cache of replies", MARK, VERSION, [_TABLE])

    def read(self, owner: str, requests: Sequence[str]) -> dict[str, bytes]:
        """Returns a user's cached replies by request hash. A request with no reply is left out."""
        query = "SELECT request, reply FROM replies WHERE owner = ? AND request = ?"
        with self._file.reading() as database:
            return dict(row for key in requests for row in database.execute(query, (owner, key)))

    def write(self, owner: str, replies: Mapping[str, bytes]) -> None:
        rows = [(owner, *pair) for pair in replies.items()]
        with self._file.writing() as database:
            database.executemany("REPLACE INTO replies VALUES (?, ?, ?)", rows)

    def forget(self, owner: str) -> int:
        with self._file.writing() as database:
            return database.execute("DELETE FROM replies WHERE owner = ?", (owner,)).rowcount
