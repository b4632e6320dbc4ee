"""Reads a catalogue: each item's title and other attributes as text, and its vector."""

import glob
from pathlib import Path
from typing import Any, NamedTuple

import duckdb

from recpilot_jax.data.reading import shopify
from recpilot_jax.data.reading.aliases import Aliases
from recpilot_jax.data.reading.database import Database, connect, identifier, unless_missing
from recpilot_jax.data.reading.embedding_column import (
    CREATE_VECTORS,
    EMBEDDING,
    NO_VECTOR,
    require_valid_vectors,
    vector_columns,
)
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.reshaping import with_groups_filled
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import (
    ColumnSpec,
    Table,
    broken_rows,
    cleaned,
    is_rounded,
    shown,
    too_long,
)
from recpilot_jax.errors import LONGEST_ID, RecPilotError, require

Fields = dict[str, dict[str, str | None]]
"""The title and attributes of each item, by item id and then by column."""
_WITHDRAWN = "products_not_on_sale"


class Listing(NamedTuple):
    """A catalogue's contents: the items on sale, their aliases, and the ids not on sale."""

    fields: Fields
    aliases: Aliases = Aliases()
    withdrawn: frozenset[str] = frozenset()
    """The ids of products that are drafts, archived or unpublished."""


def read_catalogue(
    database: Database,
    data: Any,
    layout: LogFormat,
    options: ReadOptions = DEFAULT_OPTIONS,
    *,
    with_vectors: bool = False,
) -> tuple[Listing, dict[str, int]]:
    """Loads a catalogue into the DuckDB table `catalogue`, dropping exact duplicates.

    The embedding column is never in that table. `with_vectors` loads it into the table `vectors`.
    Returns the items' aliases and withdrawn ids, as a `Listing` with no `fields`, and the number of
    rows dropped for each cause.
    """
    columns = [layout.catalogue_item, layout.catalogue_title or layout.catalogue_item]
    # A column that the model only remembers from training may be absent.
    if layout.catalogue_embedding and EMBEDDING in (options.overrides.get("item_columns") or {}):
        columns.append(layout.catalogue_embedding)
    encoding, header = layout.catalogue_encoding, layout.catalogue_header
    wanted = ColumnSpec(
        tuple(columns), encoding, "--item_", header, quotes=layout.quotes, is_catalogue=True
    )
    parts, aliases, withdrawn = list[str](), Aliases(), set[str]()
    counts = {"title_lines": 0, "empty_rows": 0, "repeated_rows": 0, "bad_rows": 0}
    database.execute("CREATE TABLE listed_so_far (item VARCHAR)")
    database.execute(CREATE_VECTORS)
    for table in tables(database, data, wanted):
        parts.append(part := f"listed_{len(parts)}")
        with reading(table.name):
            table = with_groups_filled(table, layout.catalogue_grouped)
            if layout.catalogue_variants and layout.item_name and table.find_any(shopify.HANDLE):
                aliases |= shopify.aliases(database, table, table.find(wanted)[0])
                table = shopify.as_products(database, table)
            _load(database, table, wanted, layout, part, with_vectors)
        for kind, rows, row, fault in database.rows(
            f"SELECT _kind, count(*), min(_row), arg_min(_fault, _row) FROM {part} "
            "WHERE _kind NOTNULL GROUP BY _kind"
        ):
            if kind == "bad_rows" and not options.skip_bad_rows:
                count = broken_rows(rows, database.row(f"SELECT count(*) FROM {part}")[0])
                raise RecPilotError(f"{table.name}, {table.locate(row)}: {fault}. {count}")
            counts[kind] = counts.get(kind, 0) + rows
        counts["title_lines"] += table.title_lines
        withdrawn.update(*database.rows(f"SELECT item FROM {part} WHERE _kind = '{_WITHDRAWN}'"))
        database.execute(f"INSERT INTO listed_so_far SELECT item FROM {part} WHERE _kind ISNULL")
    kept = (f"SELECT * EXCLUDE (_row, _kind, _fault) FROM {p} WHERE _kind ISNULL" for p in parts)
    database.execute(f"CREATE TABLE catalogue AS {' UNION ALL BY NAME '.join(kept)} ORDER BY item")
    on_sale = " on sale: all are drafts, archived or unpublished" * bool(withdrawn)
    require(bool(database.rows("FROM catalogue LIMIT 1")), f"The catalogue has no items{on_sale}.")
    require_valid_vectors(database)
    if layout.item_name and not aliases:
        rows = database.rows("SELECT item, title FROM catalogue")
        aliases = Aliases.of(((x, x) for x, _ in rows), ((title, x) for x, title in rows))
    return Listing({}, aliases, frozenset(withdrawn)), counts


