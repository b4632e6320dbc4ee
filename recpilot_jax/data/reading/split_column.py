"""A log's own split: a column that says train, validation or test for each row."""

import datetime
import itertools

from recpilot_jax.data.reading.database import Database
from recpilot_jax.errors import RecPilotError, require

PARTS = ("train", "validation", "test")
"""A row's part is stored as its place here, which is also its number in `Role`."""
_SPELLINGS = (("train", "training"), ("validation", "valid", "val"), ("test", "testing"))
PART = "CASE {} END".format(
    " ".join(f"WHEN lower(split) IN {names} THEN {n}" for n, names in enumerate(_SPELLINGS))
)
"""The SQL for a row's part, which is NULL if the column says anything else."""


def count_parts(database: Database, column: str, purchase: int) -> dict[str, int]:
    """Returns the rows of `events` in each part, and refuses a split that cannot be tested."""
    query = f"SELECT split, count(*), count(*) FILTER (action = {purchase}) FROM events GROUP BY 1"
    found = {PARTS[part]: (rows, purchases) for part, rows, purchases in database.rows(query)}
    for part in ("test", "train"):
        require(part in found, f"The split column {column!r} has no {part} rows.")
    for part, (rows, purchases) in found.items():
        require(purchases > 0, f"None of the {rows:,} {part} rows of {column!r} is a purchase.")
    _require_time_order(database, column)
    return {part: found[part][0] if part in found else 0 for part in PARTS}


def _require_time_order(database: Database, column: str) -> None:
    """Refuses a split in which a model would learn from what followed a user's held-out rows."""
    for earlier, later in reversed(list(itertools.combinations(range(len(PARTS)), 2))):
        faulty = database.rows(f"""
            SELECT "user", last, first, count(*) OVER () FROM (
                SELECT "user", max(time) FILTER (split = {earlier}) AS last,
                    min(time) FILTER (split = {later}) AS first
                FROM events GROUP BY 1)
            WHERE last > first ORDER BY 1 LIMIT 1""")
        for user, last, first, users in faulty:
            raise RecPilotError(
                f"The split column {column!r} has {PARTS[earlier]} rows after the {PARTS[later]} "
                f"rows of {users:,} user(s). User {user!r:.80} has a {PARTS[later]} row at "
                f"{shown_time(first)} and a {PARTS[earlier]} row at {shown_time(last)}. Each "
                "user's rows must go train, validation, test in time, or the scores would be "
                "too high."
            )


def shown_time(microseconds: int) -> str:
    epoch = datetime.datetime.fromtimestamp(0, datetime.UTC)
    return f"{epoch + datetime.timedelta(microseconds=microseconds):%Y-%m-%d %H:%M:%S} UTC"
