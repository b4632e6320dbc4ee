"""Records as a file: JSON lines, or Parquet with a row for each."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from recpilot_jax.data.reading.database import connect, file_literal, literal
from recpilot_jax.storage.files import replacing
from recpilot_jax.storage.paths import Location

_COLUMNS = {
    "version": "INTEGER",
    "user": "VARCHAR",
    "history": "STRUCT(action VARCHAR, item VARCHAR, time DOUBLE)[]",
    "unknown_items": "VARCHAR[]",
    "candidates": "STRUCT(item VARCHAR, score DOUBLE, trajectory INTEGER)[]",
    "trajectories": "STRUCT(log_prob DOUBLE, steps STRUCT(action VARCHAR, item VARCHAR)[])[]",
}
_ROWS_IN_A_GROUP = 4096
"""A group is held in memory, and a row has a whole history."""


def write_records(out: Location, records: Iterable[Mapping[str, Any]], memory_limit: str) -> None:
    """The suffix chooses the format. An earlier file stays until the new one is whole."""
    with replacing(out) as draft:
        if out.suffix.lower() in (".parquet", ".pq"):
            _write_parquet(draft, records, memory_limit)
        else:
            _write_lines(draft, records)


def _write_lines(path: Path, records: Iterable[Mapping[str, Any]]) -> int:
    """Returns the length of the longest."""
    with path.open("w", encoding="utf-8") as file:
        return max((file.write(json.dumps(record) + "\n") for record in records), default=0)


def _write_parquet(path: Path, records: Iterable[Mapping[str, Any]], memory_limit: str) -> None:
    with connect(memory_limit, beside=path.parent) as database:
        longest = _write_lines(lines := database.scratch / "records", records)
        columns = ", ".join(f"{literal(name)}: {literal(kind)}" for name, kind in _COLUMNS.items())
        database.execute(f"""COPY (
            FROM read_json({file_literal(lines)}, format = 'newline_delimited',
                columns = {{{columns}}}, maximum_object_size = {max(2 * longest, 2**24)},
                hive_partitioning = false)
            ) TO {literal(path)}
            (FORMAT parquet, COMPRESSION zstd, ROW_GROUP_SIZE {_ROWS_IN_A_GROUP})""")