def _load(
    database: Database,
    table: Table,
    wanted: ColumnSpec,
    layout: LogFormat,
    part: str,
    with_vectors: bool,
) -> None:
    item, title, *_ = table.find(wanted)
    embeddings = table.find_any("|".join(filter(None, [layout.catalogue_embedding, EMBEDDING])))
    vector = NO_VECTOR
    is_ignored = EMBEDDING in layout.catalogue_unread and not layout.catalogue_embedding
    if with_vectors and embeddings and not is_ignored:
        vector = vector_columns(table, embeddings[0], layout.missing_values)
    named = [("item", item), ("title", title)]
    named += [
        (_attribute(name), text)
        for name, text in table.columns
        if text not in (item, title, *embeddings) and name.lower() not in layout.catalogue_unread
    ]
    values = ", ".join(
        f"{unless_missing(cleaned(text), layout.missing_values)} AS {identifier(name)}"
        for name, text in named
    )
    limits = too_long(item, "the item", LONGEST_ID)
    rounded = f"'the id ' || {shown(item)} || ' was rounded by being held as a number'"
    limits[is_rounded(cleaned(item))] = rounded
    limits.update(case for _, text in named for case in too_long(text, "a value").items())
    faults = " ".join(f"WHEN {test} THEN {fault}" for test, fault in limits.items())
    is_withdrawn = shopify.is_withdrawn(table) if layout.catalogue_variants else "false"
    database.execute(f"""CREATE OR REPLACE TABLE listed AS SELECT COLUMNS(lambda x: x != '_bare')
        FROM (SELECT {values}, {vector},
        coalesce({table.fault}::VARCHAR, CASE {faults} END) AS _shape, {is_withdrawn} AS _withdrawn
        FROM {table.relation})""")
    fields = ", ".join(map(identifier, database.connection.table("listed").columns[:-4]))
    database.execute(f"""CREATE TABLE {part} AS
        WITH hashed AS (
            SELECT rowid AS _row, item, _shape, hash({fields}, _vector) AS content,
                coalesce({"item" if layout.missing_values else fields}) ISNULL AS empty FROM listed
        ), judged AS (
            SELECT _row, CASE
                WHEN _shape NOTNULL THEN _shape
                WHEN empty THEN NULL
                WHEN item ISNULL THEN 'the item is missing'
                WHEN content != first(content) OVER same OR item IN (FROM listed_so_far)
                    THEN 'an earlier row describes the item ' || {shown("item")} || ' too'
            END AS _fault, empty, _row != first(_row) OVER same AS repeated
            FROM hashed WINDOW same AS (PARTITION BY item ORDER BY _shape NOTNULL, _row)
        )
        SELECT listed.* EXCLUDE (_vector, _is_cut, _shape, _withdrawn), _row, _fault, CASE
            WHEN _fault NOTNULL THEN 'bad_rows'
            WHEN judged.empty THEN 'empty_rows'
            WHEN judged.repeated THEN 'repeated_rows'
            WHEN _withdrawn THEN '{_WITHDRAWN}'
        END AS _kind
        FROM listed JOIN judged ON listed.rowid = _row""")
    database.execute(f"""INSERT INTO vectors SELECT item, _vector, _is_cut FROM listed
        WHERE len(_vector) > 0 AND rowid NOT IN (SELECT _row FROM {part} WHERE _kind NOTNULL)""")
    database.execute("DROP TABLE listed")


def _attribute(column: str) -> str:
    """Returns a column's attribute name, which cannot clash with `rowid` or internal columns."""
    name = column.lower().lstrip("_") or "unnamed"
    return "row_id" if name == "rowid" else name


def read_listing(data: Any, layout: LogFormat, options: ReadOptions = DEFAULT_OPTIONS) -> Listing:
    with connect() as database:
        listing, _ = read_catalogue(database, data, layout, options)
        return listing._replace(fields=_fields(database.connection.table("catalogue")))


def read_fields(data: Any, layout: LogFormat, options: ReadOptions = DEFAULT_OPTIONS) -> Fields:
    return read_listing(data, layout, options).fields


def stored_fields(stored: Path) -> Fields:
    if not stored.exists():
        return {}
    with connect() as database:
        return _fields(database.connection.read_parquet(glob.escape(str(stored))))


def _fields(table: duckdb.DuckDBPyRelation) -> Fields:
    names = table.columns[1:]
    return {item: dict(zip(names, values, strict=True)) for item, *values in table.fetchall()}
