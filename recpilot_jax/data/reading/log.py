"""Reading a log into the view `events`: row, user, item, action, time, session, split and features.

Ids stay text, an action is its place in the funnel, and time is microseconds since 1970.
"""

import dataclasses
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from recpilot_jax.data.config import SKIP
from recpilot_jax.data.reading import split_column, times
from recpilot_jax.data.reading.database import Database, identifier, literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.sources import reading, tables
from recpilot_jax.data.reading.table import SEPARATORS, Table, Wanted, cleaned, name_key, shown
from recpilot_jax.errors import RecPilotError, require

_EMPTY, _SKIPPED = "empty", "skipped"
_UNKNOWN_ACTION, _BAD_TIME = "unknown action ", "cannot read the time "


@dataclasses.dataclass
class LeftOut:
    """The counts of all the rows that reading left out, by cause."""

    title_lines: int = 0
    empty_rows: int = 0
    skipped_actions: int = 0
    bad_rows: int = 0
    first_bad_row: str = ""

    def reasons(self) -> dict[str, dict[str, Any]]:
        broken = f"broken; the first is {self.first_bad_row}" if self.bad_rows else "broken"
        return {
            "title_lines": {"rows": self.title_lines, "why": "above the header"},
            "empty_rows": {"rows": self.empty_rows, "why": "no user, item, action or time"},
            "skipped_actions": {
                "rows": self.skipped_actions,
                "why": "the action is mapped to skip",
            },
            "bad_rows": {"rows": self.bad_rows, "why": broken.rstrip(".")},
        }


def wanted_of(layout: LogFormat) -> Wanted:
    return Wanted(
        tuple(layout.columns.values()),
        layout.encoding,
        "--",
        layout.header,
        layout.nested,
        layout.quotes,
        layout.sequences,
    )


def read_log(
    database: Database,
    data: Any,
    layout: LogFormat,
    actions: Sequence[str],
    skip_bad_rows: bool,
    rating: str = "",
    *,
    for_training: bool = False,
) -> LeftOut:
    """Reads a log, which must have events.

    With the name of a `rating` column, events have a rating, NULL where the log gives none. Only
    a log `for_training` may have a split column, and only it must have every named feature.
    """
    require(
        for_training or not layout.split,
        "A split column is read only for training. Here, give just the rows that are to be read.",
    )
    sources = tables(database, data, wanted_of(layout))
    sources = (_with_features_checked(table, layout, for_training) for table in sources)
    left_out = read_tables(database, sources, layout, actions, skip_bad_rows, rating)
    skipped = f" The first broken row: {left_out.first_bad_row}" if left_out.bad_rows else ""
    require(bool(database.rows("FROM events LIMIT 1")), f"The log has no events.{skipped}")
    return left_out


def _with_features_checked(table: Table, layout: LogFormat, for_training: bool) -> Table:
    names = [name for name, _ in table.columns]
    wanted = dataclasses.replace(wanted_of(layout), columns=layout.features)
    if missing := ", ".join(map(repr, wanted.missing_from(names))):
        table.find(wanted_of(layout))  # A log in another layout is refused for that.
        lack = f"{table.name} has no column {missing}"
        columns = ", ".join(map(repr, names))[:300]
        require(not for_training, f"{lack}, which --features names. Its columns are {columns}.")
        logging.getLogger(__name__).warning("%s, so the model reads that feature as unknown.", lack)
    return table


