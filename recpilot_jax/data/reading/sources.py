"""Files, globs, TFDS datasets and tables in memory, each as one or more `Table`s."""

import contextlib
import glob
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import duckdb

from recpilot_jax.data.reading.database import Database, cause_of, file_literal, identifier
from recpilot_jax.data.reading.table import OtherLayout, Table, Wanted
from recpilot_jax.data.reading.text_files import json_table, text_table
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.storage import buckets
from recpilot_jax.storage.files import local_copy
from recpilot_jax.storage.paths import Location, locate

TFDS = "tfds:"
_UNREAD = (".zip", ".tar", ".tgz", ".xlsx", ".xls", ".ods", ".pkl", ".pickle")


def files_of(data: Any) -> list[Location]:
    """Returns a source's files, or none if it is not a file or a glob."""
    if not isinstance(data, str | os.PathLike) or str(data).startswith(TFDS):
        return []
    path = locate(data)
    found = {path: path.is_file()} if path.exists() else _matches(path)
    require(bool(found), f"There is no file {path}.")
    for file, is_file in found.items():
        require(is_file, f"{file} is not a file. A glob such as '{file}/*' names several.")
        require(
            not set(_UNREAD) & set(map(str.lower, file.suffixes)),
            f"Cannot read {file}. Unpack it, or save it as CSV, Parquet or JSON lines.",
        )
    return list(found)


def _matches(pattern: Location) -> dict[Location, bool]:
    """Maps each path that matches to whether it is a file."""
    found: Iterable[tuple[Location, bool]]
    if isinstance(pattern, Path):
        paths = sorted(map(Path, glob.glob(str(pattern), recursive=True)))  # noqa: PTH207
        found = ((path, path.is_file()) for path in paths)
    else:
        found = buckets.glob(pattern).items()
    # Spark and Hadoop leave an empty marker beside their files.
    return {path: is_file for path, is_file in found if path.name != "_SUCCESS"}


def tables(database: Database, data: Any, wanted: Wanted) -> Iterator[Table]:
    """Yields a source's tables. Each can be read only until the next is asked for."""
    if files := files_of(data):
        if wanted.sequences and len(files) > 1:
            raise OtherLayout("The format sequences has no times to order several files by.")
        for path in files:
            with reading(str(path)), local_copy(path) as file:
                if {".parquet", ".pq"} & set(map(str.lower, path.suffixes)):
                    relation = f"read_parquet({file_literal(file.resolve())})"
                    yield _typed_table(database, relation, str(path), wanted)
                else:
                    yield text_table(database, file, str(path), wanted)
    elif isinstance(data, str | os.PathLike):
        from recpilot_jax.data.reading.tfds import write_json_lines

        write_json_lines(str(data).removeprefix(TFDS), database.scratch / "text")
        yield json_table(database, database.scratch / "text", str(data), wanted, "record")
    else:
        no_table = f"Give a path or a pandas, Polars or Arrow table, not {type(data).__name__}."
        require(len(getattr(data, "shape", ())) != 1, no_table)  # DuckDB would take a Series.
        try:
            database.connection.register("given", _ranges_as_text(data))
        except (duckdb.Error, TypeError) as error:
            unreadable = f"Cannot read the table. {str(error).partition(chr(10))[0]}"
            raise RecPilotError(unreadable if hasattr(data, "columns") else no_table) from error
        yield _typed_table(database, "given", "The table", wanted)


def _ranges_as_text(data: Any) -> Any:
    """Turns a pandas table's periods and intervals, which DuckDB refuses, into text."""
    kinds = data.dtypes.items() if hasattr(data, "select_dtypes") else ()
    inner = {
        name: getattr(getattr(kind, "categories", None), "dtype", kind) for name, kind in kinds
    }
    ranges = [name for name, kind in inner.items() if str(kind).startswith(("period", "interval"))]
    return data.astype(dict.fromkeys(ranges, "string")) if ranges else data


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    try:
        yield
    except duckdb.OutOfMemoryException:
        raise
    except duckdb.Error as error:
        advice = ' If " is plain text in it, pass --no_quotes.' * ("quote" in cause_of(error))
        raise RecPilotError(f"Cannot read {name}. {cause_of(error)}{advice}") from error


def _typed_table(database: Database, relation: str, name: str, wanted: Wanted) -> Table:
    def described(relation: str) -> list[tuple[str, str]]:
        return [row[:2] for row in database.rows(f"DESCRIBE FROM {relation}")]

    unit = "row"
    for column, _ in described(relation):
        if wanted.is_nested(column):
            events, unit = identifier(column), "event"
            relation = (
                f"(SELECT * EXCLUDE ({events}), unnest({events}, max_depth := 2) FROM {relation})"
            )
    columns = [(column, _as_text(identifier(column), kind)) for column, kind in described(relation)]
    return Table(name, relation, columns, lambda row: f"{unit} {row + 1}")


def _as_text(column: str, kind: str) -> str:
    if kind in ("FLOAT", "DOUBLE"):
        # One missing value makes pandas hold a column of whole numbers as floats.
        # Past its last exact whole number, it is written with an exponent, which is refused.
        return rf"""CASE WHEN isnan({column}) THEN NULL
            WHEN abs({column}) > {2**24 if kind == "FLOAT" else 2**53} THEN printf('%e', {column})
            ELSE regexp_replace({column}::VARCHAR, '\.0$', '') END"""
    if kind.endswith(("]", ")")) and not kind.startswith(("DECIMAL", "ENUM")):
        return f"to_json({column})::VARCHAR"
    return f"decode({column})" if kind == "BLOB" else f"{column}::VARCHAR"
