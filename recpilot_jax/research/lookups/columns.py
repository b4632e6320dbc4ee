"""Describes the tables and columns that the research agent's `lookup` tool can query."""

from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from recpilot_jax.catalogue.attributes import name_words
from recpilot_jax.catalogue.items import Catalogue
from recpilot_jax.data.reading.database import Database, identifier

Kind = Literal["number", "grade", "yes_no", "choice", "time", "text"]
SPLIT = r"string_split_regex({}, '\s*[|;]\s*')"
"""SQL for the values of a cell that may hold several, such as a film's genres."""
_POPULARITY = """(SELECT item, coalesce(buyers, 0) AS buyers, coalesce(ratings, 0) AS ratings,
    mean_rating FROM (SELECT item FROM items) LEFT JOIN popularity USING (item))"""
"""SQL for the table of each item's buyers and ratings, with zeros for items that have no events."""


class TableColumn(NamedTuple):
    """A non-empty SQL column that the research agent's `lookup` tool can filter, sort or show."""

    name: str
    kind: Kind
    values: Sequence[str] = ()
    """The distinct values of a categorical column, or of one with grades such as A to G."""
    span: tuple[float, float] = (0, 0)
    """The minimum and the maximum of a numeric column."""

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def words(self) -> str:
        return " ".join(name_words(self.name))


class JoinedTable(NamedTuple):
    """A SQL table that the research agent can look things up in, joined with the catalogue."""

    name: str
    sql: str
    columns: Mapping[str, TableColumn]


def described(
    database: Database, table: str, types: Mapping[str, str], catalogue: Catalogue | None = None
) -> dict[str, TableColumn]:
    """Describes a SQL table's non-empty columns. Pass `catalogue` if the table is made from it."""
    columns = {}
    for name, sql_type in types.items():
        sql, attribute = identifier(name), catalogue and catalogue.attributes.get(name)
        least, most = database.row(f"SELECT min({sql}), max({sql}) FROM {table}")
        if name in ("item", "title", "review") or most is None:
            continue
        if sql_type in ("DOUBLE", "FLOAT", "BIGINT"):
            if least or most:
                columns[name] = TableColumn(name, "number", span=(least, most))
        elif attribute and attribute.scale in ("choice", "grade"):
            query = f"SELECT DISTINCT unnest({SPLIT.format(sql)}) FROM {table} ORDER BY 1"
            values = [value for (value,) in database.rows(query) if value]
            columns[name] = TableColumn(name, attribute.scale, values)
        else:
            kinds: dict[str, Kind] = {"BOOLEAN": "yes_no", "TIMESTAMP": "time"}
            columns[name] = TableColumn(name, kinds.get(sql_type, "text"))
    return columns


def sources_of(tables: Mapping[str, Mapping[str, TableColumn]]) -> dict[str, JoinedTable]:
    """Joins catalogue columns to each table, and popularity to item tables. Its own columns win."""
    sources = {}
    for name, columns in tables.items():
        other = "popularity" if name in ("items", "candidates") else "items"
        if name == "popularity":
            continue
        added = {n: column for n, column in tables.get(other, {}).items() if n not in columns}
        listed = ", ".join(["item", *(column.sql for column in added.values())])
        rows = _POPULARITY if other == "popularity" else other
        join = f" LEFT JOIN (SELECT {listed} FROM {rows}) USING (item)" if added else ""
        sources[name] = JoinedTable(name, name + join, {**columns, **added})
    return sources
