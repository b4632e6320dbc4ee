"""SQL that parses the text column `time` into microseconds since 1970, local days and hours."""

import collections
import datetime
import re
import zoneinfo

import duckdb

from recpilot_jax.data.reading.database import Database, cause_of, literal
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import RecPilotError, require

MINUTE = 60_000_000
HOUR = 60 * MINUTE
DAY = 24 * HOUR
EARLIEST, LATEST = -25_567 * DAY, 84_006 * DAY
"""The years 1900 and 2200. A time outside this range counts as unreadable."""

# An epoch's unit is inferred from its size: 1e11 seconds would lie beyond the year 5000. A number
# with an exponent is rejected as rounded by a spreadsheet, unless it has all its digits or has no
# plus sign, which is how Java and BigQuery write exact values.
_EPOCH = r"""CASE WHEN NOT (contains(time, 'e') OR contains(time, 'E'))
    OR regexp_full_match(time, '\d\.(\d+E|\d{9,}[eE]\+)\d+') THEN try_cast(
    time::DOUBLE * CASE WHEN abs(time::DOUBLE) < 1e11 THEN 1e6
        WHEN abs(time::DOUBLE) < 1e14 THEN 1e3 WHEN abs(time::DOUBLE) < 1e17 THEN 1 ELSE 1e-3
    END AS BIGINT) END"""
# A four-digit year must come first, or DuckDB would read 03/04/20 as a day in the year 3.
# Abbreviations such as BST are ambiguous, so only offsets, full zone names and UTC are accepted.
_ISO = r"""CASE WHEN regexp_matches(time, ' [A-Z]{3}$') AND right(time, 3) NOT IN ('UTC', 'GMT')
        THEN NULL
    WHEN regexp_matches(time, '^\d{4}[-/]') THEN epoch_us(coalesce(try_cast(time AS TIMESTAMPTZ),
        try_cast(regexp_replace(time, ' ([+-])', '\1') AS TIMESTAMPTZ)))
    ELSE epoch_us(try_strptime(replace(time, 'Z', '+00'), '%Y%m%dT%H%M%S%z')) END"""
OFFSET_PATTERN = r":\d\d(?:[.,]\d+)? ?(?:[AP]M|GMT|UTC)? ?([+-])([01]\d):?([0-5]\d)?(?:$|[ \[])"
_OFFSET_PART = f"regexp_extract(time, '{OFFSET_PATTERN}', {{}})".format
UTC_OFFSET = f"""CASE WHEN contains(time, ':') AND NOT suffix(time, 'Z') THEN nullif(
    try_cast({_OFFSET_PART(1)} || '1' AS SMALLINT) * (60 * try_cast({_OFFSET_PART(2)} AS SMALLINT)
        + coalesce(try_cast({_OFFSET_PART(3)} AS SMALLINT), 0)), 0) END"""
"""SQL for the UTC offset written in `time`, in minutes. It is NULL if that is absent or 0."""
_COMPACT_DATE = r"(19|20)\d\d(0[1-9]|1[012])(0[1-9]|[12]\d|3[01])(\d\d){0,3}(\.0)?"


def set_zone(database: Database, zone: str) -> None:
    known = zone == "UTC" or database.rows(
        "SELECT 1 FROM pg_timezone_names() WHERE name = $1", [zone]
    )
    require(bool(known), f"Unknown --time_zone {zone!r}. Give a name such as Europe/Berlin or UTC.")
    database.execute(f"SET TimeZone = {literal(zone)}")


def microseconds(database: Database, layout: LogFormat) -> str:
    """Returns SQL that parses the log's `time` column into microseconds, or NULL if unreadable."""
    if layout.time_formats in ((), ("epoch",)):
        return f"CASE WHEN try_cast(time AS DOUBLE) NOTNULL THEN {_EPOCH} ELSE {_ISO} END"
    if layout.time_formats == ("excel",):
        seconds = "round((try_cast(replace(time, ',', '.') AS DOUBLE) - 25569) * 86400)"
        local = f"try(make_timestamp(({seconds} * 1e6)::BIGINT)::TIMESTAMPTZ)"
        return f"coalesce(epoch_us({local}), {_ISO})"
    tries = []
    for pattern in layout.time_formats:
        year, prefix = ("", "") if re.search("%[YyGcx]", pattern) else (f"{layout.year} ", "%Y ")
        parsed = f"try_strptime({literal(year)} || {_padded(pattern)}, {literal(prefix + pattern)})"
        try:
            database.execute(f"SELECT {parsed} ISNULL FROM (SELECT '' AS time)")
        except duckdb.Error as error:
            raise RecPilotError(f"Bad --time_format {pattern!r}. {cause_of(error)}") from error
        tries.append(f"epoch_us({parsed}::TIMESTAMPTZ)")
    if not any(re.match("%Y.%-?d", pattern) for pattern in layout.time_formats):
        tries.append(_ISO)
    return f"coalesce({', '.join(tries)})"


