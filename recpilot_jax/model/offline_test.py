"""Evaluates an exported model offline, on a table of test purchases or on a log's last days."""

import collections
import dataclasses
import functools
import itertools
import json
import logging
import numbers
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from recpilot_jax.catalogue.prices import Prices, find_prices
from recpilot_jax.data.id_match import KnownIds
from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.catalogue import Fields, read_listing
from recpilot_jax.data.reading.database import Database, connect, literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.log import LeftOut, read_tables
from recpilot_jax.data.reading.not_shopping import is_among
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.data.reading.outliers import leave_out_outliers
from recpilot_jax.data.reading.parsing import action_indices, column_spec
from recpilot_jax.data.reading.sources import tables
from recpilot_jax.data.reading.table import OtherLayout, Table, cleaned
from recpilot_jax.data.reading.tidying import rows_by_id
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.evaluation.beyond_accuracy import Audience, beyond_accuracy
from recpilot_jax.evaluation.metrics import PerUser, means
from recpilot_jax.evaluation.protocol import Ranked, Truth
from recpilot_jax.model.bundle import Bundle
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.item_index import warn_of_unknown
from recpilot_jax.model.leaks import require_no_leak
from recpilot_jax.model.log_lists import LogLists
from recpilot_jax.model.log_reading import likely_layouts, read_any_log, warn_of_left_out
from recpilot_jax.model.outside_lists import OutsideLists
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.stock import with_model_ids

_NO_TIME = "2000-01-01"
"""A placeholder date for reading test purchases that have no times. It is dropped afterwards."""


class OfflineScores(NamedTuple):
    """A model's metrics on a test, and its recall and NDCG for each of the users."""

    metrics: dict[str, float]
    per_user: dict[str, PerUser]
    users: list[str]
    outside: "OfflineScores | None" = None
    """The scores of another system's lists, if any were given."""


def evaluate_offline(
    predictor: Predictor,
    log: Any,
    test: Any,
    test_days: int,
    filters: ResolvedFilters,
    options: ReadOptions,
    prices: Prices | None,
    outside: OutsideLists | None = None,
) -> OfflineScores:
    """Scores recommendations made from `log` against `test`, or else the log's last `test_days`.

    With `outside`, another system's lists are scored too, and only users who have one are tested.
    """
    with connect(options.memory_limit) as database:
        if test is not None:
            _read_test(database, test, predictor, options)
        layout = read_any_log(database, log, predictor.card, options)
        warn_of_unknown(predictor.index.match_events(database, layout, "the log"), "the log")
        if test is None:
            _hold_out_last_days(database, layout, test_days, predictor.bundle)
        if outside:
            _keep_users_of(database, outside)
        return _score(predictor, database, layout, filters, prices, outside)


def read_prices(
    predictor: Predictor, items: Any, column: str, options: ReadOptions
) -> Prices | None:
    """Reads prices for the revenue metric from the catalogue `items`, by the model's item ids."""
    catalogue: Fields = {}
    if items is not None:
        layout = likely_layouts(predictor.card, options)[0]
        listing = read_listing(items, layout, options)
        catalogue = with_model_ids(listing, predictor.index.ids, layout.merge_ids).fields
        predictor.index.known.check(dict.fromkeys(catalogue, 1), "the catalogue", least_known=0)
    prices = find_prices(catalogue, column)
    require(
        items is None or prices is not None,
        "The catalogue is for revenue, and has no column named like a price with numbers in one "
        "currency. Name one with price_column.",
    )
    return prices


