"""Drops bots, shared guest ids and far-off times, which would distort the split and the counts.

What is an outlier depends on the whole log, so this applies to training and not to inference.
"""

import numpy as np

from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.log import LeftOut
from recpilot_jax.data.reading.not_shopping import GUESTS, is_among
from recpilot_jax.data.reading.tidying import delete_events
from recpilot_jax.data.reading.times import DAY
from recpilot_jax.data.timeline import Column

MAYBE_GUESTS = "na", "0", "0.0", "-1", "-", "?"
"""User ids that count as a shared guest id only if they have far more events than any shopper."""
FEW_USERS, FEW_ROWS, SHORTEST_GAP, YEAR = 10, 0.005, 14, 365


def leave_out_outliers(database: Database, left_out: LeftOut) -> None:
    """Drops bots, shared guest ids and outlying dates from the log, counting them in `left_out`."""
    layout = left_out.layout
    if {"guests", "bots"} & {*layout.leaves_out}:
        _leave_out_users(database, left_out)
    if "far_off_times" in layout.leaves_out and not layout.sequences:
        _leave_out_times(database, left_out)


def events_by_day(database: Database, events: str) -> tuple[Column, Column]:
    """Returns the UTC days that have events, and the number of events on each."""
    query = f"SELECT floor(time / {DAY})::BIGINT, count(*) FROM {events} GROUP BY 1 ORDER BY 1"
    days, counts = np.array(database.rows(query), np.int64).reshape(-1, 2).T
    return days, counts


def _leave_out_users(database: Database, left_out: LeftOut) -> None:
    layout, maybe = left_out.layout, is_among('"user"', MAYBE_GUESTS)
    database.execute('CREATE TABLE activity AS SELECT "user", count(*) AS n FROM events GROUP BY 1')
    usual, events = database.row("SELECT quantile_disc(n, 0.75), sum(n) FROM activity")

    def busiest(most: int) -> int:
        query = f"SELECT max(n) FROM activity WHERE n <= {most} AND NOT {maybe}"
        return database.row(query)[0] or 0

    # A small log is distorted by fewer events, but a bot must still far exceed the next user.
    in_a_small_log = max(10 * usual, 100, events // 5)
    most = min(max(50 * usual, 500), max(in_a_small_log, 3 * busiest(in_a_small_log)))
    is_guest = f"{maybe} AND n > {max(5 * usual, 2 * busiest(most))}"
    tests = {"guests": is_guest}
    if not layout.max_user_events:
        tests["bots"] = f"""n > {most} AND NOT ({is_guest} OR {is_among('"user"', GUESTS)})"""
    left_out.details["bots"] = f", with over {most:,} events each"
    for kind, test in tests.items():
        users = f'SELECT "user" FROM activity WHERE {test}'
        if kind in layout.leaves_out and database.rows(f"{users} LIMIT 1"):
            left_out.rows[kind] += delete_events(database, f'"user" IN ({users})')
    database.execute("DROP TABLE activity")


def _leave_out_times(database: Database, left_out: LeftOut) -> None:
    """Deletes events dated far from the rest of the log, unless many lie under a year away."""
    days, events = events_by_day(database, "events")
    for least_gap in (SHORTEST_GAP, YEAR):
        if (usual := _usual_days(days, events, least_gap)) == (days[0], days[-1]):
            return
        test = "floor(time / {}) NOT BETWEEN {} AND {}".format(DAY, *usual)
        users, rows = database.row(
            f'SELECT count(DISTINCT "user"), count(*) FROM events WHERE {test}'
        )
        if least_gap == YEAR or users <= FEW_USERS or rows <= FEW_ROWS * events.sum():
            left_out.rows["far_off_times"] = delete_events(database, test)
            dates = (np.datetime64(day, "D") for day in usual)
            left_out.details["far_off_times"] = ", outside {} to {}".format(*dates)
            return


def _usual_days(days: Column, events: Column, least_gap: int) -> tuple[int, int]:
    """Returns the first and last days of the log's main period, which has no long gaps."""
    gaps = np.diff(days)
    # An isolated day, such as the placeholder 2099-12-31, is an outlier whatever its row count.
    is_alone = np.append(gaps > YEAR, True) & np.append(True, gaps > YEAR)
    events = events * ~is_alone if 2 * events[is_alone].sum() < events.sum() else events
    first, last = np.searchsorted(events.cumsum(), np.array([0.05, 0.95]) * events.sum())
    span = days[last] - days[first]
    # Logs often start sparsely, and only the end affects a split by time, so early gaps may be
    # longer.
    early = np.flatnonzero(gaps[:first] > max(span, 2 * least_gap))
    late = last + np.flatnonzero(gaps[last:] > max(span / 4, least_gap))
    return int(days[early.max(initial=-1) + 1]), int(days[late.min(initial=len(days) - 1)])
