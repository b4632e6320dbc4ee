"""Reads lists of item ids, from a table with an item column or a file with one id per line."""

import contextlib
import dataclasses
from typing import Any, NamedTuple

from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.file_lists import partitioned_files
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import ColumnSpec, EmptyFile, Table, cleaned, name_key
from recpilot_jax.errors import RecPilotError, require

USER_COLUMNS = "user|user_id|customer|customer_id"


class IdList(NamedTuple):
    """An item list, such as an allow or deny list: ids for all users, and ids for single users."""

    shared: list[str]
    by_user: dict[str, list[str]] | None = None
    """Each user's own item ids, or None if none of the list's files has a user column."""


def read_ids(
    sources: list[Any], layout: LogFormat, encoding: str = "utf-8", user_column: str = "user"
) -> IdList:
    """Reads item ids from files or tables, by user if there is a user column (see `layout`)."""
    user = f"{user_column}|{layout.user}|{USER_COLUMNS}"
    names = "|".join(dict.fromkeys(["item", layout.catalogue_item, layout.item]))
    wanted, shared = ColumnSpec((names,), encoding, "--list_", quotes=layout.quotes), list[str]()
    with_users = dataclasses.replace(wanted, columns=(names, user))
    by_user: dict[str, list[str]] | None = None
    with connect() as database:
        for source in (file for data in sources for file in _one_by_one(data)):
            with contextlib.suppress(EmptyFile):  # A list is empty when nothing is out of stock.
                for table in tables(database, source, wanted):
                    if with_users.missing_from(table.names):
                        shared += _shared_ids(database, source, table, wanted)
                        continue
                    by_user = by_user or {}
                    for item, owner in _rows(database, table, table.find(with_users)):
                        by_user.setdefault(owner, []).append(item)
    return IdList(shared, by_user)


def is_user_column(name: str, layout: LogFormat) -> bool:
    return name_key(name) in map(name_key, f"{layout.user}|{USER_COLUMNS}".split("|"))


def _one_by_one(data: Any) -> list[Any]:
    """Splits an unpartitioned folder or glob into files, since only some may have a header."""
    files = partitioned_files(data)
    return [data] if not files or any(files.values()) else list(files)


def _shared_ids(database: Database, source: Any, table: Table, wanted: ColumnSpec) -> list[str]:
    """Returns the item ids of a table that has no user column."""
    if not wanted.missing_from(table.names):
        ids = [item for (item,) in _rows(database, table, table.find(wanted))]
        require(
            len(table.columns) == 1 or len(set(ids)) == len(ids),
            f"{table.name} repeats items, so it may be by user. Name its user column "
            "`user`, or give only the item ids if the list applies to all users.",
        )
        return ids
    require(
        len(table.columns) == 1,
        f"{table.name} has no column named {wanted.columns[0].replace('|', ' or ')}. "
        f"{table.about_columns} Rename one, or give the ids alone.",
    )
    # The line that was taken for a header may be the first id.
    again = tables(database, source, dataclasses.replace(wanted, header=("item",)))
    return [item for whole in again for (item,) in _rows(database, whole, [whole.columns[0][1]])]


def _rows(database: Database, table: Table, texts: list[str]) -> list[list[str]]:
    """Selects the SQL expressions `texts` from rows with an item id, which is the first of them."""
    with reading(table.name):
        values = ", ".join(map(cleaned, texts))
        rows = database.rows(f"SELECT {table.fault}, {values} FROM {table.relation}")
    for row, (fault, item, *others) in enumerate(rows):
        if fault or (item and not all(others)):
            cause = fault or "the user is missing"
            raise RecPilotError(f"{table.name}, {table.locate(row)}: {cause}.")
    return [values for _, *values in rows if values[0]]
