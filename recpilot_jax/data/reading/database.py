"""A scratch DuckDB database that spills to disk."""

import contextlib
import glob
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

import duckdb
import pydantic

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage.full_disk import NO_ROOM
from recpilot_jax.storage.scratch import temporary_folder

MEMORY_LIMIT = "3GB"
LEAST_MEMORY = 10**9


class Database:
    def __init__(self, connection: duckdb.DuckDBPyConnection, scratch: Path, memory: int) -> None:
        self.connection, self.scratch, self.memory = connection, scratch, memory

    def execute(self, query: str, parameters: object = None) -> duckdb.DuckDBPyConnection:
        """Runs a query in a thread, since DuckDB may ignore Ctrl-C until the query has ended."""
        with ThreadPoolExecutor(1) as thread:
            running = thread.submit(self.connection.execute, query, parameters)
            try:
                return running.result()
            finally:
                while not running.done():
                    self.connection.interrupt()
                    wait([running], 0.05)

    def rows(self, query: str, parameters: object = None) -> list[tuple[Any, ...]]:
        return self.execute(query, parameters).fetchall()

    def row(self, query: str, parameters: object = None) -> tuple[Any, ...]:
        return self.rows(query, parameters)[0]

    def value_at(self, relation: str, column: str, row: int) -> Any:
        """Returns a column's value in one row of a relation, counting from 0."""
        return self.row(f"SELECT {column} FROM {relation} LIMIT 1 OFFSET {row}")[0]


@contextlib.contextmanager
def connect(memory_limit: str = MEMORY_LIMIT, beside: Path | None = None) -> Iterator[Database]:
    """Opens a temporary database. DuckDB gets 40% of the memory limit, and its results the rest."""
    try:
        memory = int(pydantic.TypeAdapter(pydantic.ByteSize).validate_python(memory_limit))
    except pydantic.ValidationError:
        memory = 0
    require(memory >= LEAST_MEMORY, f"--memory_limit must be 1GB or more, not {memory_limit!r}.")
    with temporary_folder(".recpilot-", beside) as scratch:
        settings: dict[str, Any] = {
            "autoinstall_known_extensions": False,
            "temp_directory": str(Path(scratch, "spill")),
            "memory_limit": f"{memory * 2 // 5}B",
        }
        with duckdb.connect(config=settings) as connection:
            # In a notebook with no ipywidgets the bar is off already, and DuckDB refuses to set it.
            with contextlib.suppress(duckdb.InvalidInputException):
                connection.execute("SET enable_progress_bar = false")
            # Each thread needs memory that cannot spill.
            connection.execute(
                f"SET threads = least(current_setting('threads'), {memory // 500_000_000})"
            )
            try:
                yield Database(connection, Path(scratch), memory)
            except (duckdb.Error, OSError) as error:
                if cause := _full_disk(error):
                    raise RecPilotError(
                        f"Cannot write in {Path(scratch).parent}: {cause}. Reading a log takes "
                        "room there for its uncompressed size and 100 bytes for each event."
                    ) from error
                if not isinstance(error, duckdb.OutOfMemoryException | duckdb.IOException):
                    raise
                raise RecPilotError(
                    f"Ran out of memory or of disk space in {Path(scratch).parent} "
                    f"(--memory_limit is {memory_limit}): {cause_of(error)}"
                ) from error
            # DuckDB raises this in place of what a signal's handler raised.
            except RuntimeError as error:
                if str(error) != "Query interrupted":
                    raise
                connection.interrupt()  # Or DuckDB's threads would finish the query first.
                raise KeyboardInterrupt from None


def _full_disk(error: Exception) -> str | None:
    return next((x for x in map(os.strerror, NO_ROOM) if x in str(error)), None)


def is_out_of_room(error: duckdb.Error) -> bool:
    """Returns whether an error is due to a lack of memory or disk space, and not to the data."""
    return isinstance(error, duckdb.OutOfMemoryException) or bool(_full_disk(error))


def cause_of(error: duckdb.Error) -> str:
    """Returns DuckDB's message, without its advice on options that our users cannot set."""
    return " ".join(str(error).split("Possible")[0].split("LINE ")[0].split())[:400]


def unless_missing(text: str, missing_values: Sequence[str]) -> str:
    """Returns SQL that gives NULL if a value is one of `missing_values`, and else the value."""
    listed = ", ".join(map(literal, missing_values))
    return f"CASE WHEN {text} NOT IN ({listed}) THEN {text} END" if listed else text


def identifier(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


def literal(text: object) -> str:
    return "'" + str(text).replace("'", "''") + "'"


def file_literal(path: Path) -> str:
    """Quotes a path for SQL, and escapes it, because DuckDB takes any path as a glob."""
    return literal(glob.escape(str(path)))
