"""All users' events in one set of flat arrays, and the padded histories that are cut from them."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.tokens import FIRST_ACTION, PAD

Column = Int[np.ndarray, "N"]
Rows = Int[np.ndarray, "B"]


class Timeline(NamedTuple):
    """All users' steps (merged events), sorted by user and then by time.

    A step stands for all the events of one session that have the same action and item. A span is a
    half-open range of indices into these arrays.
    """

    item: Column
    action: Column
    repeats: Column
    day: Column
    session: Column
    known: Int[np.ndarray, "K"]
    """The indices of the timeline's events whose item is in the vocabulary."""

    def known_span(self, start: Rows, end: Rows) -> tuple[Rows, Rows]:
        """Converts index ranges over all events to ranges over the events on vocabulary items."""
        return np.searchsorted(self.known, start), np.searchsorted(self.known, end)

    def known_steps(self, start: Rows, end: Rows) -> tuple[Column, Column]:
        """Lists events on vocabulary items in the ranges [start, end), as (range, event index)."""
        row, place = spread(*self.known_span(start, end))
        return row, self.known[place]


def spread(start: Rows, end: Rows) -> tuple[Column, Column]:
    """Expands the ranges [start, end) into two flat arrays: each index's range, and the index."""
    sizes = end - start
    row = np.repeat(np.arange(len(sizes)), sizes)
    return row, np.arange(len(row)) + (start - sizes.cumsum() + sizes)[row]


def step_histories(
    timeline: Timeline, start: Rows, end: Rows, first_item: int, length: int
) -> History:
    """Batches the last `length` events of each range [start, end) of `timeline`, one token each.

    `first_item` is the token id of item 0. Rare items get token ids beyond the vocabulary.
    """
    row, steps, grid = _last_steps(start, end, length)
    items, action = grid(timeline.item[steps] + first_item), grid(timeline.action[steps])
    age = timeline.day[end[row] - 1] - timeline.day[steps]
    return History(items, action, grid(timeline.repeats[steps]), grid(age))


def action_run_histories(
    timeline: Timeline, start: Rows, end: Rows, first_item: int, length: int
) -> History:
    """Tokenises the end of each event range in the RecPilot paper's form: `click A B purchase A`.

    Out-of-vocabulary items are left out, and only the `History`'s field `tokens` is filled.
    """
    _, places, grid = _last_steps(*timeline.known_span(start, end), length)
    steps = timeline.known[places]
    items, action = grid(timeline.item[steps] + first_item), grid(timeline.action[steps])
    opens = run_starts(action) | run_starts(grid(timeline.session[steps]))
    cost = (items != PAD) * (1 + opens)
    # The oldest step that is kept needs an action token, whether or not it opened its run.
    kept = (items != PAD) & (cost[:, ::-1].cumsum(1)[:, ::-1] + ~opens <= length)
    nothing = np.zeros_like(items)
    runs = as_runs(items, action, kept, opens | run_starts(kept), length)
    return History(runs, nothing, nothing, nothing)


def _last_steps(
    start: Rows, end: Rows, length: int
) -> tuple[Column, Column, Callable[[Column], Int[np.ndarray, "B L"]]]:
    """Selects the last `length` indices of each range [start, end).

    Returns their batch rows, the indices, and a function that pads one value for each to [B, L].
    """
    first = np.maximum(start, end - length)
    row, place = spread(first, end)
    flat = row * length + place - first[row]

    def grid(values: Column) -> Int[np.ndarray, "B L"]:
        filled = np.zeros((len(start), length), np.int32)
        filled.ravel()[flat] = values
        return filled

    return row, place, grid


def run_starts(values: np.ndarray) -> Bool[np.ndarray, "*rows L"]:
    """Marks each value that differs from the one before it, along the last axis."""
    starts = np.ones(values.shape, bool)
    starts[..., 1:] = values[..., 1:] != values[..., :-1]
    return starts


def as_runs(
    items: Int[np.ndarray, "B S"],
    action: Int[np.ndarray, "B S"],
    kept: Bool[np.ndarray, "B S"],
    opens: Bool[np.ndarray, "B S"],
    length: int,
) -> Int[np.ndarray, "B length"]:
    """Lays out the `kept` item tokens, inserting the action's token wherever `opens` is true."""
    opens = opens & kept
    column = (kept.astype(int) + opens).cumsum(1) - 1
    written = np.full((len(items), length), PAD, np.int32)
    written[kept.nonzero()[0], column[kept]] = items[kept]
    written[opens.nonzero()[0], column[opens] - 1] = action[opens] + FIRST_ACTION
    return written
