"""Opens files, folders, TFDS datasets and dataframes as `Table`s."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import duckdb

from recpilot_jax.data.reading import spark, workbooks
from recpilot_jax.data.reading.database import Database, cause_of, file_literal, is_out_of_room
from recpilot_jax.data.reading.file_lists import TFDS, partitioned_files
from recpilot_jax.data.reading.reshaping import with_fields, with_partition
from recpilot_jax.data.reading.table import ColumnSpec, EmptyFile, OtherLayout, Table
from recpilot_jax.data.reading.text_files import json_table, text_table
from recpilot_jax.data.reading.typed_tables import dataframe_table, typed_table
from recpilot_jax.errors import RecPilotError
from recpilot_jax.storage.files import local_copy


def tables(database: Database, data: Any, wanted: ColumnSpec) -> Iterator[Table]:
    """Yields a `Table` for each file, sheet or dataframe in `data`, valid only until the next one.

    The tables share scratch files. `wanted` has the required columns and the parsing options.
    """
    if files := partitioned_files(data):
        if wanted.sequences and len(files) > 1:
            raise OtherLayout("The format sequences takes one file, as it has no times to sort by.")
        empty = 0
        for path, partition in files.items():
            # The file's header need not have the columns that its partition folders supply.
            own = dataclasses.replace(wanted, columns=tuple(wanted.missing_from(partition)))
            try:
                with reading(str(path)), local_copy(path) as file:
                    for table in _file_tables(database, file, str(path), own):
                        yield with_fields(with_partition(table, partition), wanted.columns)
            except EmptyFile:  # Spark writes one for a task that had no rows.
                if (empty := empty + 1) == len(files):
                    raise
    elif isinstance(data, str | os.PathLike):
        from recpilot_jax.data.reading.tfds import write_json_lines

        write_json_lines(str(data).removeprefix(TFDS), lines := database.scratch / "text")
        yield with_fields(json_table(database, lines, str(data), wanted, "record"), wanted.columns)
    elif spark.is_spark(data):
        spark.write_parquet(data, file := database.scratch / "spark.parquet")
        table = typed_table(database, f"read_parquet({file_literal(file)})", "The table", wanted)
        yield with_fields(table, wanted.columns)
    else:
        yield with_fields(dataframe_table(database, data, wanted), wanted.columns)


def _file_tables(database: Database, file: Path, name: str, wanted: ColumnSpec) -> Iterator[Table]:
    suffixes = set(map(str.lower, file.suffixes))
    with file.open("rb") as start:  # BigQuery and Athena give their Parquet files no suffix.
        is_parquet = start.read(5) == b"PAR1\x15"
    if is_parquet or {".parquet", ".pq"} & suffixes:
        relation = f"read_parquet({file_literal(file.resolve())})"
        yield typed_table(database, relation, name, wanted)
    elif file.suffix.lower() in workbooks.SUFFIXES:
        yield from workbooks.sheet_tables(database, file, name, wanted)
    else:
        yield text_table(database, file, name, wanted)


@contextlib.contextmanager
def reading(name: str) -> Iterator[None]:
    """Reports DuckDB errors as `Cannot read NAME`, unless memory or disk space ran out."""
    try:
        yield
    except duckdb.Error as error:
        if is_out_of_room(error):
            raise
        advice = ' If " is plain text in it, pass --no_quotes.' * ("quote" in cause_of(error))
        raise RecPilotError(f"Cannot read {name}. {cause_of(error)}{advice}") from error
