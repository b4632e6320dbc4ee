"""Parses the time stamps of serving requests in plain Python, as DuckDB is too slow to start."""

import datetime
import re
import zoneinfo
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.reading.times import DAY, HOUR, MINUTE, OFFSET_PATTERN

ADVICE = "Give seconds or milliseconds since 1970, or ISO 8601 as in 2025-06-01T09:30:00Z"
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?", re.ASCII)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-][01]\d(:?[0-5]\d)?)?)?",
    re.ASCII,
)
_OFFSET = re.compile(OFFSET_PATTERN)
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)


class Clock:
    """Parses time stamps and finds their local days and hours, in one time zone."""

    def __init__(self, zone: str) -> None:
        self._zone = datetime.UTC if zone == "UTC" else zoneinfo.ZoneInfo(zone)

    def microseconds(self, time: str) -> int | None:
        """Parses ISO 8601, or an epoch in any unit, into microseconds. Returns None if invalid."""
        if len(time) <= 10 and time.isascii() and time.isdigit():  # Whole seconds are commonest.
            return int(time) * 10**6
        if _NUMBER.fullmatch(time):
            size = abs(number := float(time))
            unit = 1e6 if size < 1e11 else 1e3 if size < 1e14 else 1 if size < 1e17 else 1e-3
            return round(number * unit)
        if not _ISO.fullmatch(time):
            return None
        try:
            moment = datetime.datetime.fromisoformat(time)
        except ValueError:
            return None
        if moment.tzinfo:
            return (moment - _EPOCH) // _MICROSECOND
        # At a daylight-saving change, take the later meaning of a local time, as DuckDB does.
        meanings = (moment.replace(tzinfo=self._zone, fold=n) for n in (0, 1))
        return max(each - _EPOCH for each in meanings) // _MICROSECOND

    def days_and_hours(
        self, times: Int[np.ndarray, "N"], own_offsets: Sequence[int] = ()
    ) -> tuple[Int[np.ndarray, "N"], Int[np.ndarray, "N"]]:
        """Returns each time's local day, counted from 1970, and its local hour.

        A non-zero entry of `own_offsets` overrides the zone's UTC offset for that time.
        """
        ahead: Any = 0
        if self._zone is not datetime.UTC:
            moments = (_EPOCH + each * _MICROSECOND for each in times.tolist())
            offsets = (each.astimezone(self._zone).utcoffset() for each in moments)
            ahead = np.array([x // _MICROSECOND if x else 0 for x in offsets], np.int64)
        times = times + (np.where(own_offsets, own_offsets, ahead) if any(own_offsets) else ahead)
        return (times // DAY).astype(np.int32), (times % DAY // HOUR).astype(np.int8)


def own_offset(time: str) -> int:
    """Returns the UTC offset written in a time stamp, in microseconds, or 0 if it has none."""
    if ":" not in time or not (found := _OFFSET.search(time)):
        return 0
    return int(f"{found[1]}1") * (int(found[2]) * HOUR + int(found[3] or 0) * MINUTE)


def shown_time(microseconds: int) -> str:
    return f"{_EPOCH + microseconds * _MICROSECOND:%Y-%m-%d %H:%M:%S} UTC"
