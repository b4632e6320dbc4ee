"""A list of item ids: a table with an item column, or a file with one id on each line."""

import dataclasses

from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.sources import files_of, reading, tables
from recpilot_jax.data.reading.table import Table, Wanted, cleaned
from recpilot_jax.data.reading.text_files import EmptyFile
from recpilot_jax.errors import RecPilotError, require


def read_ids(data: str, layout: LogFormat, encoding: str = "utf-8") -> list[str]:
    """Reads item ids from the column `item`, or the one that `layout` names for items."""
    names = "|".join(dict.fromkeys(["item", layout.catalogue_item, layout.item]))
    wanted, ids = Wanted((names,), encoding, "--list_", quotes=layout.quotes), []
    with connect() as database:
        for source in files_of(data) or [data]:
            try:
                ids += _read_source(database, source, wanted)
            except EmptyFile:  # An empty list is valid, as when nothing is out of stock.
                continue
    return ids


def _read_source(database: Database, source: object, wanted: Wanted) -> list[str]:
    ids = []
    for table in tables(database, source, wanted):
        names = [name for name, _ in table.columns]
        if not wanted.missing_from(names):
            ids += _column(database, table, table.find(wanted)[0])
            continue
        require(
            len(names) == 1,
            f"{table.name} has no column named {wanted.columns[0].replace('|', ' or ')}. Its "
            f"columns are {', '.join(map(repr, names))[:300]}. Rename one, or give the ids alone.",
        )
        # What was taken for a header may be the first id.
        for whole in tables(database, source, dataclasses.replace(wanted, header=("item",))):
            ids += _column(database, whole, whole.columns[0][1])
    return ids


def _column(database: Database, table: Table, text: str) -> list[str]:
    with reading(table.name):
        rows = database.rows(f"SELECT {cleaned(text)}, {table.fault} FROM {table.relation}")
    for row, (_, fault) in enumerate(rows):
        if fault:
            raise RecPilotError(f"{table.name}, {table.locate(row)}: {fault}.")
    return [item for item, _ in rows if item]
