"""Chooses the two cutoff times that split a log into training, validation and the test."""

import math
from collections.abc import Sequence

import numpy as np

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.outliers import events_by_day
from recpilot_jax.data.reading.times import DAY

SHARES = 0.8, 0.9
"""The shares of the events that should lie before the validation cutoff and the test cutoff."""
LEAST_PURCHASES = 0.05
"""A split's cutoff time moves earlier if validation or test gets a lower share of purchases."""
NEAR = (0.78, 0.85), (0.86, 0.95)
"""For the validation and test cutoffs, the share of events that may precede one at midnight."""


def by_days(database: Database, events: str, days: int) -> tuple[int, int]:
    """Returns the first days of validation and test, which split the log's last 2 * `days` days."""
    (last,) = database.row(f"SELECT max(day) FROM {events}")
    return last + 1 - 2 * days, last + 1 - days


def between_days(database: Database, events: str, purchase: int) -> tuple[int, int] | None:
    """Returns validation and test cutoffs at midnights, which split few sessions, or else None."""
    query = f"""SELECT min(time), count(*), count(*) FILTER (action = {purchase})
        FROM {events} GROUP BY day ORDER BY day"""
    begins, *counts = np.array(database.rows(query), np.int64).T
    before, bought = ((own.cumsum() - own) / max(own.sum(), 1) for own in counts)
    is_near = np.array([(low <= before) & (before <= high) for low, high in NEAR])
    first, second = np.where(is_near, np.abs(before - np.c_[list(SHARES)]), np.inf).argmin(1)
    are_near = is_near.any(1).all()
    have_purchases = np.diff([0, bought[first], bought[second], 1]).min() >= LEAST_PURCHASES
    return (int(begins[first]), int(begins[second])) if are_near and have_purchases else None


def by_events(database: Database, events: str) -> tuple[int, int]:
    """Returns the times that have 80% and 90% of the events before them."""
    first, second = _quantiles(database, events, SHARES)
    return first, second


def with_purchases(database: Database, events: str, purchase: int) -> tuple[int, int]:
    """Returns 80% and 90% time cutoffs, moved so that train, validation and test have purchases."""
    bought = f"(SELECT time FROM {events} WHERE action = {purchase})"
    first, second = by_events(database, events)
    earliest, latest = database.row(f"SELECT min(time), max(time) FROM {bought}")
    if earliest is None:
        return first, second
    by_purchases = _quantiles(database, bought, (1 - 2 * LEAST_PURCHASES, 1 - LEAST_PURCHASES))
    first, second = map(min, (first, second), by_purchases)

    def time(which: str, test: str) -> int:
        query = f"SELECT coalesce({which}(time), {latest}) FROM {bought} WHERE {test}"
        return database.row(query)[0]

    first = min(first, time("max", f"time < {latest}"))
    first = first if first > earliest else time("min", f"time > {earliest}")
    return first, max(second, time("min", f"time > {time('min', f'time >= {first}')}"))


def _quantiles(database: Database, events: str, shares: Sequence[float]) -> list[int]:
    """Returns quantiles of the event times, holding only one day's times in memory at once."""
    days, counts = events_by_day(database, events)
    so_far, found = counts.cumsum(), []
    for share in shares:
        rank = math.ceil(share * so_far[-1] - 1e-6)
        place = np.searchsorted(so_far, rank)
        query = f"""SELECT time FROM {events}
            WHERE time >= {days[place] * DAY} AND time < {(days[place] + 1) * DAY}
            ORDER BY 1 DESC LIMIT 1 OFFSET {so_far[place] - rank}"""
        found.append(database.row(query)[0])
    return found
