"""Scoring an export on a team's own test table, from the events that came before it."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.catalogue.prices import Prices
from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.reading.database import Database, literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import read_tables
from recpilot_jax.data.reading.not_shopping import is_among
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.parsing import funnel_places, wanted_of
from recpilot_jax.data.reading.sources import tables
from recpilot_jax.data.reading.table import OtherLayout, Table, cleaned
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.evaluation.beyond_accuracy import Audience, beyond_accuracy
from recpilot_jax.evaluation.metrics import PerUser, means
from recpilot_jax.evaluation.protocol import Ranked, Truth
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.histories import warn_of, warn_of_unknown
from recpilot_jax.model.leaks import require_no_leak
from recpilot_jax.model.log_lists import LogLists
from recpilot_jax.model.predictor import Predictor

_NO_TIME = "2000-01-01"
"""The time that rows are read with if their table has none. It is then dropped."""


class Tested(NamedTuple):
    """A model's metrics on a test, and its recall and NDCG for each of the users."""

    metrics: dict[str, float]
    per_user: dict[str, PerUser]
    users: list[str]


def read_test(
    database: Database,
    test: Any,
    layouts: Sequence[LogFormat],
    predictor: Predictor,
    options: ReadOptions,
) -> None:
    """Creates the table `test` of user, item, time and `bought`, by the first layout that fits.

    Only users and items are needed. With no column of actions, every row is a purchase.
    """
    refusals, lacking, actions = [], set[str](), predictor.card.actions
    for layout in layouts:
        layout = dataclasses.replace(layout, sessions="day", split="", features=())
        sources = functools.partial(_completed, database, test, layout, layouts, actions, lacking)
        try:
            warn_of(read_tables(database, sources, layout, actions, options))
        except OtherLayout as error:
            refusals.append(error)
            continue
        warn_of_unknown(predictor.index.match_events(database, layout, "the test"), "the test")
        is_timed = not ("time" in lacking or layout.sequences)
        database.execute(f"""CREATE TABLE test AS SELECT "user", item, utc_offset,
            {"time" if is_timed else "NULL::BIGINT"} AS time,
            action = {len(actions) - 1} AS bought FROM events""")
        rows, purchases = database.row("SELECT count(*), count(*) FILTER (bought) FROM test")
        require(rows > 0, "The test table has no rows.")
        require(purchases > 0, f"None of the test table's {rows:,} rows is a {actions[-1]}.")
        return
    raise RecPilotError(f"In the test: {refusals[0]}")


def _completed(
    database: Database,
    test: Any,
    layout: LogFormat,
    layouts: Sequence[LogFormat],
    actions: Sequence[str],
    lacking: set[str],
) -> Iterator[Table]:
    """Yields the test's tables with constant times or actions where they are `lacking`.

    A field is lacking only if none of the layouts, nor the default one, has a column for it.
    """
    needed = dataclasses.replace(wanted_of(layout), columns=(layout.user, layout.item))
    for table in tables(database, test, needed):
        is_empty = f"coalesce({', '.join(map(cleaned, table.find(needed)))}) ISNULL"
        added = {}
        for field, constant in (("time", _NO_TIME), ("action", actions[-1])):
            names = "|".join(filter(None, [field, *(getattr(other, field) for other in layouts)]))
            optional = dataclasses.replace(needed, columns=(names,))
            if getattr(layout, field) and optional.missing_from(own for own, _ in table.columns):
                text = f"CASE WHEN NOT {is_empty} THEN {literal(constant)} END"
                added[field] = getattr(layout, field).partition("|")[0], text
        if "action" in added:
            _require_no_actions(database, table, layout, actions)
        lacking.update(added)
        yield dataclasses.replace(table, columns=[*table.columns, *added.values()])


def _require_no_actions(
    database: Database, table: Table, layout: LogFormat, actions: Sequence[str]
) -> None:
    """Refuses to take every row for a purchase if some column names another action."""
    places = funnel_places(layout, actions)
    others = [name for name, place in places.items() if place < len(actions) - 1]
    # A format's codes, such as 0 and 1, could be anything.
    names = [name for name in (*others, "view") if not name.isdigit()]
    ids = table.find_any(f"{layout.user}|{layout.item}")
    for column, text in (own for own in table.columns if own[1] not in ids):
        require(
            not database.rows(f"FROM {table.relation} WHERE {is_among(text, names)} LIMIT 1"),
            f"The test has no column {layout.action!r}, and its column {column!r:.80} holds "
            "actions. Rename that column, or give only the test's purchases.",
        )


def score_on_test(
    predictor: Predictor,
    database: Database,
    layout: LogFormat,
    filters: ResolvedFilters,
    prices: Prices | None,
) -> Tested:
    """Makes a list from `events` for each user who buys in `test`, and scores the lists."""
    buyers = rows_by_id(database, "test WHERE bought", "user")
    in_the_past = KnownIds(rows_by_id(database, "events", "user"), "the past", "user")
    if 2 * len(new := in_the_past.check(buyers, "the test", least_known=0).ids) > len(buyers):
        message = "The past lacks %d of the test's %d users, who are scored as new visitors."
        logging.getLogger(__name__).warning(message, len(new), len(buyers))
    require_no_leak(database, predictor.bundle, layout)
    pairs = database.rows('SELECT DISTINCT "user", item FROM test WHERE bought ORDER BY ALL')
    row_of = {user: row for row, user in enumerate(dict.fromkeys(user for user, _ in pairs))}
    bought = [item for _, item in pairs]
    numbers = predictor.index.numbers(bought)
    # An unknown item must match nothing, not even the -1 of a list that has run out.
    truth = Truth(np.array([row_of[user] for user, _ in pairs]), np.where(numbers < 0, -2, numbers))
    audience = _audience(predictor, database)
    ranked, with_history = _lists(predictor, database, layout, filters, row_of)
    paid = prices.of(bought) if prices else None
    per_user = truth.score(ranked, [filters.k])
    metrics = {
        **means(per_user),
        **beyond_accuracy(ranked, filters.k, truth, audience, paid),
        "users": len(row_of),
        "users_without_history": len(row_of) - with_history,
    }
    return Tested(metrics, per_user, list(row_of))


def _audience(predictor: Predictor, database: Database) -> Audience:
    counted = dict(database.rows('SELECT item, count(DISTINCT "user") FROM events GROUP BY 1'))
    (users,) = database.row('SELECT count(DISTINCT "user") FROM events')
    return Audience(np.array([counted.get(item, 0) for item in predictor.bundle.item_ids]), users)


def _lists(
    predictor: Predictor,
    database: Database,
    layout: LogFormat,
    filters: ResolvedFilters,
    row_of: dict[str, int],
) -> tuple[Ranked, int]:
    """Returns each test user's list, and how many had a past. The others are new visitors."""
    database.execute('DELETE FROM read WHERE "user" NOT IN (SELECT "user" FROM test WHERE bought)')
    lists = LogLists(predictor, database, layout, filters).whole()
    ranked = np.full((len(row_of), lists.items.shape[1]), -1)
    new = list(row_of.keys() - set(lists.users))
    for user, (query, found) in zip(new, predictor.for_new_visitors(filters, new), strict=True):
        items = predictor.ranked(found, query.filters).items
        ranked[row_of[user], : len(items)] = items
    ranked[[row_of[user] for user in lists.users]] = lists.items
    return ranked, len(lists.users)
