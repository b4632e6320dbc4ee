"""Checks that a training log and its catalogue use the same item ids."""

import shlex

from recpilot_jax.data.id_match import MERGE_THEM, MOST_RESPELT, KnownIds
from recpilot_jax.data.reading.database import Database, identifier
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.tidying import respell_items, rows_by_id
from recpilot_jax.errors import RecPilotError


def match_catalogue(database: Database, layout: LogFormat, withdrawn: frozenset[str]) -> list[str]:
    """Returns the log's items that the catalogue lacks. Raises if their ids do not match."""
    logged = dict(database.rows("SELECT item, n FROM items ORDER BY n DESC, item"))
    if layout.merge_ids:
        respelt = KnownIds(logged, "the log").unknown(rows_by_id(database, "catalogue")).respelt
        one_each = {new: old for old, new in respelt.items()}  # No two rows may get one id.
        for table in ("catalogue", "vectors"):
            respell_items(database, table, {old: new for new, old in one_each.items()})
    listed = rows_by_id(database, "catalogue")
    known = KnownIds(listed | dict.fromkeys(withdrawn, 1), "the catalogue")
    # An id that is only spelt differently would be barred as unlisted. So none is allowed, unless
    # the user has given --unlisted_items.
    most = MOST_RESPELT if layout.unlisted_items else 0
    known.check(logged, "the log", least_known=None, most_respelt=most, remedy=MERGE_THEM)
    unlisted = [item for item in logged if item not in listed]
    if 2 * len(unlisted) > len(logged):
        column, matches = _likeliest_ids(database)
        is_better = matches > 2 * (len(logged) - len(unlisted)) and not layout.unlisted_items
        advice = f"--item_columns {shlex.quote(f'item={column}')} would match {matches:,}."
        try:
            known.check(logged, "the log", least_known=float(is_better))
        except RecPilotError as error:
            nothing = "None of its other columns has the log's ids either."
            raise RecPilotError(f"{error} {advice if matches else nothing}") from None
    return unlisted


def _likeliest_ids(database: Database) -> tuple[str, int]:
    """Returns the catalogue column that matches the most of the log's item ids, and how many."""
    matches = {
        column: database.row(f"""SELECT count(*) FROM items
            WHERE item IN (SELECT {identifier(column)} FROM catalogue)""")[0]
        for column in database.connection.table("catalogue").columns[:50]
    }
    return max(matches.items(), key=lambda pair: pair[1])
