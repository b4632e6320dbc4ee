"""From events to steps: one for each (action, item) of a session."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from recpilot_jax.data.config import MOST_ACTIONS
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.times import MINUTE
from recpilot_jax.data.timeline import Column, run_starts

LONGEST_PAUSE = 30 * MINUTE
"""A day's session goes on past midnight if its events are no further apart than this."""


class Steps(NamedTuple):
    """The steps of some users, by user and then by time."""

    user: Column
    session: Column
    """Sessions are numbered in order, from 0."""
    item: Column
    action: Column
    repeats: Column
    day: Column

    def only(self, kept: Bool[np.ndarray, "N"]) -> "Steps":
        return Steps(*(column[kept] for column in self))


def make_steps(events: Events, layout: LogFormat) -> Steps:
    """Groups events into sessions. Repeats of an (action, item) collapse into the first of them."""
    session = session_starts(events, layout).cumsum(dtype=np.int32) - 1
    items = int(events.item.max()) + 1
    keys = (session.astype(np.int64) * items + events.item) * MOST_ACTIONS + events.action
    _, first, counts = np.unique(keys, return_index=True, return_counts=True)
    repeats = np.zeros(len(keys), np.int32)
    repeats[first] = counts
    columns = events.user, session, events.item, events.action, repeats, events.day
    return Steps(*columns).only(repeats > 0)


def session_starts(events: Events, layout: LogFormat) -> Bool[np.ndarray, "N"]:
    """Marks the first event of each session. No session spans two parts of a log's own split."""
    starts = _starts_by_rule(events, layout)
    return starts if events.split is None else starts | run_starts(events.split)


def _starts_by_rule(events: Events, layout: LogFormat) -> Bool[np.ndarray, "N"]:
    if layout.sessions == "event":
        # A row that is in the log twice stays one session, or it would be its own history.
        return np.any([run_starts(column) for column in events[:4]], 0)
    if layout.sessions == "column":
        # Sessions that overlap in time become one, or a history would hold its target's future.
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
