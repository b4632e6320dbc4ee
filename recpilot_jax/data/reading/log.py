"""Reads a log into the DuckDB table `read`, whose valid rows form the view `events`.

The view's columns are row, user, item, action, time, session, split and the features. Ids stay
text, an action is its index in `DataConfig.actions`, and time is microseconds since 1970.
"""

import collections
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading import parsing, tidying, times, written_times
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LEFT_OUT, LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.parsing import Parser, column_spec, feature_fields
from recpilot_jax.data.reading.reshaping import with_fields, with_groups_filled, with_lists_as_rows
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import Table, broken_rows
from recpilot_jax.errors import RecPilotError, require

_REASONS = {
    "title_lines": "a title above the header, or a total below the rows",
    parsing.EMPTY: "no user, item, action or time",
    parsing.SKIPPED: "the action is mapped to skip",
    parsing.FILTERED: "they do not meet ",
    parsing.NO_ID: "no user or no item",
    "repeated_rows": "they repeat an earlier row",
    "busy_users": "their user is past --max_user_events",
    "bad_rows": "broken",
    "returns": "returns, refunds or cancellations",
    "guests": "guests who share one id, such as NULL",
    "missing_items": "an item such as NULL, which means none",
    "fees": "fees, postage or tips",
    "bots": "bots or shared accounts",
    "far_off_times": "far-off times",
    "test_repeats": "test purchases that an earlier row has too, at the same time",
}


class LeftOut:
    """Counts the rows that were dropped while a log was read, by cause."""

    def __init__(self, layout: LogFormat) -> None:
        self.layout, self.rows = layout, collections.Counter[str]()
        self.details = {parsing.FILTERED: " and ".join(map(str, layout.conditions)) or "--keep"}
        """Extra text for each reason for dropping log rows, such as the first malformed row."""

    @property
    def bad_rows(self) -> int:
        return self.rows["bad_rows"]

    def reasons(self) -> dict[str, dict[str, Any]]:
        """Returns each reason for dropping log rows, with its row count and an explanation."""
        found = {}
        for kind, why in _REASONS.items():
            remedy = f"; --include_rows {kind} keeps them" if kind in LEFT_OUT else ""
            why += self.details.get(kind, "") + remedy
            found[kind] = {"rows": self.rows[kind], "why": why}
        return found


def read_log(
    database: Database,
    data: Any,
    layout: LogFormat,
    actions: Sequence[str],
    options: ReadOptions = DEFAULT_OPTIONS,
    rating: str = "",
    *,
    for_training: bool = False,
    amount: str = "",
) -> LeftOut:
    """Loads a log as the DuckDB view `events`, or raises if it is empty. Counts the dropped rows.

    If `rating` or `amount` names a column, events get its value, or NULL if it is absent. Only a
    log `for_training` may have a split column, and it must have every feature column.
    """
    require(
        for_training or not layout.split,
        "A split column is read only for training. Leave it out, and give only the rows to read.",
    )
    warnings: dict[str, None] = {}

    def sources() -> Iterator[Table]:
        for table in tables(database, data, column_spec(layout)):
            if lack := _lack_of_features(table, layout, for_training):
                warnings[lack] = None
            yield table

    left_out = read_tables(database, sources, layout, actions, options, rating, amount)
    for lack in warnings:
        logging.getLogger(__name__).warning("%s, so the model reads that feature as unknown.", lack)
    reasons = left_out.reasons().values()
    told = "".join(f" {x['rows']:,} row(s) left out: {x['why']}." for x in reasons if x["rows"])
    require(bool(database.rows("FROM events LIMIT 1")), f"The log has no events.{told}")
    return left_out


def _lack_of_features(table: Table, layout: LogFormat, for_training: bool) -> str:
    table = with_fields(table, layout.features)
    if not (missing := [repr(name) for name in layout.features if not table.find_any(name)]):
        return ""
    table.find(column_spec(layout))  # A log in another layout is refused for that.
    lack = f"{table.name} has no column {', '.join(missing)}"
    require(not for_training, f"{lack}, which --features names. {table.about_columns}")
    return lack


