"""Recognises a file that `infer` wrote, which is the only kind that `infer` replaces."""

import json

import duckdb

from recpilot_jax.data.reading.database import connect, file_literal
from recpilot_jax.storage.files import local_copy
from recpilot_jax.storage.paths import Location

_OF_A_LIST = "item", "score", "rank"
_TABLES = {
    *((owner, *_OF_A_LIST) for owner in ("user", "source")),
    ("user", *_OF_A_LIST, "reason"),
    *((owner, "vector") for owner in ("user", "item")),
    ("item", "semantic_id", "codes", "suffix", "version"),
}
_OF_A_RECORD = {"version", "user", "history", "candidates"}
_LONGEST_LINE = 2**28


def may_be_replaced(file: Location) -> bool:
    """Says whether a file is empty, or has the columns of one of `infer`'s outputs."""
    with file.open("rb") as content:
        first_line = content.readline(_LONGEST_LINE)
    columns = _parquet_columns(file) if first_line[:4] == b"PAR1" else _text_columns(first_line)
    return not first_line or tuple(columns) in _TABLES or set(columns) >= _OF_A_RECORD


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
