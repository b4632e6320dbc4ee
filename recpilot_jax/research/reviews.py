"""Reads a file of reviews into the DuckDB table `written`, for the research agent."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from recpilot_jax.data.reading.database import Database, identifier
from recpilot_jax.data.reading.formats import RATING_COLUMNS, LogFormat
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import LONGEST_LINE, ColumnSpec, Table, cleaned, shown
from recpilot_jax.errors import RecPilotError, require


@dataclasses.dataclass(frozen=True)
class Reviews:
    """A file or table of product reviews, with its column names if they are not the usual ones."""

    data: Any
    columns: Mapping[str, str] = dataclasses.field(default_factory=dict)
    encoding: str = "utf-8"


def read_reviews(
    database: Database, reviews: Reviews | None, layout: LogFormat, options: ReadOptions
) -> int:
    """Loads non-empty reviews into the SQL table `written`, and returns the count of bad rows."""
    database.execute("""CREATE TABLE written (
        "user" VARCHAR, item VARCHAR, rating FLOAT, summary VARCHAR, text VARCHAR, row BIGINT)""")
    if not reviews:
        return 0
    columns, broken, earlier = _columns(layout, reviews.columns), 0, 0
    needed = tuple(columns[field] for field in dict.fromkeys(["item", "text", *reviews.columns]))
    wanted = ColumnSpec(needed, reviews.encoding, "--review_", quotes=layout.quotes)
    for table in tables(database, reviews.data, wanted):
        with reading(table.name):
            table.find(wanted)
            _load(database, table, wanted, columns)
        bad, row, fault = database.row(
            "SELECT count(*), min(rowid), arg_min(fault, rowid) FROM loaded WHERE fault NOTNULL"
        )
        if bad and not options.skip_bad_rows:
            raise RecPilotError(
                f"{table.name}, {table.locate(row)}: {fault}. "
                f"Broken rows: {bad:,}; --skip_bad_rows leaves them out."
            )
        broken += bad
        database.execute(f"""INSERT INTO written SELECT * EXCLUDE fault, {earlier} + rowid + 1
            FROM loaded WHERE fault ISNULL AND coalesce(summary, text) NOTNULL""")
        earlier += database.row("SELECT count(*) FROM loaded")[0]
        database.execute("DROP TABLE loaded")
    require(bool(database.rows("FROM written LIMIT 1")), f"{reviews.data} holds no reviews.")
    return broken


def _columns(layout: LogFormat, given: Mapping[str, str]) -> dict[str, str]:
    columns = {
        "user": f"{layout.user}|user",
        "item": "|".join(dict.fromkeys([layout.item, layout.catalogue_item, "item"])),
        "rating": f"{RATING_COLUMNS}|stars",
        "summary": "title" if layout.name == "amazon2023" else "summary",
        "text": "text|reviewText|review",
    }
    for field, column in given.items():
        require(field in columns, f"--review_columns has no {field!r}, only {', '.join(columns)}.")
        require(bool(column), f"--review_columns needs a column for {field}.")
    return columns | dict(given)


def _load(database: Database, table: Table, wanted: ColumnSpec, columns: Mapping[str, str]) -> None:
    def value(column: str) -> str:
        one = dataclasses.replace(wanted, columns=(column,))
        is_missing = one.missing_from(name for name, _ in table.columns)
        return "NULL::VARCHAR" if is_missing else cleaned(table.find(one)[0])

    values = ", ".join(f"{value(column)} AS {identifier(name)}" for name, column in columns.items())
    database.execute(f"""CREATE TABLE loaded AS
        SELECT "user", item, stars, summary, text, CASE
            WHEN shape NOTNULL THEN shape
            WHEN strlen(concat("user", item, summary, text)) > {LONGEST_LINE}
                THEN 'it has over {LONGEST_LINE:,} bytes'
            WHEN item ISNULL AND coalesce(summary, text) NOTNULL THEN 'the item is missing'
            WHEN rating NOTNULL AND NOT coalesce(stars BETWEEN 0 AND 5, false)
                THEN 'the rating ' || {shown("rating")} || ' is no number from 0 to 5'
        END AS fault
        FROM (SELECT *, try_cast(replace(rating, ',', '.') AS FLOAT) AS stars
            FROM (SELECT {values}, {table.fault}::VARCHAR AS shape FROM {table.relation}))""")
