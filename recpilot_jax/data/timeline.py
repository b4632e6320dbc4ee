"""All users' steps end to end, and histories cut from them without copying the rest."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.policy.batch import History
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.tokens import FIRST_ACTION, PAD, Tokens

Column = Int[np.ndarray, "N"]
Rows = Int[np.ndarray, "B"]


class Timeline(NamedTuple):
    """Steps by user and then by time. A span is a pair of positions in it, the end left out."""

    item: Column
    action: Column
    repeats: Column
    day: Column
    session: Column
    known: Int[np.ndarray, "K"]
    """The positions of the steps whose item is in the vocabulary."""

    def known_span(self, start: Rows, end: Rows) -> tuple[Rows, Rows]:
        """Converts spans of steps into spans of `known`."""
        return np.searchsorted(self.known, start), np.searchsorted(self.known, end)

    def known_steps(self, start: Rows, end: Rows) -> tuple[Column, Column]:
        """Returns the span and the position of each known step in the spans."""
        row, place = spread(*self.known_span(start, end))
        return row, self.known[place]


def spread(start: Rows, end: Rows) -> tuple[Column, Column]:
    """Returns every position in the spans, in order, each beside the number of its span."""
    sizes = end - start
    row = np.repeat(np.arange(len(sizes)), sizes)
    return row, np.arange(len(row)) + (start - sizes.cumsum() + sizes)[row]


def histories(
    timeline: Timeline, start: Rows, end: Rows, tokens: Tokens, config: PolicyConfig
) -> History:
    """Returns the last steps of each span.

    For a copy head a step is one token, and a rare item's is past the vocabulary. Otherwise, as in
    the paper, each session is action runs of the known items.
    """
    length = config.history_length
    first, stop = (start, end) if config.copy_head else timeline.known_span(start, end)
    first = np.maximum(first, stop - length)
    row, place = spread(first, stop)
    steps, column = place if config.copy_head else timeline.known[place], place - first[row]

    cells = row * length + column

    def grid(values: Column) -> Int[np.ndarray, "B L"]:
        filled = np.zeros((len(start), length), np.int32)
        filled.ravel()[cells] = values
        return filled

    day = timeline.day[steps]
    age = grid(day[(stop - first).cumsum()[row] - 1] - day)
    items, action = grid(timeline.item[steps] + tokens.first_item), grid(timeline.action[steps])
    if config.copy_head:
        return History(items, action, grid(timeline.repeats[steps]), age)

    opens = run_starts(action) | run_starts(grid(timeline.session[steps]))
    cost = (items != PAD) * (1 + opens)
    # The oldest step that is kept needs an action token, whether or not it opened its run.
    kept = (items != PAD) & (cost[:, ::-1].cumsum(1)[:, ::-1] + ~opens <= length)
    nothing = np.zeros_like(items)
    runs = as_runs(items, action, kept, opens | run_starts(kept), length)
    return History(runs, nothing, nothing, nothing)


def run_starts(values: np.ndarray) -> Bool[np.ndarray, "*rows L"]:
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
    """Writes the kept steps' item tokens, with an action token before each that opens a run."""
    opens = opens & kept
    column = (kept.astype(int) + opens).cumsum(1) - 1
    written = np.full((len(items), length), PAD, np.int32)
    written[kept.nonzero()[0], column[kept]] = items[kept]
    written[opens.nonzero()[0], column[opens] - 1] = action[opens] + FIRST_ACTION
    return written
