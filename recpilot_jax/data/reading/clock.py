"""Reading single times in plain Python, for a request, where DuckDB would be too slow to start."""

import datetime
import re
import zoneinfo

import numpy as np
from jaxtyping import Int

from recpilot_jax.data.reading.times import DAY, HOUR

ADVICE = "Give seconds or milliseconds since 1970, or ISO 8601 as in 2025-06-01T09:30:00Z"
_NUMBER = re.compile(r"-?\d{1,19}(\.\d+)?", re.ASCII)
_ISO = re.compile(
    r"\d{4}-\d\d-\d\d([T ]([01]\d|2[0-3]):\d\d(:\d\d(\.\d{1,9})?)?(Z|[+-][01]\d(:?[0-5]\d)?)?)?",
    re.ASCII,
)
_EPOCH = datetime.datetime.fromtimestamp(0, datetime.UTC)
_MICROSECOND = datetime.timedelta(microseconds=1)


class Clock:
    """A time zone's way of reading times. It never asks what time it is."""

    def __init__(self, zone: str) -> None:
        self._zone = datetime.UTC if zone == "UTC" else zoneinfo.ZoneInfo(zone)

    def microseconds(self, time: str) -> int | None:
        """Parses a time into microseconds since 1970. A number's size tells its unit."""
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
        # Where the clocks change, DuckDB takes the later of a local time's two meanings.
        meanings = (moment.replace(tzinfo=moment.tzinfo or self._zone, fold=n) for n in (0, 1))
        return max(each - _EPOCH for each in meanings) // _MICROSECOND

    def days_and_hours(
        self, times: Int[np.ndarray, "N"]
    ) -> tuple[Int[np.ndarray, "N"], Int[np.ndarray, "N"]]:
        """Returns the local calendar day of each time, counted from 1970, and its hour."""
        if self._zone is not datetime.UTC:
            moments = (_EPOCH + each * _MICROSECOND for each in times.tolist())
            offsets = (each.astimezone(self._zone).utcoffset() for each in moments)
            times = times + np.array([x // _MICROSECOND if x else 0 for x in offsets], np.int64)
        return (times // DAY).astype(np.int32), (times % DAY // HOUR).astype(np.int8)
