"""Parses the free-form dates of spreadsheets and warehouses, when their meaning is certain.

A date such as 03/04/2025 is ambiguous. The order of day, month and year is inferred from the other
dates in its file, or else from the log's other files.
"""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from typing import NamedTuple

from recpilot_jax.data.reading.database import Database, literal
from recpilot_jax.errors import RecPilotError

ORDERS = "dmy", "mdy", "ymd"
_ZONES = {"Z": 0, "UT": 0, "UTC": 0, "GMT": 0, "WET": 0, "WEST": 1, "CET": 1, "CEST": 2}
_ZONES |= {"EET": 2, "EEST": 3, "MSK": 3, "HKT": 8, "SGT": 8, "JST": 9, "KST": 9, "AEST": 10}
_ZONES |= {"AEDT": 11, "NZST": 12, "NZDT": 13, "EDT": -4, "EST": -5, "MDT": -6, "MST": -7}
_ZONES |= {"PDT": -7, "PST": -8}
"""The UTC offsets of zone abbreviations, in hours. The ambiguous BST, CST and IST are omitted."""
_REWRITES = (
    (r"[\s\x{a0}\x{202f}]+", " "),
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? | ?(\(.*\)|\[.*\])$", ""),
    (r"\bsept\b", "sep"),
    (r"(\d)(st|nd|rd|th)\b| at\b", r"\1"),
    (r"^([a-z]+ \d+) (\d+:.*) (\d{4})$", r"\1 \3 \2"),  # As C's ctime and Java write it.
    (r"^(\d{4})(\d\d)(\d\d)[T _-](\d\d):?(\d\d):?(\d\d)", r"\1-\2-\3 \4:\5:\6"),
    (r"([+-]\d\d:?\d\d) [a-z]{3,4}$", r"\1"),  # As Go writes it.
)
_PARTS = "a", "b", "c", "hour", "minute", "second", "fraction", "half", "zone", "shift"
_PATTERN = (
    r"(?i)^(\d{1,4}|[a-z]{3,9})[-/.,年 ]+(\d{1,2}|[a-z]{3,9})[-/.,月 ]+(\d{1,4})[.日]?"
    r"(?:[T:,_ -]+(\d{1,2})(?:[:.](\d\d)(?:[:.](\d\d)(?:[.,](\d+))?)?)? ?(?:([ap])\.?m\.?)?)?"
    r" ?([a-z]{1,5}|[a-z]+/[\w/]+)?([+-]\d\d(?::?\d\d)?)?$"
)
_MAY_HAVE_SEVERAL = r"regexp_matches(time, '^\D*\d\d?\D+\d')"
_HAS_SEVERAL_READINGS = r"regexp_full_match(parts.a || '/' || parts.b, '\d\d?/\d\d?')"


class DateOrders(NamedTuple):
    """The orders of day, month and year that are consistent with one table's dates."""

    name: str
    orders: frozenset[str]
    """The orders, such as `dmy`, in which every date of the table is valid."""
    ambiguous: str | None
    """A time stamp of the table whose date depends on the day-month-year order, if there is one."""


def _with_parts(texts: str, when: str = "true") -> str:
    time = "time"
    for pattern, replacement in _REWRITES:
        time = f"regexp_replace({time}, {literal(pattern)}, {literal(replacement)}, 'gi')"
    parts = f"regexp_extract({time}, {literal(_PATTERN)}, {list(_PARTS)})"
    return f"(SELECT *, CASE WHEN {when} THEN {parts} END AS parts FROM {texts})"


def _date(order: str) -> str:
    """Returns SQL that parses a time stamp's first three fields in an order such as `dmy`."""
    day, month, year = (f"parts.{'abc'[order.index(letter)]}" for letter in "dmy")
    patterns = [f"%d {month} {year}" for year in ("%y", "%Y") for month in ("%m", "%b", "%B")]
    # A date that starts with a two-digit year must have a zero-padded month and day.
    is_short = "length(parts.a || parts.b || parts.c) = 6" if order == "ymd" else "true"
    return f"""CASE WHEN length({year}) = 4 OR (length({year}) = 2 AND {is_short})
        THEN try_strptime(concat_ws(' ', {day}, {month}, {year}), {patterns})::DATE END"""