def read_tables(
    database: Database,
    sources: Iterable[Table],
    layout: LogFormat,
    actions: Sequence[str],
    skip_bad_rows: bool | None,
    rating: str = "",
) -> LeftOut:
    """Reads tables into `events`. `skip_bad_rows` is None for a caller that has no flags."""
    times.set_zone(database, layout.time_zone)
    database.execute(f"""CREATE OR REPLACE TABLE read (
        "user" VARCHAR, item VARCHAR, action TINYINT, time BIGINT, session VARCHAR,
        {"split TINYINT," * bool(layout.split)}
        {"".join(f"{name} VARCHAR, " for name in feature_fields(layout))}
        fault VARCHAR {", rating FLOAT" * bool(rating)});
        CREATE OR REPLACE VIEW events AS
        SELECT rowid AS row, * EXCLUDE (fault) FROM read WHERE fault ISNULL""")
    left_out, first = LeftOut(), 0
    for table in sources:
        with reading(table.name):
            texts = _texts(table, layout, rating)
            earliest = times.EARLIEST
            if not layout.time_formats:
                sample = database.rows(f"SELECT time FROM {texts} WHERE time NOTNULL LIMIT 1000")
                earliest = times.check_numbers(table.name, [time for (time,) in sample])
            parsed = _parsed(database, texts, layout, actions, earliest, table.has_empty_rows)
            parsed = _rated(parsed) if rating else f"SELECT * EXCLUDE rating FROM ({parsed})"
            (rows,) = database.row(f"INSERT INTO read {parsed}")
        empty, skipped, bad, row, fault = database.row(f"""SELECT
                count(*) FILTER (fault = '{_EMPTY}'), count(*) FILTER (fault = '{_SKIPPED}'),
                count(*) FILTER (bad), min(row) FILTER (bad), arg_min(fault, row) FILTER (bad)
            FROM (SELECT rowid - {first} AS row, fault,
                    fault NOT IN ('{_EMPTY}', '{_SKIPPED}') AS bad
                FROM read WHERE rowid >= {first} AND fault NOTNULL)""")
        if bad and not left_out.bad_rows:
            left_out.first_bad_row = f"{table.name}, {table.locate(row)}: {fault}."
        if bad and not skip_bad_rows:
            advice = _advice(fault, layout, actions)
            advice += f" Broken rows: {bad:,} of {rows:,}; --skip_bad_rows leaves them out."
            told = "" if skip_bad_rows is None else advice.strip()
            raise RecPilotError(f"{left_out.first_bad_row} {told}".strip())
        left_out.title_lines += table.title_lines
        left_out.empty_rows += empty
        left_out.skipped_actions += skipped
        left_out.bad_rows += bad
        first += rows
    return left_out


def feature_fields(layout: LogFormat) -> list[str]:
    """Returns the names that the feature columns have in `events`."""
    return [f"feature_{number}" for number in range(len(layout.features))]


def _texts(table: Table, layout: LogFormat, rating: str) -> str:
    found = dict(zip(layout.columns, table.find(wanted_of(layout)), strict=True))
    optional = dict(zip(feature_fields(layout), layout.features, strict=True)) | {"rating": rating}
    for field, column in optional.items():
        wanted = dataclasses.replace(wanted_of(layout), columns=(column,))
        is_there = column and not wanted.missing_from(name for name, _ in table.columns)
        found[field] = table.find(wanted)[0] if is_there else "NULL::VARCHAR"
    raw = ", ".join(f"{text} AS {identifier(field)}" for field, text in found.items())
    tidy = ", ".join(f"{cleaned(identifier(field))} AS {identifier(field)}" for field in found)
    rows = f"SELECT {raw}, {table.fault} AS fault FROM {table.relation}"
    return f"(SELECT {tidy}, fault FROM ({rows}))"


