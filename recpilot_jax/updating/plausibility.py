"""Compares each new day of a log with the days before, to catch a broken export of events.

The gate cannot catch one, since its test would be broken in the same way.
"""

import itertools
import statistics
import time
from typing import NamedTuple

import numpy as np
from scipy import special

from recpilot_jax.data.reading import times
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.errors import require

USUAL_DAYS = 14
LEAST_SHARE, MOST_CHANCE = 1 / 3, 1e-4
"""A day is refused if a share falls below a third of the usual, and chance cannot explain it."""
THIN_DAY, THIN_ONLY_DAY = 0.25, 0.03
"""Last days with under this share of a usual day's users wait, as a wrong clock may make them."""
USUAL_GAP, MISSING_USERS = 4, 30
"""A gap is unusual if it is over 4 days, twice the longest recent one, and 30 users' visits."""
_SHARES = {
    "copies = 1": "are not repeats of another row. Its file may be in the log twice",
    "item_since < begins": "are on items of earlier days. Its item ids may be of another kind",
    "user_since < begins": "are by users of earlier days. Its user ids may be of another kind",
    "pair_since < begins": "are on items that their user knew. Its columns may be mixed up",
    "pair_since >= begins": "are on items new to their user. It may be an earlier day's, redated",
    "buys": "are by users who bought. Its purchases may be missing",
}
"""The tests of an event, each with what it means if few pass."""
_ADVICE = "Mend the log, or give --accept_unusual if it is right."


class Day(NamedTuple):
    """A day's events, either before or after the end of the model's training."""

    is_new: bool
    date: str
    last_time: int
    users: int
    shares: list[float]
    """For each of `_SHARES`, the mean over the users of the share of their events that pass."""


def recent_days(database: Database, layout: LogFormat, until: int, purchase: int) -> list[Day]:
    """Describes the days of the table `events` after the time `until`, and two weeks before it."""
    means = ", ".join(f"avg(({test})::INTEGER) AS s{n}" for n, test in enumerate(_SHARES))
    query = f"""
        WITH recent AS MATERIALIZED (
            SELECT *, min(time) OVER (PARTITION BY is_new, day) AS begins,
                bool_or(action = {purchase}) OVER (PARTITION BY is_new, day, "user") AS buys
            FROM (SELECT time > {until} AS is_new, {times.day(layout)} AS day,
                    "user", item, action, time, count(*) AS copies
                FROM events WHERE time > {until - USUAL_DAYS * times.DAY} GROUP BY ALL)),
        pairs AS (
            SELECT *, min(pair_since) OVER (PARTITION BY "user") AS user_since
            FROM (SELECT "user", item, min(time) AS pair_since
                FROM events SEMI JOIN recent USING ("user") GROUP BY ALL)),
        by_user AS (
            SELECT is_new, day, "user", max(time) AS last_time, {means}
            FROM recent JOIN pairs USING ("user", item)
            JOIN (SELECT item, min(time) AS item_since FROM events GROUP BY 1) USING (item)
            GROUP BY ALL)
        SELECT is_new, (DATE '1970-01-01' + day)::VARCHAR, max(last_time), count(*),
            [{", ".join(f"avg(s{n})" for n in range(len(_SHARES)))}]
        FROM by_user GROUP BY is_new, day ORDER BY is_new, day"""
    return list(map(Day._make, database.rows(query)))


def days_to_learn(days: list[Day]) -> list[Day]:
    """Returns the new days, without any at the end that have few users or lie in the future."""
    usual = statistics.median([day.users for day in days if not day.is_new] or [0])
    new = [day for day in days if day.is_new and day.last_time < time.time() * 10**6 + times.DAY]
    while new and new[-1].users < (THIN_DAY if new[1:] else THIN_ONLY_DAY) * usual:
        new.pop()
    return new


def require_usual(days: list[Day]) -> None:
    """Refuses a new day whose events are unlike those of the days that the model has learnt."""
    past, new = [day for day in days if not day.is_new], days_to_learn(days)
    longest = max(USUAL_GAP, *(2 * _gap(*pair) for pair in itertools.pairwise(past[:1] + past)))
    for before, day in itertools.pairwise(past[-1:] + new):
        require(
            _gap(before, day) <= max(longest, MISSING_USERS / before.users),
            f"The log has no events between {before.date} and {day.date}. Files may be missing, "
            f"or dates wrong. {_ADVICE}",
        )
    usual = map(statistics.median, zip(*(day.shares for day in past), strict=True))
    for place, (share, meaning) in enumerate(zip(usual, _SHARES.values(), strict=True)):
        for day in new:
            own = day.shares[place]
            chance = special.bdtr(round(own * day.users), day.users, min(share, 0.95))
            require(
                own >= LEAST_SHARE * share or chance > MOST_CHANCE,
                f"On {day.date}, {own:.0%} of a user's events, against {share:.0%} on a usual day, "
                f"{meaning}. {_ADVICE}",
            )


def _gap(earlier: Day, later: Day) -> int:
    return int((np.datetime64(later.date) - np.datetime64(earlier.date)).astype(int))