def date_orders(database: Database, name: str, texts: str) -> DateOrders:
    """Finds the day-month-year orders that fit all of a table's dates, and raises if none does."""
    dates = database.rows(f"""SELECT time, {", ".join(map(_date, ORDERS))} FROM (
        SELECT min(time) AS time, {{'a': parts.a, 'b': parts.b, 'c': parts.c}} AS parts
        FROM {_with_parts(texts, _MAY_HAVE_SEVERAL)}
        WHERE {_HAS_SEVERAL_READINGS} GROUP BY 2) ORDER BY 1""")
    readings = {time: dict(zip(ORDERS, own, strict=True)) for time, *own in dates if any(own)}
    orders, decided_by = frozenset(ORDERS), ""
    for time, own in readings.items():
        fitting = frozenset(filter(own.get, orders))
        if not fitting:
            raise RecPilotError(
                f"{name} has dates in two orders, such as {decided_by!r} and {time!r}. A "
                "spreadsheet does that to dates from another country, so export them again."
            )
        orders, decided_by = fitting, time if fitting < orders else decided_by
    ambiguous = (time for time, own in readings.items() if len(set(map(own.get, orders))) > 1)
    return DateOrders(name, orders, next(ambiguous, None))


def choose_orders(tables: Sequence[DateOrders]) -> list[str]:
    """Chooses one day-month-year order for each table, and raises if its dates stay ambiguous."""
    shared = frozenset.intersection(*(dates.orders for dates in tables))
    for dates in tables:
        if dates.ambiguous and len(shared) != 1:
            patterns = (_strptime(dates.ambiguous, x) for x in ORDERS if x in dates.orders)
            raise RecPilotError(
                f"{dates.name}: the time {dates.ambiguous!r} is ambiguous, and no other date shows "
                f"the order of day and month. Give --time_format {' or '.join(patterns)}."
            )
    return [min(shared if dates.ambiguous else dates.orders) for dates in tables]


def _strptime(time: str, order: str) -> str:
    """Returns the quoted `strptime` pattern that reads `time` in an order such as `dmy`."""
    hour = "%I" if re.search(r"(?i)[ap]m\b", time) else "%H"
    codes = iter([*(f"%{letter}" for letter in order), hour, "%M", "%S", "%f"])

    def code(found: re.Match[str]) -> str:
        if found["number"]:
            own = next(codes, found[0])
            return "%Y" if own == "%y" and len(found[0]) == 4 else own
        return "%p" if found[0].isalpha() else "%z"

    return repr(re.sub(r"(?i)(?<=:\d\d )[+-][\d:]+$|[ap]m\b|(?P<number>\d+)", code, time))


def with_plain_numbers(texts: str) -> str:
    """Wraps a query so that epochs in `time` lose their thousands separators and decimal commas."""
    return rf"""(SELECT * REPLACE (CASE
        WHEN regexp_full_match(time, '\d{{1,3}}([,.''\p{{Z}}]\d{{3}}){{3,}}([.,]00?)?')
            THEN regexp_replace(time, '[.,]00?$|\D', '', 'g')
        WHEN regexp_full_match(time, '\d{{9,}},\d+') THEN replace(time, ',', '.')
        ELSE time END AS time) FROM {texts})"""


def with_written_times(texts: str, order: str, zone: str) -> str:
    """Wraps the query `texts` to parse `time` as a free-form date where earlier parsing failed."""
    date = f"""CASE WHEN {_HAS_SEVERAL_READINGS} THEN {_date(order)}
        WHEN length(parts.a) = 4 AND ascii(parts.a) < 65 THEN {_date("ymd")}
        WHEN ascii(parts.a) < 65 THEN {_date("dmy")} ELSE {_date("mdy")} END"""
    hour = """CASE WHEN parts.hour = '' THEN 0
        WHEN parts.half = '' THEN parts.hour::INTEGER
        WHEN parts.hour::INTEGER <= 12
            THEN parts.hour::INTEGER % 12 + if(lower(parts.half) = 'p', 12, 0) END"""
    clock = f"""({hour}) || ':' || lpad(parts.minute, 2, '0') || ':' || lpad(parts.second, 2, '0')
        || '.' || rpad(parts.fraction, 6, '0')"""
    offsets = " ".join(f"WHEN '{name}' THEN '{x}'" for name, x in _offsets(zone).items())
    offset = f"""CASE WHEN parts.shift != '' THEN parts.shift WHEN parts.zone = '' THEN ''
        WHEN contains(parts.zone, '/') THEN ' ' || parts.zone
        ELSE CASE upper(parts.zone) {offsets} END END"""
    moment = f"epoch_us(try_cast(({date}) || ' ' || {clock} || {offset} AS TIMESTAMPTZ))"
    return f"""(SELECT * EXCLUDE (parts, micros), coalesce(micros, {moment}) AS micros
        FROM {_with_parts(texts, "micros ISNULL")})"""


def _offsets(zone: str) -> dict[str, str]:
    """Maps zone abbreviations to UTC offsets, including the abbreviations of the log's `zone`."""
    own = datetime.UTC if zone == "UTC" else zoneinfo.ZoneInfo(zone)
    seasons = [datetime.datetime(2020, month, 1, tzinfo=own) for month in (1, 7)]
    return {name: f"{hours:+03}" for name, hours in _ZONES.items()} | {
        f"{moment:%Z}": f"{moment:%z}" for moment in seasons
    }