def _hold_out_last_days(database: Database, layout: LogFormat, days: int, bundle: Bundle) -> None:
    """Moves the last days of `events` to `test`, and refuses a model that was trained on them."""
    require(
        isinstance(days, numbers.Integral) and 0 < days < 10**5,
        f"The test needs 1 or more days, not {days!r:.40}. Give --test_days or --test.",
    )
    require(not layout.sequences, "The log has no times, so it has no last days. Give --test.")
    leave_out_outliers(database, left_out := LeftOut(layout))
    warn_of_left_out(left_out)
    day, purchase = times.day(layout), len(bundle.card.actions) - 1
    first, last = database.row(f"SELECT min({day}), max({day}) FROM events")
    require(first is not None and last - first >= days, f"The log has no more than {days} days.")
    begins = np.datetime64(last + 1 - days, "D")
    if (learnt := bundle.card.learnt_from) is None:
        message = "%s does not record what it learnt from. Be sure that it was before %s."
        logging.getLogger(__name__).warning(message, bundle.folder, begins)
    else:
        require(
            learnt.last_day < str(begins),
            f"{bundle.folder} learnt from sessions up to {learnt.last_day}, and the test days "
            f"begin on {begins}, so its scores would be too high. Compare the `export` folders of "
            "runs that were split by time.",
        )
    database.execute(f"""CREATE TABLE test AS
        SELECT "user", item, utc_offset, time, action = {purchase} AS bought FROM events
        WHERE {day} > {last - days};
        DELETE FROM read WHERE {day} > {last - days}""")
    require(
        bool(database.rows("FROM test WHERE bought LIMIT 1")),
        f"Nothing is bought in the test days, which begin on {begins}.",
    )


def _read_test(database: Database, test: Any, predictor: Predictor, options: ReadOptions) -> None:
    """Reads the test data into the DuckDB table `test`, with the first log format that fits.

    Its columns are user, item, time and `bought`. The data needs only users and items. With no
    column of actions, every row is a purchase.
    """
    errors, lacking, actions = [], set[str](), predictor.card.actions
    layouts = likely_layouts(predictor.card, options)
    for layout in layouts:
        layout = dataclasses.replace(layout, sessions="day", split="", features=())
        sources = functools.partial(
            _with_constants, database, test, layout, layouts, actions, lacking
        )
        try:
            warn_of_left_out(read_tables(database, sources, layout, actions, options))
        except OtherLayout as error:
            errors.append(error)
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
    raise RecPilotError(f"In the test: {errors[0]}")


def _with_constants(
    database: Database,
    test: Any,
    layout: LogFormat,
    layouts: Sequence[LogFormat],
    actions: Sequence[str],
    lacking: set[str],
) -> Iterator[Table]:
    """Yields the test data's tables, with a constant column in place of a missing time or action.

    A field is missing only if none of the log formats in `layouts` finds a column for it. The
    field's name is then added to `lacking`.
    """
    needed = dataclasses.replace(column_spec(layout), columns=(layout.user, layout.item))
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
    """Refuses a table with no action column if another column holds actions such as `click`."""
    places = action_indices(layout, actions)
    others = [name for name, place in places.items() if place < len(actions) - 1]
    # Numeric action codes are skipped, since any column may hold a 0 or a 1.
    names = [name for name in (*others, "view") if not name.isdigit()]
    ids = table.find_any(f"{layout.user}|{layout.item}")
    for column, text in (own for own in table.columns if own[1] not in ids):
        require(
            not database.rows(f"FROM {table.relation} WHERE {is_among(text, names)} LIMIT 1"),
            f"The test has no column {layout.action!r}, and its column {column!r:.80} holds "
            "actions. Rename that column, or give only the test's purchases.",
        )


def _keep_users_of(database: Database, outside: OutsideLists) -> None:
    """Leaves out of the test the buyers with no outside list, whose misses would flatter ours."""
    buyers = dict.fromkeys(rows_by_id(database, "test WHERE bought", "user"), 1)
    absent = KnownIds(outside, "the other lists", "user").check(buyers, "the test", least_known=0)
    if absent.ids:
        message = "The other lists lack %d of the test's %d buyers, who are left out for both."
        logging.getLogger(__name__).warning(message, len(absent.ids), len(buyers))
        query = 'DELETE FROM test WHERE "user" IN (SELECT unnest($1::JSON::VARCHAR[]))'
        database.execute(query, [json.dumps(absent.ids)])


