"""The session that the decoder learns to write, and the items that the rewards compare with."""

import numpy as np
from jaxtyping import Bool, Int

from recpilot_jax.data.timeline import Column, Rows, Timeline, as_runs, run_starts
from recpilot_jax.tokens import EOS, PAD, PURCHASE, Tokens

_NONE = np.iinfo(np.int64).max


def targets(
    timeline: Timeline, start: Rows, end: Rows, tokens: Tokens, length: int
) -> Int[np.ndarray, "B length"]:
    """Each session as action runs, up to its last purchase, with EOS if it has one.

    Of a session that is too long, steps are kept in this order: the last purchase, the opening
    step, each bought item's steps (the latest item first), and then the latest of the rest.
    """
    row, step = timeline.known_steps(start, end)
    purchased = np.where(timeline.action[step] == PURCHASE, step, -1)
    last_purchase = _highest_in_group(purchased, row)
    leads = (step <= last_purchase) | (last_purchase < 0)
    row, step, purchased, last_purchase = (x[leads] for x in (row, step, purchased, last_purchase))

    item_purchase = _highest_in_group(purchased, row * tokens.num_items + timeline.item[step])
    order = np.lexsort((-step, -item_purchase, ~run_starts(row), step != last_purchase, row))
    by_worth = _first_of_each_row(row, step[order], len(start), length, _NONE)

    # Every prefix of that order, back in the order of time. The longest that fits is the target.
    cuts = np.sort(np.where(np.tri(length, dtype=bool), by_worth[:, None], _NONE), -1)
    kept = cuts != _NONE
    cuts = np.where(kept, cuts, 0)
    action = timeline.action[cuts]
    sizes = (kept * (1 + run_starts(action))).sum(-1)
    best = np.arange(len(start)), (sizes < length).sum(-1) - 1
    items = timeline.item[cuts[best]] + tokens.first_item
    written = as_runs(items, action[best], kept[best], run_starts(action[best]), length)
    (buying,) = (written == tokens.purchase).any(-1).nonzero()
    written[buying, sizes[best][buying]] = EOS
    return written


def session_items(
    timeline: Timeline, start: Rows, end: Rows, tokens: Tokens, most: int
) -> tuple[Int[np.ndarray, "B most"], Bool[np.ndarray, "B most"]]:
    """Each session's distinct items, purchases first and then the latest, and which were bought."""
    row, step = timeline.known_steps(start, end)
    item, bought = timeline.item[step], timeline.action[step] == PURCHASE
    order = np.lexsort((-step, ~bought, row))
    _, first = np.unique((row * tokens.num_items + item)[order], return_index=True)
    order = order[np.sort(first)]
    return (
        _first_of_each_row(row[order], item[order] + tokens.first_item, len(start), most, PAD),
        _first_of_each_row(row[order], bought[order], len(start), most, False),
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
