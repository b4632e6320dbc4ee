"""The ORDER BY and SELECT options that an LLM may choose for a query, and the resulting SQL."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from recpilot_jax.research.lookups.columns import SPLIT, JoinedTable, TableColumn
from recpilot_jax.research.lookups.mentions import Filter

MATCHES, TIES = "look-up matches", "look-up ties"
"""The names of extra result columns, hidden from the LLM, that count matching and tied rows."""
_ENDS = {"number": ("lowest", "highest"), "grade": ("best", "worst"), "time": ("first", "last")}


class SortOrder(NamedTuple):
    """The column by which a query sorts, and which end comes first, such as "lowest"."""

    column: TableColumn
    end: str

    @property
    def sql(self) -> str:
        key = self.column.sql
        grade = f"CASE WHEN {key} SIMILAR TO '[A-G][+]*' THEN ascii({key}) * 4 - length({key}) END"
        return grade if self.column.kind == "grade" else key  # Grades sort as A++, A+, A, B.

    @property
    def direction(self) -> str:
        return "ASC" if self.end == _ENDS[self.column.kind][0] else "DESC"


class Projection(NamedTuple):
    """What a SQL query built by the LLM selects: item titles, one column, or an aggregate."""

    column: TableColumn | None = None
    aggregate: str = ""
    """The query's aggregate: `count`, `average`, `total`, `count by` (a GROUP BY), or ""."""
    by: TableColumn | None = None
    """The column whose values are ranked by their `average` or `total`, if any is."""


def orders(columns: Iterable[TableColumn]) -> dict[str, SortOrder | None]:
    ends = (SortOrder(column, end) for column in columns for end in _ENDS.get(column.kind, ()))
    return {"none": None, **{f"{order.end} {order.column.name}": order for order in ends}}


def shows(columns: Sequence[TableColumn]) -> dict[str, Projection]:
    options = {"title": Projection(), "count": Projection(aggregate="count")}
    options |= {column.name: Projection(column) for column in columns if column.name not in options}
    for column in columns:
        aggregates = {"number": ("average", "total"), "choice": ("count by",)}.get(column.kind, ())
        options |= {f"{name} {column.name}": Projection(column, name) for name in aggregates}
    return options


class LookUp(NamedTuple):
    """A SQL query as the LLM chose it: a table, filters, a sort order and what to select."""

    source: JoinedTable
    filters: Sequence[Filter]
    order: SortOrder | None
    show: Projection

    @property
    def limit(self) -> int:
        """The number of result rows that the question asks for, as in "top 3", or else 0."""
        return max((f.limit for f in self.filters), default=0)

    @property
    def conditions(self) -> list[list[Filter]]:
        """The filters in groups: OR joins those within a group, and AND joins the groups."""
        groups: dict[str, list[Filter]] = {}
        for f in dict.fromkeys(f for f in self.filters if f.sql):
            groups.setdefault(f.column if f.is_alternative else f.option, []).append(f)
        return list(groups.values())

    @property
    def sql(self) -> str:
        conditions = [f"({' OR '.join(f.sql for f in group)})" for group in self.conditions]
        order, (column, aggregate, by) = None if self.show.aggregate else self.order, self.show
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
            figure = f"round({function}({column.sql}), 2)"
            if not (by and self.order):
                return f"SELECT {figure} AS {aggregate} {rows}"
            values = f"SELECT unnest({SPLIT.format(by.sql)}) AS {by.sql}, {column.sql} {rows}"
            return (
                f"SELECT {by.sql}, {figure} AS {aggregate}, count(*) OVER (PARTITION BY {figure}) "
                f'AS "{TIES}" FROM ({values}) GROUP BY 1 HAVING {figure} NOTNULL '
                f"ORDER BY 2 {self.order.direction}, 1"
            )
        listed = [*self._listed(), f'count(*) OVER () AS "{MATCHES}"']
        if order:
            listed.append(f'count(*) OVER (PARTITION BY {order.sql}) AS "{TIES}"')
        sorting = f" ORDER BY {order.sql} {order.direction}, item" if order else ""
        if not order and "time" in self.source.columns and self.source.name == "my_events":
            sorting = " ORDER BY time DESC"
        return f"SELECT {', '.join(listed)} {rows}{sorting or ' ORDER BY item'}"

    def _listed(self) -> list[str]:
        """Returns the columns to select: those that identify a row, and those asked about."""
        wanted = [self.order and self.order.column, self.show.column]
        wanted += [self.source.columns.get(f.column) for f in self.filters if not f.is_alternative]
        is_of_reviews = self.source.name.endswith("reviews")
        wanted += map(self.source.columns.get, ("rating", "text") if is_of_reviews else ())
        names = ["review"] * is_of_reviews + ["item", "title"]
        return names + list(dict.fromkeys(column.sql for column in wanted if column))
