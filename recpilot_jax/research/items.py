"""Loads the catalogue into the SQL table `items`, with numbers parsed as a report parses them."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from recpilot_jax.catalogue.items import Catalogue, Item
from recpilot_jax.data.reading.database import Database, file_literal, identifier
from recpilot_jax.reports.case import comparable

MOST_COLUMNS = 40
"""The most columns in the SQL table `items`. Attributes that can be compared come first."""


class _SqlColumn(NamedTuple):
    name: str
    values: list[Any]
    type: str = "VARCHAR"
    unit: str = ""


def create_items(database: Database, catalogue: Catalogue) -> dict[str, str]:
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
    """Yields the column of a comparable attribute.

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
