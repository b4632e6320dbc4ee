"""A DuckDB connection, and users' files as tables of text in it."""

import contextlib
import glob
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

import duckdb

from recpilot_jax.errors import RecPilotError, require

Connection = duckdb.DuckDBPyConnection


@contextlib.contextmanager
def connect() -> Iterator[Connection]:
    with (
        tempfile.TemporaryDirectory(prefix="recpilot-") as spill,
        duckdb.connect(
            config={"autoinstall_known_extensions": False, "temp_directory": spill}
        ) as connection,
    ):
        connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
        yield connection


def one_row(connection: Connection, query: str, parameters: object = None) -> tuple[Any, ...]:
    return connection.execute(query, parameters).fetchall()[0]


def quoted(column: str) -> str:
    return '"' + column.replace('"', '""') + '"'


def load_csv(connection: Connection, path: Path, table: str) -> dict[str, str]:
    """Loads a file as text, in its own order. Returns its columns by their lower-case names."""
    require(path.exists(), f"There is no file {path}.")
    require(path.is_file(), f"{path} is not a file.")
    require(path.stat().st_size > 0, f"{path} is empty.")
    try:
        # Left to guess them, DuckDB would skip leading rows, comments and single quotes unasked.
        connection.execute(
            f"""CREATE TABLE {table} AS FROM read_csv(
                $path, header = true, all_varchar = true, skip = 0, comment = '',
                quote = '"', escape = '"', null_padding = true, parallel = false,
                hive_partitioning = false)""",
            {"path": glob.escape(str(path.resolve()))},
        )
    except duckdb.Error as error:
        cause = " ".join(str(error).split("Possible")[0].split("The search space")[0].split())
        raise RecPilotError(f"Cannot read {path} as UTF-8 CSV. {cause[:400]}") from error
    return {name.strip().lower(): name for name in connection.table(table).columns}


def require_columns(
    path: Path, columns: Collection[str], needed: Sequence[str], advice: str = ""
) -> None:
    missing = [name for name in needed if name not in columns]
    require(
        not missing,
        f"{path} has no column {', '.join(map(repr, missing))}. "
        f"Its columns are: {', '.join(columns)[:300]}.{advice}",
    )
