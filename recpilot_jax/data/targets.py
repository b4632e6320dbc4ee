"""The session that the decoder learns to write, and the items that the rewards compare with."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.data.timeline import Column, as_runs, run_starts
from recpilot_jax.tokens import EOS, FIRST_ACTION, PAD

_NONE = np.iinfo(np.int64).max


class Sessions(NamedTuple):
    """The steps of B sessions, end to end. No session is empty."""

    row: Column
    action: Column
    token: Column
    purchase: int
    """Its place among the actions."""

    @property
    def size(self) -> int:
        return self.row[-1] + 1

    @property
    def row_and_item(self) -> Column:
        return self.row * 2**32 + self.token


def targets(steps: Sessions, length: int) -> Int[np.ndarray, "B length"]:
    """Each session as action runs, up to its last purchase, with EOS if it has one.

    Of a session that is too long, steps are kept in this order: the last purchase, the opening
    step, each bought item's steps (the latest item first), and then the latest of the rest.
    """
    purchased = np.where(steps.action == steps.purchase, np.arange(len(steps.row)), -1)
    last_purchase = _highest_in_group(purchased, steps.row)
    item_purchase = _highest_in_group(purchased, steps.row_and_item)
    step = np.arange(len(steps.row))
    opening = run_starts(steps.row)
    order = np.lexsort((-step, -item_purchase, ~opening, step != last_purchase, steps.row))
    order = order[((step <= last_purchase) | (last_purchase < 0))[order]]
    by_worth = _first_of_each_row(steps.row[order], order, steps.size, length, _NONE)

    # Every prefix of that order, back in the order of time. The longest that fits is the target.
    cuts = np.sort(np.where(np.tri(length, dtype=bool), by_worth[:, None], _NONE), -1)
    kept = cuts != _NONE
    cuts = np.where(kept, cuts, 0)
    action = steps.action[cuts]
    sizes = (kept * (1 + run_starts(action))).sum(-1)
    best = np.arange(steps.size), (sizes < length).sum(-1) - 1
    items = steps.token[cuts[best]]
    written = as_runs(items, action[best], kept[best], run_starts(action[best]), length)
    (buying,) = (written == FIRST_ACTION + steps.purchase).any(-1).nonzero()
    written[buying, sizes[best][buying]] = EOS
    return written


def session_items(
    steps: Sessions, most: int
) -> tuple[Int[np.ndarray, "B most"], Bool[np.ndarray, "B most"]]:
    """Each session's distinct items, purchases first and then the latest, and which were bought."""
    bought = steps.action == steps.purchase
    order = np.lexsort((-np.arange(len(bought)), ~bought, steps.row))
    _, first = np.unique(steps.row_and_item[order], return_index=True)
    order = order[np.sort(first)]
    return (
        _first_of_each_row(steps.row[order], steps.token[order], steps.size, most, PAD),
        _first_of_each_row(steps.row[order], bought[order], steps.size, most, False),
    )


def _highest_in_group(values: Column, group: Column) -> Column:
    _, number = np.unique(group, return_inverse=True)
    highest = np.full(len(values), -1)
    np.maximum.at(highest, number, values)
    return highest[number]


def _first_of_each_row(
    row: Column, values: np.ndarray, rows: int, width: int, fill: int
) -> np.ndarray:
    column = np.arange(len(row)) - np.searchsorted(row, row)
    grid = np.full((rows, width), fill, values.dtype)
    grid[row[column < width], column[column < width]] = values[column < width]
    return grid
