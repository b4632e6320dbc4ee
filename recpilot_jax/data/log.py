"""Reading a log into the table `events`: row, user, item, action (its place in the funnel), time.

Ids stay text, and time is whole microseconds since 1970.
"""

import json
from collections.abc import Iterable
from pathlib import Path

from recpilot_jax.data.formats import FORMATS, LogFormat
from recpilot_jax.data.tables import Connection, load_csv, one_row, quoted, require_columns
from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.tokens import ACTIONS

FIELDS = ("user", "item", "action", "time")

# Past 1e11, seconds would lie beyond the year 5000, so such a number is milliseconds.
_EPOCH_OR_ISO = """CASE
    WHEN try_cast(time AS DOUBLE) IS NULL THEN epoch_us(try_cast(time AS TIMESTAMPTZ))
    WHEN abs(time::DOUBLE) < 1e11 THEN round(time::DOUBLE * 1e6)::BIGINT
    WHEN abs(time::DOUBLE) < 1e14 THEN round(time::DOUBLE * 1e3)::BIGINT
END"""


def read_log(connection: Connection, path: Path, *layouts: LogFormat) -> int:
    """Creates `events` from a CSV file, by the first layout whose columns it has.

    Returns the number of empty rows that it passed over.
    """
    columns = load_csv(connection, path, "file")
    layout = next((x for x in layouts if columns.keys() >= set(x.columns)), layouts[0])
    advice = f" --format names other layouts: {', '.join(FORMATS)}."
    require_columns(path, columns, layout.columns, advice)
    chosen = ", ".join(
        f"nullif(trim({quoted(columns[name])}), '') AS {quoted(field)}"
        for name, field in zip(layout.columns, FIELDS, strict=True)
    )
    connection.execute(f"""CREATE VIEW written AS
        FROM (SELECT rowid + 1 AS row, {chosen} FROM file)
        WHERE coalesce("user", item, action, time) IS NOT NULL""")
    _parse(connection, layout, f"{path}, data row")
    events, rows = one_row(connection, "SELECT count(*), (SELECT count(*) FROM file) FROM events")
    connection.execute("DROP VIEW written; DROP TABLE file")
    require(events > 0, f"{path} has a header and no events.")
    return rows - events


def read_rows(connection: Connection, rows: Iterable[Iterable[object]]) -> None:
    """Creates `events` from (user, item, action, time) values, by the default format's rules."""
    text = json.dumps([[None if value is None else str(value) for value in row] for row in rows])
    chosen = ", ".join(
        f"nullif(trim(event[{i}]), '') AS {quoted(field)}" for i, field in enumerate(FIELDS, 1)
    )
    connection.execute(
        f"""CREATE TABLE written AS SELECT row, {chosen}
        FROM unnest($rows::JSON::VARCHAR[][]) WITH ORDINALITY AS given(event, row)""",
        {"rows": text},
    )
    _parse(connection, FORMATS["default"], "Event")


def _parse(connection: Connection, layout: LogFormat, where: str) -> None:
    parameters: dict[str, object] = {
        "names": list(layout.actions),
        "places": [ACTIONS.index(action) for action in layout.actions.values()],
    }
    time = _EPOCH_OR_ISO
    if layout.time_formats:
        time = "epoch_us(try_strptime($year || time, $patterns))"
        parameters["year"] = f"{layout.year} " if layout.year else ""
        parameters["patterns"] = [("%Y " if layout.year else "") + p for p in layout.time_formats]
    connection.execute(
        f"""CREATE TABLE events AS SELECT row, "user", item,
            ($places)[list_position($names, lower(action))]::TINYINT AS action, {time} AS time
        FROM written""",
        parameters,
    )
    _refuse_broken_rows(connection, layout, where)
    if not layout.time_formats:
        _refuse_dates_written_as_numbers(connection, where)


def _refuse_broken_rows(connection: Connection, layout: LogFormat, where: str) -> None:
    times = " or ".join(layout.time_formats) or "epoch seconds or ISO 8601"
    expected = {
        "action": f"unknown action {{!r}}; the actions are {', '.join(layout.actions)}",
        "time": f"cannot read the time {{!r}} as {times}",
    }
    for field in FIELDS:
        broken, row = one_row(
            connection, f"SELECT count(*), min(row) FROM events WHERE {quoted(field)} IS NULL"
        )
        if broken:
            (value,) = one_row(connection, f"SELECT {quoted(field)} FROM written WHERE row = {row}")
            cause = expected[field].format(value[:80]) if value else f"the {field} is missing"
            others = f" {broken - 1:,} more have a bad {field}." if broken > 1 else ""
            raise RecPilotError(f"{where} {row}: {cause}.{others}")


def _refuse_dates_written_as_numbers(connection: Connection, where: str) -> None:
    """As epoch seconds, a year of dates like 20140604 would silently become one day of 1970."""
    all_dates, example = one_row(
        connection,
        r"""SELECT bool_and(regexp_full_match(time, '(19|20)\d\d(0\d|1[012])([012]\d|3[01])')),
            arg_min(time, row) FROM written""",
    )
    if all_dates:
        raise RecPilotError(
            f"{where} 1: the time {example} could be a date or epoch seconds. "
            f"Write dates as {example[:4]}-{example[4:6]}-{example[6:]}."
        )
