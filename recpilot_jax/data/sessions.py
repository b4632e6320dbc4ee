"""Groups events into sessions, and merges a session's events with the same action and item."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from recpilot_jax.data.config import MOST_ACTIONS
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.times import MINUTE
from recpilot_jax.data.timeline import Column, run_starts

LONGEST_PAUSE = 30 * MINUTE
"""A daily session continues past midnight if its events are at most this far apart."""


class SessionSteps(NamedTuple):
    """The distinct (action, item) pairs of some users' sessions, sorted by user and time."""

    user: Column
    session: Column
    """The index of the session that each (action, item) pair is in, counted in order from 0."""
    item: Column
    action: Column
    repeats: Column
    day: Column

    def only(self, kept: Bool[np.ndarray, "N"]) -> "SessionSteps":
        return SessionSteps(*(column[kept] for column in self))


def make_steps(events: Events, layout: LogFormat) -> SessionSteps:
    """Groups events into sessions, and merges repeats of an (action, item) into the first one."""
    session = session_starts(events, layout).cumsum(dtype=np.int32) - 1
    items = int(events.item.max()) + 1
    keys = (session.astype(np.int64) * items + events.item) * MOST_ACTIONS + events.action
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    repeats = np.zeros(len(keys), np.int32)
    repeats[first] = counts
    columns = events.user, session, events.item, events.action, repeats, events.day
    return SessionSteps(*columns).only(repeats > 0)


def session_starts(events: Events, layout: LogFormat) -> Bool[np.ndarray, "N"]:
    """Marks each session's first event. A change of split (train, test) also starts a session."""
    starts = _starts_by_rule(events, layout)
    return starts if events.split is None else starts | run_starts(events.split)


def _starts_by_rule(events: Events, layout: LogFormat) -> Bool[np.ndarray, "N"]:
    if layout.sessions == "event":
        # Duplicate rows share a session, or the first would leak the second as its history.
        return np.any([run_starts(column) for column in events[:4]], 0)
    if layout.sessions == "column":
        # Sessions that overlap in time are merged, or a history would contain events later than its
        # target.
        _, named = np.unique(events.session, return_inverse=True)
        _, number = np.unique(events.user.astype(int) * len(named) + named, return_inverse=True)
        place, last = np.arange(len(number)), np.zeros(len(number), int)
        np.maximum.at(last, number, place)
        return np.roll(np.maximum.accumulate(last[number]) == place, 1)
    idle = np.diff(events.time, prepend=0)
    if layout.gap_seconds is None:
        has_left = idle > LONGEST_PAUSE if layout.whole_visits else True
        return run_starts(events.user) | (run_starts(events.day) & has_left)
    return run_starts(events.user) | (idle > layout.gap_seconds * 10**6)
