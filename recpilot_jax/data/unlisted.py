"""Checks that the items missing from a catalogue are discontinued, and not just left out."""

from collections.abc import Collection, Mapping

import numpy as np

from recpilot_jax.data.store import Dataset
from recpilot_jax.errors import require

RECENT_DAYS = 14
MOST_UNLISTED_SALES = 0.25


def recent_sales(dataset: Dataset) -> dict[str, int]:
    """Counts each item's purchases in the `RECENT_DAYS` days up to the log's last purchase."""
    timeline = dataset.timeline
    (bought,) = (timeline.action == dataset.purchase).nonzero()
    days = timeline.day[bought]
    recent = bought if dataset.format.sequences else bought[days > days.max() - RECENT_DAYS]
    items, sales = np.unique(timeline.item[recent], return_counts=True)
    return {dataset.item_ids[item]: n for item, n in zip(items, sales.tolist(), strict=True)}


def require_whole_catalogue(unlisted: Collection[str], sales: Mapping[str, int]) -> None:
    """Raises if the items that the catalogue lacks have a large share of the recent `sales`."""
    missed = {item: sales[item] for item in unlisted if item in sales}
    share = sum(missed.values()) / max(sum(sales.values()), 1)
    require(
        share <= MOST_UNLISTED_SALES,
        f"The catalogue lacks {len(unlisted):,} item(s) that have {share:.0%} of the recent sales, "
        f"such as {max(missed, key=missed.__getitem__, default='')!r:.80}, so it may be partial. "
        "Give --unlisted_items keep if they are still on sale, or --unlisted_items bar if they are "
        "not.",
    )
