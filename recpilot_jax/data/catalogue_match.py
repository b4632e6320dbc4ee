"""Matching a training log with its catalogue, both as tables of one database."""

import shlex

from recpilot_jax.data.id_match import MERGE_THEM, KnownIds
from recpilot_jax.data.reading.database import Database, identifier
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.tidying import respell_items, rows_by_id
from recpilot_jax.errors import RecPilotError


def match_catalogue(database: Database, layout: LogFormat, withdrawn: frozenset[str]) -> list[str]:
    """Refuses a `catalogue` whose ids are not those of `items`, and returns the items it lacks."""
    logged = dict(database.rows("SELECT item, n FROM items ORDER BY n DESC, item"))
    if layout.merge_ids:
        respelt = KnownIds(logged, "the log").unknown(rows_by_id(database, "catalogue")).respelt
        respell_items(database, "catalogue", {own: x for x, own in _one_each(respelt).items()})
    listed = rows_by_id(database, "catalogue")
    known = KnownIds(listed | dict.fromkeys(withdrawn, 1), "the catalogue")
    known.check(logged, "the log", least_known=None, remedy=MERGE_THEM)
    try:
        known.check(logged, "the log", least_known=0)
    except RecPilotError as error:
        raise RecPilotError(f"{error} {_other_column(database)}") from None
    return [item for item in logged if item not in listed]


def _one_each(respelt: dict[str, str]) -> dict[str, str]:
    """Inverts the map, so that two of the catalogue's rows never get one id."""
    return {better: own for own, better in respelt.items()}


def _other_column(database: Database) -> str:
    """Advises the catalogue's column that has the most of the log's ids."""
    matches = {
        column: database.row(f"""SELECT count(*) FROM items
            WHERE item IN (SELECT {identifier(column)} FROM catalogue)""")[0]
        for column in database.connection.table("catalogue").columns[:50]
    }
    best = max(matches, key=matches.__getitem__)
    if not matches[best]:
        return "None of its other columns has the log's ids either."
    return f"--item_columns {shlex.quote(f'item={best}')} would match {matches[best]:,}."