def _parsed(
    database: Database,
    texts: str,
    layout: LogFormat,
    actions: Sequence[str],
    earliest: int,
    has_empty_rows: bool,
) -> str:
    fields = [identifier(field) for field in layout.columns]
    missing = " ".join(
        f"WHEN {identifier(field)} ISNULL THEN 'the {field} is missing'" for field in layout.columns
    )
    place, action = (
        (_place(layout, actions), "action") if layout.action else (len(actions) - 1, "''")
    )
    rounded = " ".join(
        rf"""WHEN contains({field}, '+') AND regexp_full_match({field}, '\d\.\d+[eE]\+\d+')
            THEN 'the id ' || {shown(field)} || ' was rounded by being held as a number'"""
        for field in fields[:2]
    )
    session = "session" if "session" in layout.columns else "NULL"
    micros = times.microseconds(database, layout)
    part = unknown_part = ""
    if layout.split:
        part = f"{split_column.PART},"
        unknown_part = f"""WHEN {split_column.PART} ISNULL
            THEN 'the split ' || {shown("split")} || ' is not train, validation or test'"""
    return f"""SELECT "user", item, place, micros, {session}, {part}
        {"".join(f"{name}, " for name in feature_fields(layout))}
        CASE
            WHEN fault NOTNULL THEN fault
            WHEN {has_empty_rows} AND coalesce({", ".join(fields)}) ISNULL THEN '{_EMPTY}'
            WHEN place < 0 THEN '{_SKIPPED}'
            {missing} {rounded} {unknown_part}
            WHEN place ISNULL THEN '{_UNKNOWN_ACTION}' || {shown(action)}
            WHEN micros ISNULL OR micros NOT BETWEEN {earliest} AND {times.LATEST}
                THEN '{_BAD_TIME}' || {shown("time")}
        END AS fault, rating
        FROM (SELECT *, {place} AS place, {micros} AS micros FROM {texts})"""


def _rated(parsed: str) -> str:
    return f"""SELECT * EXCLUDE (fault, rating, stars), coalesce(fault, CASE
            WHEN rating NOTNULL AND NOT coalesce(stars BETWEEN 0 AND 5, false)
            THEN 'the rating ' || {shown("rating")} || ' is no number from 0 to 5' END), stars
        FROM (SELECT *, try_cast(replace(rating, ',', '.') AS FLOAT) AS stars FROM ({parsed}))"""


def funnel_places(layout: LogFormat, actions: Sequence[str]) -> dict[str, int]:
    """Returns the place in the funnel of each action's name, or -1 for a skipped one."""
    ours = {name_key(action): place for place, action in enumerate(actions)} | {SKIP: -1}
    places = {action: place for place, action in enumerate(actions)}
    for name, action in layout.action_names.items():
        require(
            name_key(action) in ours,
            f"The action {name!r} is mapped to {action!r}, which is not among DataConfig.actions "
            f"({', '.join(actions)}). Map it to one of them, or to {SKIP}, with --action_names.",
        )
        places[str(name)] = ours[name_key(action)]
    by_key = {name_key(name): place for name, place in places.items()}
    return {name: by_key[name_key(name)] for name in places}


def _place(layout: LogFormat, actions: Sequence[str]) -> str:
    """Returns SQL for an action's place in the funnel: -1 if skipped, and NULL if unknown."""
    places = funnel_places(layout, actions)
    by_key = {name_key(name): place for name, place in places.items()}
    exact = " ".join(f"WHEN {literal(name)} THEN {place}" for name, place in places.items())
    keyed = " ".join(f"WHEN {literal(key)} THEN {place}" for key, place in by_key.items())
    key = rf"regexp_replace(lower(action), '{SEPARATORS}|\.0$', '', 'g')"
    return f"CASE action {exact} ELSE CASE {key} {keyed} END END"


def _advice(fault: str, layout: LogFormat, actions: Sequence[str]) -> str:
    value = fault.partition("'")[2][:-1]
    if fault.startswith(_BAD_TIME):
        return times.advice(layout, value)
    if fault.startswith(_UNKNOWN_ACTION):
        known = ", ".join(dict.fromkeys([*layout.action_names, *actions]))
        example = f"--action_names '{value}={actions[0]}' or '{value}={SKIP}'"
        return (
            f"The actions are {known}. Say what it means, as in {example}, or name a --format. "
            "If the log has one kind of action, give --columns action=."
        )
    return ""
