"""The tables that a look-up can read, each joined to the catalogue, and their columns."""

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
"""The table `popularity`, with zeros for the items that have no events."""


class Column(NamedTuple):
    """A column that holds at least one value."""

    name: str
    kind: Kind
    values: Sequence[str] = ()
    """The distinct values of a choice or a grade."""
    span: tuple[float, float] = (0, 0)
    """The least and the greatest value of a number."""

    @property
    def sql(self) -> str:
        return identifier(self.name)

    @property
    def words(self) -> str:
        return " ".join(name_words(self.name))


class Source(NamedTuple):
    """A table as a look-up reads it, with the catalogue's columns beside its own."""

    name: str
    sql: str
    columns: Mapping[str, Column]


def described(
    database: Database, table: str, types: Mapping[str, str], catalogue: Catalogue | None = None
) -> dict[str, Column]:
    """Describes a table's columns. `catalogue` gives their kinds, if the table is made from it."""
    columns = {}
    for name, sql_type in types.items():
        own, attribute = identifier(name), catalogue and catalogue.attributes.get(name)
        least, most = database.row(f"SELECT min({own}), max({own}) FROM {table}")
        if name in ("item", "title", "review") or most is None:
            continue
        if sql_type in ("DOUBLE", "FLOAT", "BIGINT"):
            if least or most:
                columns[name] = Column(name, "number", span=(least, most))
        elif attribute and attribute.scale in ("choice", "grade"):
            query = f"SELECT DISTINCT unnest({SPLIT.format(own)}) FROM {table} ORDER BY 1"
            columns[name] = Column(name, attribute.scale, [v for (v,) in database.rows(query) if v])
        else:
            kinds: dict[str, Kind] = {"BOOLEAN": "yes_no", "TIMESTAMP": "time"}
            columns[name] = Column(name, kinds.get(sql_type, "text"))
    return columns


def sources_of(tables: Mapping[str, Mapping[str, Column]]) -> dict[str, Source]:
    """Joins each table to `items`, and `popularity` to the items. A table's own column wins."""
    sources = {}
    for name, own in tables.items():
        other = "popularity" if name in ("items", "candidates") else "items"
        if name == "popularity":
            continue
        added = {n: column for n, column in tables.get(other, {}).items() if n not in own}
        listed = ", ".join(["item", *(column.sql for column in added.values())])
        rows = _POPULARITY if other == "popularity" else other
        join = f" LEFT JOIN (SELECT {listed} FROM {rows}) USING (item)" if added else ""
        sources[name] = Source(name, name + join, {**own, **added})
    return sources
