"""Recognises the files that `infer` writes, by their columns."""

import json

import duckdb

from recpilot_jax.data.reading.database import connect, file_literal
from recpilot_jax.storage.files import local_copy
from recpilot_jax.storage.paths import Location

_OF_A_LIST = "item", "score", "rank"
_OUTPUT_COLUMNS = {
    *((owner, *_OF_A_LIST) for owner in ("user", "source")),
    ("user", *_OF_A_LIST, "reason"),
    *((owner, "vector") for owner in ("user", "item")),
    ("item", "semantic_id", "codes", "suffix", "version"),
}
_OF_A_RECORD = {"version", "user", "history", "candidates"}
_LONGEST_LINE = 2**28


def may_be_replaced(file: Location) -> bool:
    """Says whether a file is empty, or has the columns of one of `infer`'s outputs."""
    return not (columns := columns_of(file)) or is_of_infer(columns)


def is_of_infer(columns: list[str]) -> bool:
    return tuple(columns) in _OUTPUT_COLUMNS or set(columns) >= _OF_A_RECORD


def columns_of(file: Location) -> list[str]:
    """Returns a Parquet, JSON lines or CSV file's columns. Only an empty file gives no name."""
    with file.open("rb") as content:
        first_line = content.readline(_LONGEST_LINE)
    columns = _parquet_columns(file) if first_line[:4] == b"PAR1" else _text_columns(first_line)
    return (columns or [""]) if first_line else []


def _text_columns(first_line: bytes) -> list[str]:
    try:
        line = first_line.decode()
        return list(json.loads(line)) if line.startswith("{") else line.rstrip("\r\n").split(",")
    except (ValueError, RecursionError):
        return []


def _parquet_columns(file: Location) -> list[str]:
    with local_copy(file) as path, connect() as database:
        source = f"read_parquet({file_literal(path)}, hive_partitioning = false)"
        try:
            return [name for name, *_ in database.rows(f"DESCRIBE FROM {source}")]
        except duckdb.Error:
            return []
