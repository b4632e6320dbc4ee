"""Statistics of the real visits in a shop's log, where a visit is one user's events on one day."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from recpilot_jax.data.timeline import run_starts
from recpilot_jax.errors import require
from recpilot_jax.simulation.splits import visit_numbers
from recpilot_jax.simulation.world import PURCHASE, Interactions, Numbers, Part, World


class RealVisits(NamedTuple):
    """A table with a row for each real visit (one user's events on one day), by user and day."""

    user: Numbers
    day: Numbers
    items: Numbers
    """The number of different items that the visit looked at or bought."""
    bought: Numbers
    bought_again: Numbers
    """How many of the visit's purchases the user also made in the log's non-held-out part."""
    spend: Float[np.ndarray, "_"]

    def only(self, rows: Any) -> "RealVisits":
        return RealVisits(*(column[rows] for column in self))


def visits_of(world: World, pairs: Interactions) -> RealVisits:
    assert world.price_list
    days, is_bought = world.days(pairs.time), pairs.action == PURCHASE
    visit = visit_numbers(pairs.user, days)
    again = is_bought & were_bought(world, pairs.user, pairs.item)
    counted = (np.bincount(visit, x).astype(int) for x in (None, is_bought, again))
    spend = np.bincount(visit, is_bought * world.price_list.prices[pairs.item])
    starts = run_starts(visit)
    return RealVisits._make([pairs.user[starts], days[starts], *counted, spend])


def were_bought(world: World, user: Numbers, item: Numbers) -> Bool[np.ndarray, "_"]:
    """Returns whether each `user[i]` bought `item[i]` in the log's part that is not held out."""
    bought, items = world.past.only(world.past.action == PURCHASE), len(world.item_ids)
    return np.isin(user * items + item, bought.user * items + bought.item)


def return_window(world: World) -> int:
    """Returns the median days between a user's visits. A visit within so many days is a return."""
    user, day = _all_visits(world)
    gaps = np.diff(day)[np.diff(user) == 0]
    require(len(gaps) > 0, "No user of the log visits on two days, so none could come back.")
    return int(np.median(gaps))


def coming_back(
    world: World, visits: RealVisits, *, before_the_test: bool = False
) -> Float[np.ndarray, "_"]:
    """Returns 1 for each visit whose user is back within the median gap between visits, else 0.

    It is NaN if the log ends too soon to tell. With `before_the_test`, a log that is split by time
    is taken to end where its test days begin.
    """
    (user, day), days = _all_visits(world), return_window(world)
    last = day.max()
    if before_the_test and world.by_time:
        last = world.days(world.parts[Part.TEST].time).min() - 1
    keys, own = (u * 2**20 + d for u, d in ((user, day), (visits.user, visits.day)))
    later = np.searchsorted(keys, own + days, "right") - np.searchsorted(keys, own, "right")
    return np.where(visits.day + days <= last, later > 0, np.nan)


def _all_visits(world: World) -> tuple[Numbers, Numbers]:
    days = world.days(world.pairs.time)
    starts = run_starts(visit_numbers(world.pairs.user, days))
    return world.pairs.user[starts], days[starts]
