"""States a SQL query's result in a sentence, which also says what was looked up.

Code writes it from the result rows, so it is true even if the query misread the question.
"""

from collections.abc import Mapping, Sequence

from recpilot_jax.catalogue.attributes import Attribute
from recpilot_jax.catalogue.plain_text import isolated
from recpilot_jax.reports.language import Language, capital
from recpilot_jax.research.lookups.columns import TableColumn
from recpilot_jax.research.lookups.query import MATCHES, TIES, LookUp
from recpilot_jax.research.tree import Row

_ROWS = {
    "items": "the items",
    "candidates": "the items asked about",
    "my_events": "your events",
    "reviews": "the reviews",
    "my_reviews": "your reviews",
}
_EVENTS = {"purchase": "purchases", "click": "views", "cart": "cart adds", "favorite": "favourites"}
_LABELS = {"time": "date", "buyers": "number of buyers", "ratings": "number of ratings"}


class FindingWriter:
    """States one SQL query's result in a sentence. `units` has each catalogue column's unit."""

    def __init__(self, look_up: LookUp, units: Mapping[str, str]) -> None:
        self._look_up, self._units, self._language = look_up, units, Language()

    def __call__(self, rows: Sequence[Row]) -> tuple[str, int]:
        """Returns a sentence (or "") on a query's result rows, and how many of them it covers."""
        (column, aggregate, by), subject = self._look_up.show, self._subject()
        if not rows:
            return f"Nothing is among {subject}.", 0
        if aggregate == "count":
            return f"The number of {subject.removeprefix('the ')} is {int(rows[0]['count']):,}.", 1
        if column and aggregate == "count by":
            first = rows[: int(rows[0][TIES])]
            values = self._listed([row[column.name] for row in first], int(rows[0][TIES]))
            return f"Among {subject}, the commonest {_label(column)} is {values}.", len(first)
        if column and aggregate and rows[0].get(aggregate, "NULL") == "NULL":
            return f"Nothing with a known {_label(column)} is among {subject}.", 0
        if column and aggregate:
            value = self._value(column, rows[0].get(aggregate))
            if by and (order := self._look_up.order):
                first, figure = rows[: int(rows[0][TIES])], f"{aggregate} {_label(column)}"
                values = self._listed([row[by.name] for row in first], int(rows[0][TIES]))
                ranked = f"the {_label(by)} with the {order.end} {figure}"
                return f"Among {subject}, {ranked} is {values}: {value}.", len(first)
            return f"The {aggregate} {_label(column)} of {subject} is {value}.", 1
        if self._look_up.source.name.endswith("reviews"):
            return "", 0  # What a review means is for the model to say, by quoting it.
        return self._of_items(rows, subject)

    def _of_items(self, rows: Sequence[Row], subject: str) -> tuple[str, int]:
        order, column, limit = self._look_up.order, self._look_up.show.column, self._look_up.limit
        matches = int(rows[0][MATCHES])
        if matches == 1 and (column or order) and not (order and order.column.kind == "time"):
            column = column or (order and order.column)
            if column and self._is_of_named_items():
                value = self._value(column, rows[0].get(column.name))
                return f"{self._title(rows[0])}: {_label(column)} {value}.", 1
        if not order:
            rows = rows[: limit or None]
            listed = self._listed([self._titled(row, column) for row in rows], matches)
            return f"{capital(subject)}: {listed}.", len(rows)
        end = f"{order.end} {_label(order.column)}"
        if limit:
            rows = rows[:limit]
            listed = self._listed([self._titled(r, column or order.column) for r in rows], 0)
            return f"{capital(subject)}, from the {end}: {listed}.", len(rows)
        rows, column = rows[: int(rows[0][TIES])], None if column == order.column else column
        listed = self._listed([self._titled(row, column) for row in rows], int(rows[0][TIES]))
        value = self._value(order.column, rows[0][order.column.name])
        if order.column.kind == "time":
            return f"The {order.end} of {subject} was {listed}, on {value}.", len(rows)
        verb = "share" if int(rows[0][TIES]) > 1 else "has"
        return f"Of {subject}, {listed} {verb} the {end}: {value}.", len(rows)

    def _is_of_named_items(self) -> bool:
        groups = self._look_up.conditions
        return self._look_up.source.name == "items" and [g[0].column for g in groups] == ["item"]

    def _subject(self) -> str:
        """Words the query's table and filters, as in "the items with price under 500"."""
        rows, groups = _ROWS[self._look_up.source.name], self._look_up.conditions
        if self._is_of_named_items() and groups[0][1:]:
            return "the items that you name"
        if groups and groups[0][0].column == "action" and rows == _ROWS["my_events"]:
            rows, groups = f"your {_EVENTS[groups[0][0].option.split()[-1]]}", groups[1:]
        conditions = [" or ".join(f.words for f in group) for group in groups]
        return f"{rows} with {self._language.listed(conditions)}" if conditions else rows

    def _listed(self, parts: Sequence[str], count: int) -> str:
        more = [f"{count - len(parts):,} more"] if count > len(parts) else []
        return self._language.listed([*dict.fromkeys(parts), *more])

    def _title(self, row: Row) -> str:
        return isolated(row.get("title") or row["item"])

    def _titled(self, row: Row, column: TableColumn | None) -> str:
        if not column:
            return self._title(row)
        return f"{self._title(row)} ({_label(column)} {self._value(column, row.get(column.name))})"

    def _value(self, column: TableColumn, cell: str | None) -> str:
        if cell is None:
            return "not known"
        if column.kind == "number":
            unit = self._units.get(column.name, "")
            return self._language.amount(Attribute(column.name, "number"), float(cell), unit)
        if column.kind == "yes_no":
            return "yes" if cell == "true" else "no"
        if column.kind == "time":
            return cell.partition(" ")[0]
        return f"“{isolated(cell)}”" if column.kind == "text" else isolated(cell.replace("|", ", "))


def _label(column: TableColumn) -> str:
    label = Attribute(column.name, "number").label if column.kind == "number" else column.words
    return _LABELS.get(column.name, label)