def _padded(pattern: str) -> str:
    """Returns SQL for `time` that restores a leading zero lost by storing it as a number."""
    if not re.fullmatch("(%[YymdHMS])+", pattern):
        return "time"
    width, digits = len(pattern) + 2 * pattern.count("%Y"), r"regexp_replace(time, '\.0$', '')"
    return f"if(length({digits}) = {width - 1}, '0', '') || {digits}"


def day(layout: LogFormat) -> str:
    return f"floor({_local(layout)} / {DAY})::INTEGER"


def hour(layout: LogFormat) -> str:
    return f"(({_local(layout)} + {DAY - EARLIEST}) % {DAY} // {HOUR})::TINYINT"


def _local(layout: LogFormat) -> str:
    zoned = "time" if layout.time_zone == "UTC" else "epoch_us(make_timestamptz(time)::TIMESTAMP)"
    return f"coalesce(time + utc_offset::BIGINT * {MINUTE}, {zoned})"


def zone_of_offsets(database: Database) -> str | None:
    """Returns a time zone with the events' commonest UTC offset, or None if some have none.

    The model stores this zone, for later time stamps with no offset, such as epoch seconds.
    """
    if database.rows("FROM events WHERE utc_offset ISNULL LIMIT 1"):
        return None
    query = "SELECT utc_offset FROM events GROUP BY 1 ORDER BY count(*) DESC, 1 LIMIT 1"
    offset = datetime.timedelta(minutes=database.row(query)[0])
    names = sorted(zoneinfo.available_timezones(), key=lambda x: (x[:4] != "Etc/", x))
    seasons = [datetime.datetime(2025, month, 1) for month in (1, 7)]
    fitting = (x for x in names if {*map(zoneinfo.ZoneInfo(x).utcoffset, seasons)} == {offset})
    return next(fitting, None)


def advice(layout: LogFormat, value: str) -> str:
    """Returns a sentence that suggests the flag with which an unreadable time could be parsed."""
    if re.fullmatch(r"\d\d?:\d\d\b[^-/]*", value):
        return (
            "It has no date. Name the column that has it, as in --columns date=NAME, and give any "
            "--time_format for the date, a space and the time."
        )
    if re.search(r"\d [A-Z]{1,2}[SD]T$", value) and not layout.time_formats:
        return "Its zone abbreviation is ambiguous. Name the zone, as in --time_zone Europe/London."
    if re.fullmatch(r"-?\d{1,8}", value) and not layout.time_formats:
        return (
            "As an epoch it is decades before the rest. If it is right, pass --time_format epoch."
        )
    expected = " or ".join(layout.time_formats) or "epoch numbers or dates with their year"
    return f"Times are read as {expected}; --time_format takes another strptime pattern."


def compact_dates(sample: list[str]) -> tuple[str, ...]:
    """Returns the `strptime` pattern if nearly all sampled times are dates like 20140604."""
    dates = filter(re.compile(_COMPACT_DATE).fullmatch, sample)
    widths = collections.Counter(len(date.removesuffix(".0")) for date in dates)
    # Ten digits could be a date with its hour, but also an epoch from the year 2030 on.
    return tuple(
        "%Y%m%d%H%M%S"[: width - 2]
        for width, count in widths.items()
        if width != 10 and count > 0.9 * len(sample)
    )


def check_numbers(name: str, sample: list[str]) -> int:
    """Raises if times look like dates (20140604, 0604, 41794) that would be misread as epochs.

    Returns the earliest valid time, so that a 0 or a truncated number among modern epochs is
    rejected.
    """

    def most(pattern: str, among: list[str]) -> list[str]:
        found = list(filter(re.compile(pattern).fullmatch, among))
        return found if len(found) > len(sample) / 2 else []

    # Every request's times come here, so one pass sets aside those that no pattern can match.
    doubtful = list(filter(re.compile(r"(19|[02345])[\d.,]*").fullmatch, sample))
    padded = list(filter(re.compile(r"0\d{3,7}").fullmatch, doubtful))
    if dates := most(_COMPACT_DATE, doubtful):
        pattern = "%Y%m%d%H%M%S"[: len(dates[0].removesuffix(".0")) - 2]
        cause = f"a date. Pass --time_format {pattern}"
    elif dates := padded:
        cause = "a date. Pass its pattern, as in --time_format %m%d"
    elif (dates := most(r"[345]\d{4}([.,]\d+)?", doubtful)) and dates == sample:
        cause = "a spreadsheet's day number. Pass --time_format excel"
    else:
        return 10**14 if most(r"\d{10,}(\.\d+)?", sample) else EARLIEST
    raise RecPilotError(
        f"{name}: the time {dates[0]} could be {cause}, "
        "or pass --time_format epoch if it is seconds."
    )
