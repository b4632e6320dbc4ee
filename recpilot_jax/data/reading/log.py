"""Reading a log into the view `events`: row, user, item, action, time, session, split and features.

Ids stay text, an action is its place in the funnel, and time is microseconds since 1970.
"""

import dataclasses
import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading import parsing, tidying, times, written_times
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LEFT_OUT, LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.data.reading.parsing import Parser, feature_fields, wanted_of
from recpilot_jax.data.reading.reshaping import with_fields, with_groups_filled, with_lists_as_rows
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import Table, broken_rows
from recpilot_jax.errors import RecPilotError, require

_COUNTED_AS = {
    parsing.EMPTY: "empty_rows",
    parsing.SKIPPED: "skipped_actions",
    parsing.FILTERED: "filtered_rows",
    parsing.NO_ID: "missing_ids",
} | {kind: kind for kind in LEFT_OUT}


@dataclasses.dataclass
class LeftOut:
    """The counts of all the rows that reading left out, by cause."""

    layout: LogFormat
    title_lines: int = 0
    empty_rows: int = 0
    skipped_actions: int = 0
    filtered_rows: int = 0
    missing_ids: int = 0
    repeated_rows: int = 0
    busy_users: int = 0
    returns: int = 0
    guests: int = 0
    missing_items: int = 0
    fees: int = 0
    bots: int = 0
    far_off_times: int = 0
    test_repeats: int = 0
    bad_rows: int = 0
    first_bad_row: str = ""
    limits: dict[str, str] = dataclasses.field(default_factory=dict)
    """For bots and far-off times, the limit that this log gave."""

    def reasons(self) -> dict[str, dict[str, Any]]:
        broken = f"broken; the first is {self.first_bad_row}" if self.bad_rows else "broken"
        conditions = " and ".join(map(str, self.layout.conditions)) or "--keep"
        whys = {
            "title_lines": "a title above the header, or a total below the rows",
            "empty_rows": "no user, item, action or time",
            "skipped_actions": "the action is mapped to skip",
            "filtered_rows": f"they do not meet {conditions}",
            "missing_ids": "no user or no item",
            "repeated_rows": "they repeat an earlier row",
            "busy_users": "their user is past --max_user_events",
            "bad_rows": broken.rstrip("."),
        }
        for kind, what in {
            "returns": "returns, refunds or cancellations",
            "guests": "guests who share one id, such as NULL",
            "missing_items": "an item such as NULL, which means none",
            "fees": "fees, postage or tips",
            "bots": "bots or shared accounts",
            "far_off_times": "far-off times",
            "test_repeats": "test purchases that an earlier row has too, at the same time",
        }.items():
            whys[kind] = f"{what}{self.limits.get(kind, '')}; --include_rows {kind} keeps them"
        return {name: {"rows": getattr(self, name), "why": why} for name, why in whys.items()}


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
    """Reads a log, which must have events.

    With the name of a `rating` or `amount` column, events have that, or NULL where there is none.
    Only a log `for_training` may have a split column, and only it must have every named feature.
    """
    require(
        for_training or not layout.split,
        "A split column is read only for training. Here, give just the rows that are to be read.",
    )
    warnings: dict[str, None] = {}

    def sources() -> Iterator[Table]:
        for table in tables(database, data, wanted_of(layout)):
            if lack := _lack_of_features(table, layout, for_training):
                warnings[lack] = None
            yield table

    left_out = read_tables(database, sources, layout, actions, options, rating, amount)
    for lack in warnings:
        logging.getLogger(__name__).warning("%s, so the model reads that feature as unknown.", lack)
    whys = (f" {x['rows']:,} row(s) left out: {x['why']}." for x in left_out.reasons().values())
    told = "".join(why for why in whys if not why.startswith(" 0 "))
    require(bool(database.rows("FROM events LIMIT 1")), f"The log has no events.{told}")
    return left_out


def _lack_of_features(table: Table, layout: LogFormat, for_training: bool) -> str:
    table = with_fields(table, layout.features)
    if not (missing := [repr(name) for name in layout.features if not table.find_any(name)]):
        return ""
    table.find(wanted_of(layout))  # A log in another layout is refused for that.
    lack = f"{table.name} has no column {', '.join(missing)}"
    columns = ", ".join(repr(name) for name, _ in table.columns)[:300]
    require(not for_training, f"{lack}, which --features names. Its columns are {columns}.")
    return lack


class _NeedsSlowReading(Exception):
    """The quick reading met a list of items, or a time that is neither an epoch nor ISO 8601."""


def read_tables(
    database: Database,
    sources: Callable[[], Iterable[Table]],
    layout: LogFormat,
    actions: Sequence[str],
    options: ReadOptions | None,
    rating: str = "",
    amount: str = "",
) -> LeftOut:
    """Reads tables into `events`, and may ask `sources` for them several times.

    `options` is None if the user cannot give any, so that errors suggest no flags.
    """
    times.set_zone(database, layout.time_zone)
    parser = Parser(layout, actions, rating, amount)

    def filled() -> Iterator[Table]:
        return (with_groups_filled(table, layout.grouped) for table in sources())

    def unlisted() -> Iterator[Table]:
        for table in filled():
            yield with_lists_as_rows(database, table, table.find(wanted_of(layout))[1])

    try:
        left_out = _read(database, parser, ((table, None) for table in filled()), options)
    except _NeedsSlowReading:
        left_out = None
    if left_out is None:
        dates = [_survey(database, parser, table) for table in unlisted()]
        ordered = zip(unlisted(), written_times.choose_orders(dates), strict=True)
        left_out = _read(database, parser, ordered, options)
    if layout.merge_ids:
        tidying.merge_ids(database)
    if layout.drop_repeated_rows:
        left_out.repeated_rows = tidying.drop_repeated_rows(database)
    if layout.max_user_events:
        left_out.busy_users = tidying.drop_busy_users(database, layout.max_user_events)
    return left_out


def _survey(database: Database, parser: Parser, table: Table) -> written_times.Dates:
    with reading(table.name):
        is_open = not parser.layout.time_formats
        texts = f"(FROM {parser.texts(table)} WHERE {is_open} AND fault ISNULL)"
        return written_times.survey(database, table.name, texts)


def _read(
    database: Database,
    parser: Parser,
    sources: Iterable[tuple[Table, str | None]],
    options: ReadOptions | None,
) -> LeftOut:
    """Fills `read`. Each table comes with the order of its dates, or None to be read quickly."""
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
                CASE WHEN fault IN {tuple(_COUNTED_AS)} THEN fault END, count(*),
                min(rowid) - {first}, arg_min(fault, rowid), bool_or({may_be_readable})
            FROM read WHERE rowid >= {first} AND fault NOTNULL GROUP BY 1"""):
            if is_readable and not date_order:
                raise _NeedsSlowReading
            name = _COUNTED_AS.get(kind, "bad_rows")
            setattr(left_out, name, getattr(left_out, name) + count)
            if not (kind or left_out.first_bad_row):
                left_out.first_bad_row = f"{table.name}, {table.locate(row)}: {fault}."
            if not (kind or (options and options.skip_bad_rows)):
                told = "" if options is None else _advice(fault, parser, count, rows)
                raise RecPilotError(f"{left_out.first_bad_row} {told}".strip())
        left_out.title_lines += table.title_lines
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
