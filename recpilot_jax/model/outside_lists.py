"""Reads another recommender's lists from a table of user, item and rank, to compare with them."""

import collections
import os
from typing import Any, TypeGuard

from recpilot_jax.data.reading.database import connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.id_lists import USER_COLUMNS
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import ColumnSpec, cleaned
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.bundle import CARD, WEIGHTS
from recpilot_jax.storage.files import names_in
from recpilot_jax.storage.paths import locate

OutsideLists = dict[str, list[str]]
"""Each user's item ids, best first."""


def names_a_model(other: object) -> TypeGuard[str | os.PathLike[str]]:
    """Says whether what a model is compared with is the path of an export or of a run."""
    if not isinstance(other, str | os.PathLike) or not (path := locate(other)).is_dir():
        return False
    return bool(names_in(path) & {CARD, WEIGHTS, "run.json"})


def read_outside_lists(source: Any, layout: LogFormat, k: int) -> OutsideLists:
    """Returns each user's `k` best-ranked items. Ranks may have gaps, or start at 0."""
    names = f"{USER_COLUMNS}|{layout.user}", f"item|item_id|{layout.item}", "rank"
    wanted, lists = ColumnSpec(names, "utf-8", ""), collections.defaultdict(list)
    with connect() as database:
        database.execute("CREATE TABLE listed (owner VARCHAR, item VARCHAR, rank DOUBLE)")
        for table in tables(database, source, wanted):
            require(
                not (missing := wanted.missing_from(table.names)),
                f"{table.name} is neither an export nor a table of user, item and rank: it has no "
                f"column {next(iter(missing), '').partition('|')[0]}. {table.about_columns}",
            )
            user, item, rank = map(cleaned, table.find(wanted))
            rows = f"""SELECT {user} AS owner, {item} AS item, TRY_CAST({rank} AS DOUBLE) AS rank,
                {table.fault} AS fault, row_number() OVER () - 1 AS row FROM {table.relation}
                QUALIFY coalesce({user}, {item}, {rank}, {table.fault}) NOTNULL"""
            with reading(table.name):
                for row, fault in database.rows(f"""SELECT row, fault FROM ({rows})
                        WHERE (fault ISNULL AND owner NOTNULL AND item NOTNULL AND isfinite(rank))
                            IS NOT TRUE LIMIT 1"""):
                    cause = fault or "it needs a user, an item, and a number as its rank"
                    raise RecPilotError(f"{table.name}, {table.locate(row)}: {cause}.")
                database.execute(f"INSERT INTO listed SELECT owner, item, rank FROM ({rows})")
        for user, rank in database.rows("""SELECT owner, rank FROM listed GROUP BY ALL
                HAVING min(item) != max(item) ORDER BY ALL LIMIT 1"""):
            raise RecPilotError(
                f"The table gives user {user!r:.80} several items of rank {rank:g}. Give one list "
                "for each user, as it stood before the test."
            )
        for user, item in database.rows(f"""SELECT owner, item FROM listed GROUP BY owner, item
                QUALIFY row_number() OVER (PARTITION BY owner ORDER BY min(rank)) <= {k}
                ORDER BY owner, min(rank)"""):
            lists[user].append(item)
    require(bool(lists), "The table of the other system's lists has no rows.")
    return dict(lists)
