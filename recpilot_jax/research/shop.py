"""Turns the log, reviews and catalogue into the SQL tables that the research agent may query.

The shared tables and one user's tables are each copied to a database file that holds nothing else,
so no query can reach another user's events or name.
"""

import contextlib
import functools
import itertools
import json
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.reading.database import Database, file_literal, identifier, literal
from recpilot_jax.data.reading.formats import RATING_COLUMNS, LogFormat
from recpilot_jax.data.reading.log import read_log
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.errors import require
from recpilot_jax.reports.case import comparable
from recpilot_jax.research.lookups.columns import TableColumn, described
from recpilot_jax.research.reviews import Reviews, read_reviews

_PUBLIC = 'SELECT * EXCLUDE ("user", row) FROM numbered'
_ACTION = f"{list(ACTIONS)}[action + 1]"
MOST_COLUMNS = 40
"""The most columns in the SQL table `items`. Attributes that can be compared come first."""


class Tables(NamedTuple):
    """The DuckDB files that the LLM's SQL may read, and a description of their tables."""

    files: Sequence[Path]
    columns: Mapping[str, Mapping[str, str]]
    """For each SQL table that the LLM may query, its columns' names and SQL types."""
    units: Mapping[str, str]
    """The unit of each column of the table `items` that has one."""
    described: Mapping[str, Mapping[str, TableColumn]]
    """For each SQL table, the kinds and values of its non-empty columns, to build filters from."""


def read_sources(
    database: Database,
    log: Any,
    reviews: Reviews | None,
    layout: LogFormat,
    options: ReadOptions = DEFAULT_OPTIONS,
) -> int:
    """Loads any log and reviews into the SQL tables `events` and `written`. Counts bad rows."""
    broken = 0
    if log is not None:
        broken = read_log(database, log, layout, ACTIONS, options, RATING_COLUMNS).bad_rows
    return broken + read_reviews(database, reviews, layout, options)


class ShopDatabase:
    """A shop's catalogue, events and reviews, as SQL tables that the research agent may query."""

    def __init__(self, database: Database, catalogue: Catalogue) -> None:
        self.database, self.catalogue, self._numbers = database, catalogue, itertools.count()
        self.has_reviews = bool(database.rows("FROM written LIMIT 1"))
        self._has_authors = bool(database.rows('FROM written WHERE "user" NOTNULL LIMIT 1'))
        self._units = _create_items(database, catalogue)
        # The numbering is deterministic, and does not reveal which reviews share an author.
        database.execute("""CREATE TABLE numbered AS
            SELECT row_number() OVER (ORDER BY item, rating, text, summary, "user", row) AS review,
                item, title, rating, summary, text, "user", row
            FROM written LEFT JOIN (SELECT item, title FROM items) USING (item) ORDER BY review""")

    def reviews_read(self) -> str:
        """Returns a line of review counts, which would reveal a missed column or mismatched ids."""
        every, listed, rated, signed = self.database.row(
            'SELECT count(*), count(title), count(rating), count("user") FROM numbered'
        )
        return (
            f"Reviews: {every:,}. Of an item in the catalogue: {listed:,}. "
            f"With a rating: {rated:,}. With a user: {signed:,}."
        )

    @functools.cached_property
    def shared(self) -> Tables:
        """The SQL tables that name no user, which any question may read, such as `items`."""
        queries = {"items": "FROM items"}
        if self.database.rows("FROM duckdb_views WHERE view_name = 'events'"):
            queries["popularity"] = f"""SELECT item, any_value(title) AS title,
                    count(DISTINCT "user") FILTER ({_ACTION} = 'purchase') AS buyers,
                    count(rating) AS ratings, round(avg(rating), 2) AS mean_rating
                FROM events LEFT JOIN (SELECT item, title FROM items) USING (item)
                GROUP BY item ORDER BY item"""
        if self.has_reviews:
            queries["reviews"] = _PUBLIC
        return self._stored(queries)

    @contextlib.contextmanager
    def tables(self, user: str | None, among: Sequence[str] = ()) -> Iterator[Tables]:
        """Yields a question's SQL tables: the public ones, `user`'s, and the items in `among`."""
        queries = {}
        if user is not None:
            where = f'WHERE "user" = {literal(user)}'
            known = self.database.rows(f"FROM events {where} LIMIT 1")
            require(bool(known), f"The log has no events of the user {user!r:.60}.")
            queries["my_events"] = f"""SELECT item, title, {_ACTION} AS action,
                    make_timestamp(time) AS time, rating
                FROM events LEFT JOIN (SELECT item, title FROM items) USING (item) {where}
                ORDER BY time DESC, row DESC"""
            if self._has_authors:
                queries["my_reviews"] = f"{_PUBLIC} {where}"
        if among:
            ids = f"[{', '.join(map(literal, among))}]"
            queries["candidates"] = f"""FROM items WHERE list_contains({ids}, item)
                ORDER BY list_position({ids}, item)"""
        shared, personal = self.shared, self._stored(queries)
        columns = {**shared.columns, **personal.columns}
        filled = {**shared.described, **personal.described}
        try:
            yield Tables([*shared.files, *personal.files], columns, self._units, filled)
        finally:
            personal.files[0].unlink()

    def history(self, user: str) -> list[dict[str, Any]]:
        """Returns a user's events in the form that `Recommender.recommend` takes."""
        rows = self.database.rows(
            f'SELECT {_ACTION}, item, time // 1000000 FROM events WHERE "user" = ? ORDER BY row',
            [user],
        )
        return [dict(zip(("action", "item", "time"), row, strict=True)) for row in rows]

    def _stored(self, queries: Mapping[str, str]) -> Tables:
        """Writes each query's result as a table of a new database file."""
        database, columns, filled = self.database, {}, {}
        file = database.scratch / f"memory{next(self._numbers)}.duckdb"
        database.execute(f"ATTACH {literal(file)} AS stored")
        for name, query in queries.items():
            database.execute(f"CREATE TABLE stored.{name} AS {query}")
            columns[name] = dict(row[:2] for row in database.rows(f"DESCRIBE stored.{name}"))
            catalogue = self.catalogue if name in ("items", "candidates") else None
            filled[name] = described(database, f"stored.{name}", columns[name], catalogue)
        database.execute("DETACH stored")
        return Tables([file], columns, self._units, filled)


