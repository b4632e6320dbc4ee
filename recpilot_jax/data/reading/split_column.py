"""Reads and checks a log's split column, which marks each row as train, validation or test."""

import itertools
from typing import TYPE_CHECKING

from recpilot_jax.data.reading.clock import shown_time
from recpilot_jax.data.reading.database import Database
from recpilot_jax.errors import RecPilotError, require

if TYPE_CHECKING:
    from recpilot_jax.data.reading.log import LeftOut

PARTS = ("train", "validation", "test")
"""The names of the splits. A log row stores its split as an index here, which matches `Role`."""
_SPELLINGS = (("train", "training"), ("validation", "valid", "val"), ("test", "testing"))
PART = "CASE {} END".format(
    " ".join(f"WHEN lower(split) IN {names} THEN {n}" for n, names in enumerate(_SPELLINGS))
)
"""SQL for a log row's split (0 train, 1 validation, 2 test), or NULL for an unknown value."""


def count_parts(database: Database, left_out: "LeftOut", purchase: int) -> dict[str, int]:
    """Checks the log's train/test column, drops leaked test purchases, and counts rows by split."""
    column = left_out.layout.split
    query = f"SELECT split, count(*), count(*) FILTER (action = {purchase}) FROM events GROUP BY 1"
    found = {PARTS[part]: (rows, purchases) for part, rows, purchases in database.rows(query)}
    for part in ("test", "train"):
        require(part in found, f"The split column {column!r} has no {part} rows.")
    for part, (rows, purchases) in found.items():
        require(purchases > 0, f"None of the {rows:,} {part} rows of {column!r} is a purchase.")
    _require_time_order(database, column)
    bought, test = f"fault ISNULL AND action = {purchase} AND split", PARTS.index("test")
    earlier = f"FROM read WHERE {bought} < {test}"
    leave_out_repeats(
        database, left_out, ("read", f"{bought} = {test}"), earlier, "the earlier parts"
    )
    return {part: found[part][0] if part in found else 0 for part in PARTS}


def _require_time_order(database: Database, column: str) -> None:
    """Raises unless each user's rows are in the time order train, validation, test."""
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


def leave_out_repeats(
    database: Database, left_out: "LeftOut", test: tuple[str, str], earlier: str, where: str
) -> None:
    """Deletes test purchases that also occur before the test, or raises if most of them do.

    `test` is a table and the SQL condition for its purchases. `earlier` is a query of the earlier
    purchases, which errors call `where`. A few duplicates are natural in a log with only dates, but
    they would still inflate the metrics.
    """
    purchases = "FROM {} WHERE {}".format(*test)
    repeats = f"""{purchases} AND ("user", item, time) IN (SELECT ("user", item, time) {earlier})"""
    (everything,), (rows,) = (database.row(f"SELECT count(*) {x}") for x in (purchases, repeats))
    require(
        2 * rows <= everything,
        f"{rows:,} of the test's {everything:,} purchases are also in {where}, with the same user, "
        f"item and time. Leave the test's rows out of {where}.",
    )
    if rows and "test_repeats" in left_out.layout.leaves_out:
        left_out.rows["test_repeats"] = database.row(f"DELETE {repeats}")[0]
