"""Builds the decoder's target sequences, and the ground-truth item lists for GRPO's rewards."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.data.timeline import Column, as_runs, run_starts
from recpilot_jax.policy.tokens import EOS, FIRST_ACTION, PAD

_NONE = np.iinfo(np.int64).max


class TargetSteps(NamedTuple):
    """The events of B non-empty target sessions, concatenated. `row` is each event's session."""

    row: Column
    action: Column
    token: Column
    purchase: int
    """The index of the purchase among the actions."""

    @property
    def size(self) -> int:
        return self.row[-1] + 1


def distinct(steps: TargetSteps) -> TargetSteps:
    """Keeps only the first of a session's events with each (action, item) pair."""
    keys = (steps.row * 2**32 + steps.token) * (steps.purchase + 1) + steps.action
    first = np.sort(np.unique(keys, return_index=True)[1])
    return TargetSteps(steps.row[first], steps.action[first], steps.token[first], steps.purchase)


def targets(steps: TargetSteps, length: int) -> Int[np.ndarray, "B length"]:
    """Tokenises each session up to its last purchase, followed by EOS if it has a purchase.

    Each run of items with the same action follows one action token. If a session exceeds `length`,
    events are kept in this order: the last purchase, the first event, the events on each bought
    item (latest item first), and then the latest of the rest.
    """
    by_priority = _by_priority(steps, length - 2)
    chosen = np.sort(by_priority)
    size, long = np.zeros(steps.size, int), np.arange(steps.size)
    for dropped in range(1, length):
        present = chosen[long] != _NONE
        opens = run_starts(steps.action[chosen[long] * present])
        size[long] = present.sum(-1) + (opens & present).sum(-1)
        if not len(long := long[size[long] >= length]):
            break
        by_priority[long, -dropped] = _NONE
        chosen[long] = np.sort(by_priority[long])

    kept = chosen != _NONE
    action = steps.action[chosen * kept]
    written = as_runs(steps.token[chosen * kept], action, kept, run_starts(action), length)
    (buying,) = (written == FIRST_ACTION + steps.purchase).any(-1).nonzero()
    written[buying, size[buying]] = EOS
    return written


def _by_priority(steps: TargetSteps, most: int) -> Int[np.ndarray, "B most"]:
    """Returns indices of the `most` events to keep when each session is truncated, best first."""
    row, step, opening = steps.row, np.arange(len(steps.row)), run_starts(steps.row)
    (purchases,) = (steps.action == steps.purchase).nonzero()
    last = np.flatnonzero(np.roll(opening, -1))
    final = purchases[np.diff(row[purchases], append=-1) != 0]
    last[row[final]] = final

    item = row * 2**32 + steps.token
    purchases = np.append(purchases[np.argsort(item[purchases])], 0)
    its_purchase = purchases[np.searchsorted(item[purchases[:-1]], item)]
    is_bought = (item[its_purchase] == item) & (steps.action[its_purchase] == steps.purchase)
    rank = np.where(is_bought, len(step) - its_purchase, len(step) + 1)
    rank[opening], rank[final] = 0, -1

    age = last[row] - step
    wanted = np.flatnonzero((age >= 0) & ((rank <= len(step)) | (age < most)))[::-1]
    wanted = wanted[np.argsort(row[wanted] * (len(step) + 3) + rank[wanted], kind="stable")]
    return _first_of_each_row(row[wanted], wanted, steps.size, most, _NONE)


def session_items(
    steps: TargetSteps, most: int
) -> tuple[Int[np.ndarray, "B most"], Bool[np.ndarray, "B most"]]:
    """Returns each session's item tokens, purchases first, then by recency, and a purchase mask."""
    bought = steps.action == steps.purchase
    order = np.argsort(bought - 2 * steps.row, kind="stable")[::-1]
    items = _first_of_each_row(steps.row, steps.token[order], steps.size, most, PAD)
    return items, np.arange(most) < np.bincount(steps.row[bought], minlength=steps.size)[:, None]


def _first_of_each_row(
    row: Column, values: np.ndarray, rows: int, width: int, fill: int
) -> np.ndarray:
    """Groups `values` by their sorted `row` index, cut or padded with `fill` to [rows, width]."""
    edges = np.searchsorted(row, np.arange(rows + 1))
    place = edges[:-1, None] + np.arange(width)
    return np.where(place < edges[1:, None], values.take(place, mode="clip"), fill)