class _SqlColumn(NamedTuple):
    name: str
    values: list[Any]
    type: str = "VARCHAR"
    unit: str = ""


def _create_items(database: Database, catalogue: Catalogue) -> dict[str, str]:
    """Creates the SQL table `items`, and returns the unit of each numeric column that has one."""
    columns: dict[str, _SqlColumn] = {}
    for column in _columns(catalogue):
        columns.setdefault(column.name, column)
        if len(columns) == MOST_COLUMNS:
            break
    file = database.scratch / "items.jsonl"
    with file.open("w") as lines:
        for row in zip(*(column.values for column in columns.values()), strict=True):
            print(json.dumps({"row": row}), file=lines)
    typed = ", ".join(
        f"(row ->> {place})::{column.type} AS {identifier(column.name)}"
        for place, column in enumerate(columns.values())
    )
    database.execute(f"""CREATE TABLE items AS SELECT {typed} FROM
        read_json({file_literal(file)}, columns = {{row: 'JSON'}}, format = 'newline_delimited')""")
    return {column.name: column.unit for column in columns.values() if column.unit}


def _columns(catalogue: Catalogue) -> Iterator[_SqlColumn]:
    items = catalogue.items(catalogue.ids)
    yield _SqlColumn("item", [item.id for item in items])
    yield _SqlColumn("title", [item.title for item in items])
    for name in dict.fromkeys([*catalogue.attributes, *catalogue.fields[items[0].id]]):
        texts = [row[name] for row in catalogue.fields.values()]
        is_code = any(re.fullmatch(r"0\d+", text or "") for text in texts)
        if name in catalogue.attributes and not is_code:
            yield from _compared(catalogue, items, name)
        elif any(texts):
            yield _SqlColumn(name, texts)


def _compared(catalogue: Catalogue, items: Sequence[Item], name: str) -> Iterator[_SqlColumn]:
    """Yields the SQL column for the catalogue attribute `name`, as numbers where it is numeric.

    Values such as "from 349", or those in a rarer unit, are kept as text in a second column.
    """
    attribute, values = catalogue.attributes[name], [item.values.get(name) for item in items]
    if attribute.scale not in ("number", "yes_no"):
        yield _SqlColumn(name, [value and value.text for value in values])
        return
    numbers = [n if math.isfinite(n) else None for n in comparable(items, attribute).tolist()]
    pairs = [(value, number is None) for value, number in zip(values, numbers, strict=True)]
    unit = next((v.unit for v, is_unread in pairs if v and v.unit and not is_unread), "")
    kind = "DOUBLE" if attribute.scale == "number" else "DOUBLE::BOOLEAN"
    yield _SqlColumn(name, numbers, kind, unit)
    if any(unread := [value.text if value and is_unread else None for value, is_unread in pairs]):
        yield _SqlColumn(f"{name}_as_written", unread)