def read_tables(
    database: Database,
    sources: Callable[[], Iterable[Table]],
    layout: LogFormat,
    actions: Sequence[str],
    options: ReadOptions | None,
    rating: str = "",
    amount: str = "",
) -> LeftOut:
    """Loads the log tables that `sources()` yields as the DuckDB view `events`, maybe rereading.

    `options` is None if the user cannot give any, so that errors suggest no flags.
    """
    times.set_zone(database, layout.time_zone)
    parser = Parser(layout, actions, rating, amount)

    def filled() -> Iterator[Table]:
        return (with_groups_filled(table, layout.grouped) for table in sources())

    def unlisted() -> Iterator[Table]:
        for table in filled():
            yield with_lists_as_rows(database, table, table.find(column_spec(layout))[1])

    left_out = _read(database, parser, ((table, None) for table in filled()), options)
    if left_out is None:
        dates = [_date_orders(database, parser, table) for table in unlisted()]
        ordered = zip(unlisted(), written_times.choose_orders(dates), strict=True)
        left_out = _read(database, parser, ordered, options)
        assert left_out
    if layout.merge_ids:
        tidying.merge_ids(database)
    if layout.drop_repeated_rows:
        left_out.rows["repeated_rows"] = tidying.drop_repeated_rows(database)
    if layout.max_user_events:
        busy = f'SELECT "user" FROM events GROUP BY 1 HAVING count(*) > {layout.max_user_events}'
        left_out.rows["busy_users"] = tidying.delete_events(database, f'"user" IN ({busy})')
    return left_out


def _date_orders(database: Database, parser: Parser, table: Table) -> written_times.DateOrders:
    with reading(table.name):
        is_open = not parser.layout.time_formats
        texts = f"(FROM {parser.texts(table)} WHERE {is_open} AND fault ISNULL)"
        return written_times.date_orders(database, table.name, texts)


def _read(
    database: Database,
    parser: Parser,
    sources: Iterable[tuple[Table, str | None]],
    options: ReadOptions | None,
) -> LeftOut | None:
    """Parses log tables into the DuckDB table `read`. Each has a date order (`dmy`, say) or None.

    None selects the fast path, which gives up and returns None on a list of items, or on a time
    that is neither an epoch nor ISO 8601.
    """
    layout = parser.layout
    database.execute(f"""CREATE OR REPLACE TABLE read (
        "user" VARCHAR, item VARCHAR, action TINYINT, time BIGINT, session VARCHAR,
        {"split TINYINT," * bool(layout.split)}
        {"".join(f"{name} VARCHAR, " for name in feature_fields(layout))}
        fault VARCHAR, utc_offset SMALLINT {", item_name VARCHAR" * bool(layout.item_name)}
        {", rating FLOAT" * bool(parser.rating)} {", amount FLOAT" * bool(parser.amount)});
        CREATE OR REPLACE VIEW events AS
        SELECT rowid AS row, * EXCLUDE (fault) FROM read WHERE fault ISNULL""")
    left_out, first = LeftOut(layout), 0
    may_be_readable = f"fault = '{parsing.LISTED}'"
    if not layout.time_formats:
        may_be_readable += rf" OR regexp_matches(fault, '^{parsing.BAD_TIME}.*\d\D+\d')"
    for table, date_order in sources:
        with reading(table.name):
            (rows,) = database.row(f"INSERT INTO read {parser.events(database, table, date_order)}")
        for kind, count, row, fault, is_readable in database.rows(f"""SELECT
                CASE WHEN fault IN {tuple(_REASONS)} THEN fault END, count(*),
                min(rowid) - {first}, arg_min(fault, rowid), bool_or({may_be_readable})
            FROM read WHERE rowid >= {first} AND fault NOTNULL GROUP BY 1"""):
            if is_readable and not date_order:
                return None
            left_out.rows[kind or "bad_rows"] += count
            if kind or "bad_rows" in left_out.details:
                continue
            bad_row = f"{table.name}, {table.locate(row)}: {fault}."
            left_out.details["bad_rows"] = f"; the first is {bad_row.rstrip('.')}"
            if not (options and options.skip_bad_rows):
                advice = _advice(fault, parser, count, rows) if options else ""
                raise RecPilotError(f"{bad_row} {advice}".strip())
        left_out.rows["title_lines"] += table.title_lines
        first += rows
    return left_out


def _advice(fault: str, parser: Parser, bad: int, rows: int) -> str:
    layout, value, advice = parser.layout, fault.partition("'")[2][:-1], ""
    if fault.startswith(parsing.UNKNOWN_ACTION):
        known = ", ".join(dict.fromkeys([*layout.action_names, *parser.actions]))
        example = f"--action_names '{value}={parser.actions[0]}' or '{value}={SKIP}'"
        return (
            f"The actions are {known}. Say what it means, as in {example}, or name a --format. "
            "If the log has one kind of action, give --columns action=. "
            f"Broken rows: {bad:,} of {rows:,}."
        )
    if fault.startswith(parsing.BAD_TIME):
        advice = times.advice(layout, value)
    elif fault == "the user is missing":
        advice = (
            f"If guests have an id in another column, give --columns 'user={layout.user}|COLUMN'. "
            "If they have none, --missing_values '' leaves them out."
        )
    elif fault.endswith("is an object or a list"):
        advice = "Name an object's field as in --columns item=product.id, and a list by --nested."
    elif fault.endswith("held as a number"):
        advice = "Export the ids again, as text."
    return f"{advice} {broken_rows(bad, rows)}".strip()
