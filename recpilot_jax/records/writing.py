"""Writes recommendation records to a file: JSON lines, or Parquet with a row for each user."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from pydantic_core import to_json

from recpilot_jax.data.reading.database import connect, file_literal, literal
from recpilot_jax.records.json_schema import json_schema
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

_DUCKDB_TYPES = {"string": "VARCHAR", "integer": "INTEGER", "number": "DOUBLE"}
_FIRST_COLUMNS = ("version", "user", "history", "unknown_items")
"""The first Parquet columns. Their order is fixed, since some tools combine files by position."""
_OF_REASONS, _OF_BASKETS = ("reason", "because_of"), ("basket",)
"""The fields for explanations and suggested baskets, which Parquet files have only if in use."""
PARQUET = "parquet, COMPRESSION zstd, ROW_GROUP_SIZE 4096"
"""DuckDB's Parquet options. Row groups are small: each is held in memory, with whole histories."""


def write_records(
    out: Location,
    records: Iterable[Mapping[str, Any]],
    memory_limit: str,
    reasons: bool = False,
    baskets: bool = False,
) -> None:
    """Writes recommendation records atomically: as Parquet if `out` says so, else as JSON lines."""
    with replacing(out) as draft:
        if out.suffix.lower() in (".parquet", ".pq"):
            without = (() if reasons else _OF_REASONS) + (() if baskets else _OF_BASKETS)
            write_table(draft, records, _columns(without), "*", PARQUET, memory_limit)
        else:
            _write_lines(draft, records)


def write_table(
    path: Path,
    rows: Iterable[Mapping[str, Any]],
    types: Mapping[str, str],
    select: str,
    file_format: str,
    memory_limit: str,
) -> None:
    """Streams rows of the given DuckDB types through a SELECT list, into a `file_format` file."""
    with connect(memory_limit, beside=path.parent) as database:
        longest = _write_lines(lines := database.scratch / "lines", rows)
        columns = ", ".join(": ".join(map(literal, column)) for column in types.items())
        database.execute(f"""COPY (
            SELECT {select} FROM read_json({file_literal(lines)}, format = 'newline_delimited',
                columns = {{{columns}}}, maximum_object_size = {max(2 * longest, 2**24)},
                hive_partitioning = false)
            ) TO {literal(path)} (FORMAT {file_format})""")


def _write_lines(path: Path, rows: Iterable[Mapping[str, Any]]) -> int:
    """Writes a JSON line for each row, and returns the length of the longest line."""
    # Outside ASCII there are characters, such as U+2028, that some readers take for a line's end.
    lines = (to_json(row, ensure_ascii=True) + b"\n" for row in rows)
    with path.open("wb") as file:
        return max(map(file.write, lines), default=0)


def _columns(without: tuple[str, ...]) -> dict[str, str]:
    """Maps each field of a recommendation record to its DuckDB type, except those in `without`."""
    schema = json_schema()

    def duckdb_type(field: dict[str, Any]) -> str:
        if "$ref" in field:
            members = schema["$defs"][field["$ref"].rpartition("/")[2]]["properties"]
            typed = (f'"{x}" {duckdb_type(members[x])}' for x in members if x not in without)
            return f"STRUCT({', '.join(typed)})"
        if "anyOf" in field:  # An optional field. Every DuckDB type allows null already.
            [field] = (option for option in field["anyOf"] if option.get("type") != "null")
            return duckdb_type(field)
        if field["type"] == "array":
            return f"{duckdb_type(field['items'])}[]"
        return _DUCKDB_TYPES[field["type"]]

    fields = schema["properties"]
    names = dict.fromkeys([*_FIRST_COLUMNS, *fields])
    return {name: duckdb_type(fields[name]) for name in names if name not in without}
