"""A look-up's options for its order and for what it shows, and the SQL that they make."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recpilot_jax.research.lookups.columns import SPLIT, Column, Source
from recpilot_jax.research.lookups.mentions import Filter

MATCHES, TIES = "look-up matches", "look-up ties"
"""Columns of a result that a finding needs, and that the model is not shown."""
_ENDS = {"number": ("lowest", "highest"), "grade": ("best", "worst"), "time": ("first", "last")}


class Order(NamedTuple):
    """The column by which rows are sorted, and the word for the end that comes first."""

    column: Column
    end: str

    @property
    def sql(self) -> str:
        key = self.column.sql
        grade = f"CASE WHEN {key} SIMILAR TO '[A-G][+]*' THEN ascii({key}) * 4 - length({key}) END"
        return grade if self.column.kind == "grade" else key  # Grades sort as A++, A+, A, B.

    @property
    def direction(self) -> str:
        return "ASC" if self.end == _ENDS[self.column.kind][0] else "DESC"


class Show(NamedTuple):
    """What is wanted of the rows: their titles, a column, or an aggregate."""

    column: Column | None = None
    aggregate: str = ""
    """`count`, `average`, `total` or `count by`."""


def orders(columns: Iterable[Column]) -> dict[str, Order | None]:
    ends = (Order(column, end) for column in columns for end in _ENDS.get(column.kind, ()))
    return {"none": None, **{f"{order.end} {order.column.name}": order for order in ends}}


def shows(columns: Sequence[Column]) -> dict[str, Show]:
    options = {"title": Show(), "count": Show(aggregate="count")}
    options |= {column.name: Show(column) for column in columns if column.name not in options}
    for column in columns:
        aggregates = {"number": ("average", "total"), "choice": ("count by",)}.get(column.kind, ())
        options |= {f"{own} {column.name}": Show(column, own) for own in aggregates}
    return options


class LookUp(NamedTuple):
    """The options that a model chose."""

    source: Source
    filters: Sequence[Filter]
    order: Order | None
    show: Show

    @property
    def limit(self) -> int:
        """The number of rows that the question asks for, or 0."""
        return max((own.limit for own in self.filters), default=0)

    @property
    def conditions(self) -> list[list[Filter]]:
        """The filters in groups. Every group must hold, by any one of its filters."""
        groups: dict[str, list[Filter]] = {}
        for own in dict.fromkeys(own for own in self.filters if own.sql):
            groups.setdefault(own.column if own.is_alternative else own.option, []).append(own)
        return list(groups.values())

    @property
    def sql(self) -> str:
        conditions = [f"({' OR '.join(own.sql for own in group)})" for group in self.conditions]
        order, (column, aggregate) = None if self.show.aggregate else self.order, self.show
        conditions += [f"{order.sql} NOTNULL"] if order else []
        rows = f"FROM {self.source.sql}" + f" WHERE {' AND '.join(conditions)}" * bool(conditions)
        if aggregate == "count":
            return f"SELECT count(*) AS count {rows}"
        if column and aggregate == "count by":
            values = f"SELECT unnest({SPLIT.format(column.sql)}) AS {column.sql} {rows}"
            return (
                f'SELECT *, count(*) AS count, count(*) OVER (PARTITION BY count(*)) AS "{TIES}" '
                f"FROM ({values}) GROUP BY 1 ORDER BY 2 DESC, 1"
            )
        if column and aggregate:
            function = {"average": "avg", "total": "sum"}[aggregate]
            return f"SELECT round({function}({column.sql}), 2) AS {aggregate} {rows}"
        listed = [*self._listed(), f'count(*) OVER () AS "{MATCHES}"']
        if order:
            listed.append(f'count(*) OVER (PARTITION BY {order.sql}) AS "{TIES}"')
        sorting = f" ORDER BY {order.sql} {order.direction}, item" if order else ""
        if not order and "time" in self.source.columns and self.source.name == "my_events":
            sorting = " ORDER BY time DESC"
        return f"SELECT {', '.join(listed)} {rows}{sorting or ' ORDER BY item'}"

    def _listed(self) -> list[str]:
        """Returns the columns of a list: those that name a row, and those that were asked about."""
        own = [self.order and self.order.column, self.show.column]
        own += [self.source.columns.get(f.column) for f in self.filters if not f.is_alternative]
        is_of_reviews = self.source.name.endswith("reviews")
        own += map(self.source.columns.get, ("rating", "text") if is_of_reviews else ())
        names = ["review"] * is_of_reviews + ["item", "title"]
        return names + list(dict.fromkeys(column.sql for column in own if column))