def _score(
    predictor: Predictor,
    database: Database,
    layout: LogFormat,
    filters: ResolvedFilters,
    prices: Prices | None,
    outside: OutsideLists | None,
) -> OfflineScores:
    """Ranks items for each buyer in the table `test` from their `events`, and computes metrics."""
    buyers = rows_by_id(database, "test WHERE bought", "user")
    in_the_past = KnownIds(rows_by_id(database, "events", "user"), "the past", "user")
    if 2 * len(new := in_the_past.check(buyers, "the test", least_known=0).ids) > len(buyers):
        message = "The past lacks %d of the test's %d users, who are scored as new visitors."
        logging.getLogger(__name__).warning(message, len(new), len(buyers))
    require_no_leak(database, predictor.bundle, layout)
    pairs = database.rows('SELECT DISTINCT "user", item FROM test WHERE bought ORDER BY ALL')
    row_of = {user: row for row, user in enumerate(dict.fromkeys(user for user, _ in pairs))}
    bought, index = [item for _, item in pairs], predictor.index
    theirs = [list(map(index.own_id, outside[user])) for user in row_of] if outside else []
    index.known.check(collections.Counter(itertools.chain(*theirs)), "the other lists")
    # Items that the model lacks are numbered after its own, as another system may list them.
    numbers = dict(zip(dict.fromkeys(itertools.chain(index.ids, *theirs)), itertools.count()))
    # An item on no list must match nothing, not even the -1 of a list that has run out.
    items = np.array([numbers.get(index.own_id(item), -2) for item in bought])
    truth = Truth(np.array([row_of[user] for user, _ in pairs]), items)
    audience, paid = _audience(database), prices.of(bought) if prices else None
    ranked, with_history = _lists(predictor, database, layout, filters, row_of)

    def scored(ranked: Ranked, known: Audience) -> OfflineScores:
        per_user = truth.score(ranked, [filters.k])
        metrics = means(per_user) | beyond_accuracy(ranked, filters.k, truth, known, paid)
        metrics |= {"users": len(row_of), "users_without_history": len(row_of) - with_history}
        return OfflineScores(metrics, per_user, list(row_of))

    ours = scored(ranked, audience(index.ids))
    if not outside:
        return ours
    padded = ([*map(numbers.__getitem__, own), *[-1] * (filters.k - len(own))] for own in theirs)
    return ours._replace(outside=scored(np.array(list(padded)), audience([*numbers])))


def _audience(database: Database) -> Callable[[Sequence[str]], Audience]:
    """Counts each item's past users, and returns a function that puts them in some ids' order."""
    counted = dict(database.rows('SELECT item, count(DISTINCT "user") FROM events GROUP BY 1'))
    (users,) = database.row('SELECT count(DISTINCT "user") FROM events')
    return lambda ids: Audience(np.array([counted.get(item, 0) for item in ids]), users)


def _lists(
    predictor: Predictor,
    database: Database,
    layout: LogFormat,
    filters: ResolvedFilters,
    row_of: dict[str, int],
) -> tuple[Ranked, int]:
    """Returns each test user's ranked items, and the number of test users who have past events."""
    database.execute('DELETE FROM read WHERE "user" NOT IN (SELECT "user" FROM test WHERE bought)')
    lists = LogLists(predictor, database, layout, filters).whole()
    ranked = np.full((len(row_of), lists.items.shape[1]), -1)
    outputs = None
    for user in row_of.keys() - set(lists.users):
        query = predictor.queries.new_visitor(filters, user)
        if outputs is None or filters.is_by_user:  # Otherwise new visitors all get one list.
            outputs = predictor.runner.run(query)
        items = predictor.runner.ranked(outputs, query.filters).items
        ranked[row_of[user], : len(items)] = items
    ranked[[row_of[user] for user in lists.users]] = lists.items
    return ranked, len(lists.users)
