"""The catalogue: a title and any attributes for each item, all kept as text."""

import glob
from collections.abc import Iterable
from pathlib import Path

from recpilot_jax.data.tables import Connection, connect, load_csv, one_row, quoted, require_columns
from recpilot_jax.errors import RecPilotError


def store_catalogue(connection: Connection, path: Path, stored: Path) -> dict[str, int]:
    """Writes the file as Parquet, and counts how it covers the vocabulary in `items`."""
    columns = load_csv(connection, path, "listed")
    require_columns(path, columns, ("item", "title"))
    cleaned = ", ".join(
        f"nullif(trim({quoted(column)}), '') AS {quoted(name)}" for name, column in columns.items()
    )
    connection.execute(f"""CREATE TABLE catalogue AS SELECT DISTINCT *
        FROM (SELECT {cleaned} FROM listed) WHERE concat(*COLUMNS(*)) != '' ORDER BY item""")
    for (item,) in connection.execute(
        "SELECT item FROM catalogue GROUP BY item HAVING count(*) > 1 OR item IS NULL LIMIT 1"
    ).fetchall():
        fault = f"rows that disagree about the item {item!r}" if item else "a row with no item"
        raise RecPilotError(f"{path} has {fault}.")
    connection.table("catalogue").write_parquet(str(stored))
    listed, unlisted = one_row(
        connection,
        """SELECT (SELECT count(*) FROM catalogue), count(*)
        FROM items ANTI JOIN catalogue USING (item) WHERE known""",
    )
    return {"items": listed, "vocabulary_items_not_listed": unlisted}


def titles(stored: Path, items: Iterable[str]) -> dict[str, str]:
    """Of those items that have one."""
    if not stored.exists():
        return {}
    with connect() as connection:
        query = "SELECT item, title FROM read_parquet($path) WHERE item IN $items AND title NOTNULL"
        found = connection.execute(query, {"path": glob.escape(str(stored)), "items": list(items)})
        return dict(found.fetchall())
