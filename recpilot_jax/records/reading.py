"""Reads recommendation records, as the `infer` command writes them, from JSON lines or Parquet."""

from collections.abc import Iterator
from pathlib import Path

import pydantic

from recpilot_jax.data.reading.database import connect, file_literal
from recpilot_jax.data.reading.sources import reading
from recpilot_jax.errors import first_fault, require
from recpilot_jax.records.schema import MOST_BYTES, RecordToReport
from recpilot_jax.storage.files import local_copy
from recpilot_jax.storage.paths import Location


def read_records(path: Location) -> Iterator[tuple[str, RecordToReport | str]]:
    """Yields each recommendation record with its location, such as `records.jsonl, line 3`.

    An invalid record is yielded as its error message, so that the caller can go on to the rest.
    """
    require(path.is_file(), f"There is no file {path}.")
    is_parquet = path.suffix.lower() in (".parquet", ".pq")
    with local_copy(path) as file, reading(str(path)):
        for number, text in enumerate(_rows(file) if is_parquet else _lines(file), 1):
            if text.strip():
                yield f"{path}, {'row' if is_parquet else 'line'} {number}", _parsed(text)


def _parsed(text: str) -> RecordToReport | str:
    if len(text) > MOST_BYTES:
        return f"a record may have at most {MOST_BYTES:,} bytes"
    try:
        return RecordToReport.model_validate_json(text.encode(errors="surrogateescape"))
    except pydantic.ValidationError as error:
        fault, is_json = first_fault(error.errors()), error.errors()[0]["type"] != "json_invalid"
        return fault if is_json else f"{fault}. A line is one whole record, in plain UTF-8"


def _lines(file: Path) -> Iterator[str]:
    with file.open(encoding="utf-8-sig", errors="surrogateescape") as lines:
        while line := lines.readline(MOST_BYTES + 1):
            yield line
            while line and not line.endswith("\n"):
                line = lines.readline(MOST_BYTES)


def _rows(file: Path) -> Iterator[str]:
    with connect() as database:
        query = f"SELECT to_json(record) FROM read_parquet({file_literal(file.resolve())}) record"
        result = database.execute(query)
        while row := result.fetchone():
            yield row[0]
