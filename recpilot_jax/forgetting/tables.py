"""Erases a user's rows from records, lists, vectors, receipts and logs of shown lists."""

import contextlib
import csv
import json
import os
import re
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO

from recpilot_jax.data.reading.database import connect, file_literal, literal
from recpilot_jax.data.reading.sources import reading
from recpilot_jax.model.output_files import columns_of, is_of_infer
from recpilot_jax.records.writing import PARQUET
from recpilot_jax.storage.files import replacing

_OF_OTHER_LINES = (
    {"version", "id", "time", "model", "route", "user", "items"},
    {"version", "user", "id", "status", "url"},
    {"version", "user", "status", "detail"},
)
"""The fields of a line of the shown log, of a report's receipt, and of a refusal of one."""
_SECONDS_FOR_A_WRITER = 0.2
"""A service opens its shown log for each line, and has written the line within this long."""


def has_rows_of_users(file: Path) -> bool:
    """Says whether a file has the format and columns of one of our tables of users."""
    columns, erase = columns_of(file), _eraser_of(file)
    if erase is _from_lines and {*columns} in _OF_OTHER_LINES:
        return True
    return is_of_infer(columns) and "user" in columns[: 1 if erase is _from_csv else None]


def erase_rows(file: Path, user: str) -> int:
    """Rewrites a Parquet, JSON lines or CSV file without the user's rows, and counts those."""
    return _eraser_of(file)(file, user)


def _eraser_of(file: Path) -> Callable[[Path, str], int]:
    with file.open("rb") as content:
        start = content.read(4)
    return _from_parquet if start == b"PAR1" else _from_lines if start[:1] == b"{" else _from_csv


@contextlib.contextmanager
def _rewriting(file: Path) -> Iterator[Path]:
    """Yields a path for the file's new contents, which get its mode and, if allowed, its owner."""
    with replacing(file) as draft:
        yield draft
        shutil.copymode(file, draft)
        with contextlib.suppress(PermissionError):
            os.chown(draft, file.stat().st_uid, file.stat().st_gid)


def count_in_parquet(file: Path, user: str) -> int:
    with connect() as database, reading(str(file)):
        query = f'SELECT count(*) FROM {_parquet(file)} WHERE "user"::VARCHAR = $1'
        return database.row(query, [user])[0]


def _parquet(file: Path) -> str:
    return f"read_parquet({file_literal(file.resolve())}, hive_partitioning = false)"


def _from_parquet(file: Path, user: str) -> int:
    if rows := count_in_parquet(file, user):
        others = f'FROM {_parquet(file)} WHERE "user"::VARCHAR IS DISTINCT FROM {literal(user)}'
        with _rewriting(file) as draft, connect() as database:
            database.execute(f"COPY ({others}) TO {literal(draft)} (FORMAT {PARQUET})")
    return rows


def _from_csv(file: Path, user: str) -> int:
    spellings = user, f"'{user}"  # An id that looks like a formula was given an apostrophe.
    with file.open(encoding="utf-8", newline="") as old:
        if rows := sum(row[0] in spellings for row in _body(csv.reader(old))):
            old.seek(0)
            with _rewriting(file) as draft, draft.open("w", encoding="utf-8", newline="") as new:
                new.write(old.readline())
                others = (row for row in csv.reader(old) if row and row[0] not in spellings)
                csv.writer(new, lineterminator="\n").writerows(others)
    return rows


def _body(rows: Iterator[list[str]]) -> Iterable[list[str]]:
    next(rows)
    return filter(None, rows)


def _from_lines(file: Path, user: str) -> int:
    plain = max(re.findall(r"\w*", user, re.ASCII), key=len).encode()

    def is_theirs(line: bytes) -> bool:
        try:
            return plain in line and str(json.loads(line)["user"]) == user
        except (ValueError, KeyError, TypeError):  # A full disk may have cut it short.
            return json.dumps(user).encode() in line

    def copy_others(old: IO[bytes], path: Path) -> None:
        with path.open("ab") as new:
            new.writelines(line for line in old if not is_theirs(line))

    with file.open("rb") as old:
        if rows := sum(map(is_theirs, old)):
            old.seek(0)
            with _rewriting(file) as draft:
                copy_others(old, draft)
            # A running service may have added lines to the old file since it was copied.
            time.sleep(_SECONDS_FOR_A_WRITER)
            copy_others(old, file)
    return rows
