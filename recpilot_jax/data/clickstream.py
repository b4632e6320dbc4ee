"""The clickstream: each user's events in time order, which is the causal network's input.

`sessions.py` merges all of a session's repeats of an (action, item), so its repeat counts leak
later events. The clickstream merges only consecutive repeats.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.sessions import session_starts
from recpilot_jax.data.timeline import Column, Rows, run_starts, spread
from recpilot_jax.policy.batch import OrderedHistory
from recpilot_jax.policy.tokens import BOS

NO_HOUR = -1
_THURSDAY = 3
"""The weekday of day 0, counted from Monday."""


class Clickstream(NamedTuple):
    """Events by user and time. Consecutive events with the same action and item are merged."""

    item: Column
    action: Column
    repeats: Column
    day: Column
    session: Column
    hour: Column
    """The event's local hour. `NO_HOUR`, for a log with no real times, also hides the weekday."""
    features: Float[np.ndarray, "N C"]
    """Embedding indices of the log's --features columns. Merged repeats use the first event's."""

    @staticmethod
    def empty(features: int) -> "Clickstream":
        return Clickstream._make([*np.zeros((6, 0), np.int32), np.zeros((0, features), np.float32)])

    def only(self, kept: Bool[np.ndarray, "N"] | Column) -> "Clickstream":
        return Clickstream(*(column[kept] for column in self))


def make_clickstream(events: Events, layout: LogFormat) -> tuple[Column, Clickstream]:
    """Merges consecutive repeats of an event. Returns each merged event's user, and the events."""
    opens = session_starts(events, layout)
    (first,) = (opens | run_starts(events.item) | run_starts(events.action)).nonzero()
    return events.user[first], Clickstream(
        events.item[first],
        events.action[first],
        np.diff(first, append=len(opens)),
        events.day[first],
        opens[first].cumsum(dtype=np.int32) - 1,
        np.full(len(first), NO_HOUR) if layout.sequences else events.hour[first],
        events.features[first],
    )


def calendar(day: Column, hour: Column) -> tuple[Column, Column]:
    """Returns the hour and the weekday as embedding indices, which are 0 if unknown."""
    return hour + 1, np.where(hour == NO_HOUR, 0, (day + _THURSDAY) % 7 + 1)


def ordered_histories(
    stream: Clickstream, start: Rows, end: Rows, first_item: int, length: int
) -> OrderedHistory:
    """Batches the last `length` events of each `stream[start:end]`, after BOS if all of it fits."""
    first = np.maximum(start - 1, end - length)
    row, step = spread(first, end)
    steps = np.zeros((len(start), length), int)
    steps[row, step - first[row]] = step
    is_marker = np.zeros(steps.shape, bool)
    is_marker[:, 0] = first < start
    is_step = (np.arange(length) < (end - first)[:, None]) & ~is_marker
    return gathered(stream, steps, is_step, is_marker, first_item)


def gathered(
    stream: Clickstream,
    steps: np.ndarray,
    is_step: Bool[np.ndarray, "B L"],
    is_marker: Bool[np.ndarray, "B L"],
    first_item: int,
) -> OrderedHistory:
    """Gathers a batch of histories from the clickstream at the indices `steps`.

    `is_step` marks the positions that hold an event, and `is_marker` those that hold BOS. All other
    positions are padding. `first_item` is the token id of item 0.
    """
    own = stream.only(steps[is_step])

    def grid(values: np.ndarray, dtype: type = np.int32) -> np.ndarray:
        filled: np.ndarray = np.zeros((*steps.shape, *values.shape[1:]), dtype)
        filled[is_step] = values
        return filled

    day, session = grid(own.day), grid(own.session + 1)
    hour, weekday = calendar(own.day, own.hour)
    last_day = day.max(1, keepdims=True, where=is_step, initial=np.iinfo(np.int32).min)
    return OrderedHistory(
        grid(own.item + first_item) + is_marker * np.int32(BOS),
        grid(own.action),
        grid(own.repeats),
        np.where(is_step, last_day - day, 0),
        (run_starts(session) | is_marker).astype(np.int32),
        grid(hour),
        grid(weekday),
        grid(own.features, np.float32),
        in_session=np.zeros(len(steps), np.int32),
        now=np.zeros((len(steps), 3), np.int32),
    )
