"""Cleans a log after it is read: merges spellings of ids, and deletes duplicate or other rows."""

import json
from collections.abc import Mapping

from recpilot_jax.data.reading.database import Database, identifier, literal

_NARROW = "".join(map(chr, range(0x21, 0x7F)))
_FULL_WIDTH = "".join(map(chr, range(0xFF01, 0xFF5F)))
_AS_NUMBER = literal(r"[1-9]\d{0,2}([,.'\p{Z}]\d{3})+|\d+\.0")
"""Matches an integer as a spreadsheet or pandas may format it, such as 1,234 or 7.0."""


def spelling_key(text: str) -> str:
    """Returns SQL that normalises an id's case, invisible characters and number format."""
    narrow = f"translate(nfc_normalize({text}), {literal(_FULL_WIDTH)}, {literal(_NARROW)})"
    bare = rf"regexp_replace(lower({narrow}), '[\p{{Z}}\p{{C}}]', '', 'g')"
    unguarded = rf"""regexp_replace({bare}, '^(?:''|=")(.*?)"?$', '\1')"""
    # Most ids are plain numbers, or text that has only its case to lose.
    return rf"""CASE WHEN regexp_full_match({text}, '[1-9]\d*|[A-Za-z][!-~]*') THEN lower({text})
        WHEN regexp_full_match({text}, {_AS_NUMBER})
            THEN regexp_replace({text}, '^0+\B|\.0$|\D', '', 'g')
        ELSE regexp_replace({unguarded}, '^0*(\d+?)(?:[.,]00?)?$', '\1') END"""


def spelling_variants(counted: str) -> str:
    """Returns SQL that lists each variant spelling of an id, its event count and a better spelling.

    `counted` is a query of `id` and `n`. The better spelling is the commonest one, or the plain
    number if all the ids are integers.
    """
    is_formatted = f"regexp_full_match(id, {_AS_NUMBER})"
    return rf"""(WITH keyed AS MATERIALIZED (SELECT *, {spelling_key("id")} AS key FROM {counted}),
        best AS (
            SELECT key, arg_min(id, ({is_formatted}, -n, id)) AS best,
                bool_and({is_formatted}) AS is_formatted
            FROM keyed WHERE key IN (SELECT key FROM keyed WHERE id != key) GROUP BY key)
        SELECT id, n, if(is_formatted AND (
            SELECT bool_and(regexp_full_match(key, '\d+')) FROM keyed), key, best) AS better
        FROM keyed JOIN best USING (key) WHERE id != better)"""


def merge_ids(database: Database) -> None:
    """Merges user ids, and item ids, that differ only in spelling, such as 7, 007 and 7.0."""
    for field in map(identifier, ("user", "item")):
        counted = f"(SELECT {field} AS id, count(*) AS n FROM events GROUP BY 1)"
        database.execute(f"CREATE OR REPLACE TABLE respelt AS FROM {spelling_variants(counted)}")
        if database.rows("FROM respelt LIMIT 1"):
            database.execute(f"""CREATE OR REPLACE TABLE read AS
                SELECT read.* REPLACE (coalesce(better, {field}) AS {field})
                FROM read LEFT JOIN respelt ON id = {field} ORDER BY read.rowid""")


def respell_items(database: Database, table: str, better: Mapping[str, str]) -> None:
    """Replaces the item ids in a table, by a map from the old spelling to the new."""
    database.execute(
        f"""UPDATE {table} SET item = own[2] FROM (SELECT unnest($1::JSON::VARCHAR[][]) AS own)
        WHERE item = own[1]""",
        [json.dumps(list(better.items()))],
    )


def rows_by_id(database: Database, relation: str, field: str = "item") -> dict[str, int]:
    """Counts a relation's rows for each user or item, the commonest first."""
    query = f"SELECT {identifier(field)}, count(*) FROM {relation} GROUP BY 1 ORDER BY 2 DESC, 1"
    return dict(database.rows(query))


def drop_repeated_rows(database: Database) -> int:
    """Keeps only the first of identical events, and returns the number deleted."""
    firsts = "SELECT first FROM (SELECT min(row) AS first, * EXCLUDE row FROM events GROUP BY ALL)"
    return delete_events(database, f"rowid NOT IN ({firsts})")


def delete_events(database: Database, condition: str) -> int:
    """Deletes the events that meet an SQL condition, and returns their number."""
    return database.row(f"DELETE FROM read WHERE fault ISNULL AND {condition}")[0]
