"""The items that a catalogue no longer lists, and the check that it is not merely partial."""

from collections.abc import Collection, Mapping

import numpy as np

from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require

RECENT_DAYS = 14
MOST_UNLISTED_SALES = 0.25


def recent_sales(dataset: Dataset) -> dict[str, int]:
    """Counts the sessions that bought each item, in the last days on which the log has a sale."""
    timeline = dataset.timeline
    (bought,) = (timeline.action == dataset.purchase).nonzero()
    days = timeline.day[bought]
    recent = bought if dataset.format.sequences else bought[days > days.max() - RECENT_DAYS]
    items, sales = np.unique(timeline.item[recent], return_counts=True)
    return {dataset.item_ids[item]: n for item, n in zip(items, sales.tolist(), strict=True)}


def require_whole_catalogue(unlisted: Collection[str], sales: Mapping[str, int]) -> None:
    """Refuses a catalogue whose `unlisted` items have much of the recent `sales`."""
    missed = {item: sales[item] for item in unlisted if item in sales}
    share = sum(missed.values()) / max(sum(sales.values()), 1)
    require(
        share <= MOST_UNLISTED_SALES,
        f"The catalogue lacks {len(unlisted):,} item(s) that have {share:.0%} of the recent sales, "
        f"such as {max(missed, key=missed.__getitem__, default='')!r:.80}, so it may be partial. "
        "Give --unlisted_items keep if they are still on sale, or --unlisted_items bar if they are "
        "not.",
    )
