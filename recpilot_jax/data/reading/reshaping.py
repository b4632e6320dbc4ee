"""Transforms `Table`s: adds partition columns and nested fields, fills blanks, unnests lists."""

import dataclasses
import json
from collections.abc import Mapping, Sequence

from recpilot_jax.data.reading.database import Database, literal
from recpilot_jax.data.reading.table import Table, cleaned, name_key

_PARAMETERS = "event_params"


def with_partition(table: Table, partition: Mapping[str, str | None]) -> Table:
    """Adds a file's Hive partition values as columns, unless the file has those columns."""
    added = [
        (name, "NULL::VARCHAR" if value is None else f"{literal(value)}::VARCHAR")
        for name, value in partition.items()
        if not table.find_any(name)
    ]
    return dataclasses.replace(table, columns=[*table.columns, *added])


def with_fields(table: Table, names: Sequence[str]) -> Table:
    """Adds a column for each dotted name such as `user.id`, by extracting that JSON field.

    GA4's `event_params.NAME` and `ga_session_id` are looked up in its list of key-value pairs.
    """
    for name in "|".join(names).split("|"):
        column, *fields = (_PARAMETERS, name) if name.startswith("ga_") else name.split(".")
        if fields and not table.find_any(name) and (found := table.find_any(column)):
            path = literal("$." + ".".join(json.dumps(x, ensure_ascii=False) for x in fields))
            text = f"(try_cast({found[0]} AS JSON) ->> {path})"
            if column == _PARAMETERS:
                text = f"coalesce({text}, {_parameter(found[0], fields[0])})"
            table = dataclasses.replace(table, columns=[*table.columns, (name, text)])
    return table


def _parameter(text: str, key: str) -> str:
    kinds = ", ".join(f"'$.value.{kind}_value'" for kind in ("string", "int", "double", "float"))
    own = f"list_filter(try_cast({text} AS JSON[]), lambda x: (x ->> 'key') = {literal(key)})[1]"
    return f"list_any_value({own} ->> [{kinds}])"


def with_groups_filled(table: Table, grouped: Sequence[str]) -> Table:
    """Forward-fills columns that a shop's export sets only in each order's or product's first row.

    `grouped` names the column that identifies the group, followed by the columns to fill.
    """
    if not grouped or not (keys := table.find_any(grouped[0])):
        return table
    filled = set(map(name_key, "|".join(grouped[1:]).split("|")))
    texts = [text for name, text in table.columns if name_key(name) in filled]
    values = "".join(
        f""", coalesce({cleaned(text)}, first({cleaned(text)} IGNORE NULLS) OVER (
            PARTITION BY coalesce({cleaned(keys[0])}, '#' || _row) ORDER BY _row)) AS _filled{n}"""
        for n, text in enumerate(texts)
    )
    relation = f"""(SELECT * EXCLUDE _row {values}
        FROM (SELECT *, row_number() OVER () AS _row FROM {table.relation}) ORDER BY _row)"""
    names = {text: f"_filled{n}" for n, text in enumerate(texts)}
    columns = [(name, names.get(text, text)) for name, text in table.columns]
    return dataclasses.replace(table, relation=relation, columns=columns)


def is_list(text: str) -> str:
    """Returns SQL that says whether a value is a list, as JSON, Python or PostgreSQL writes one."""
    return rf"""CASE WHEN ascii({text}) = 91
            THEN json_valid({text}) OR regexp_full_match({text}, '\[''.*''\]')
        WHEN ascii({text}) = 123 THEN regexp_full_match({text}, '\{{\d+(,\d+)*\}}') END"""


def _as_list(text: str) -> str:
    return f"""CASE WHEN NOT coalesce({is_list(text)}, false) THEN NULL
        WHEN json_valid({text}) THEN (({text}) ->> '$[*]')
        ELSE try_cast('[' || replace(({text})[2:-2], ''' ''', ''', ''') || ']' AS VARCHAR[]) END"""


def with_lists_as_rows(database: Database, table: Table, item: str) -> Table:
    """Unnests lists in the `item` column into rows, along with other lists of the same length."""
    relation = f"""(SELECT *, unnest(range(1, greatest(len(_items), 1) + 1)) AS _place FROM (
        SELECT *, row_number() OVER () - 1 AS _row, {_as_list(cleaned(item))} AS _items
        FROM {table.relation}))"""

    def element(text: str) -> str:
        own = "_items" if text == item else f"({_as_list(text)})"
        return f"CASE WHEN len({own}) = len(_items) THEN {own}[_place] ELSE {text} END"

    def locate(row: int) -> str:
        return table.locate(database.value_at(relation, "_row", row))

    columns = [(name, element(text)) for name, text in table.columns]
    return dataclasses.replace(table, relation=relation, columns=columns, locate=locate)
