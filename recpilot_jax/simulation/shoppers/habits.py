"""Fits how a shop's simulated customers buy items again, buy new items and come back.

An item's rate is its expected count in one basket. Rates are Poisson regressions on counts from the
user's history, with the validation part as the target.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int
from sklearn.linear_model import PoissonRegressor

from recpilot_jax.errors import require
from recpilot_jax.simulation.real_visits import RealVisits, coming_back, visits_of
from recpilot_jax.simulation.shoppers import tastes
from recpilot_jax.simulation.shoppers.tastes import SHRINK, DotProduct
from recpilot_jax.simulation.world import PURCHASE, Interactions, Numbers, Part, World

MOST_OWN, MOST_CELLS = 1024, 2**25
"""Caps on the history items kept per user, and over all users. The likeliest rebuys are kept."""
NO_ITEM = 2**30

PerUser = Float[Any, "users"]


class Habits(NamedTuple):
    """Every user's fitted shopping behaviour."""

    own_items: Int[Any, "users M"]
    """The items of the user's history in ascending order, padded with `NO_ITEM`."""
    own_rates: Float[Any, "users M"]
    popularity: Float[Any, "items"]
    """The share of first purchases that goes to each item."""
    taste: DotProduct
    """For a user and an item new to them, log(expected purchases per basket / `popularity`)."""
    basket: PerUser
    """Each user's mean number of items bought in a visit with a purchase."""
    dispersion: float
    """The shape of the negative binomial of basket sizes. A smaller one gives more variance."""
    conversion: PerUser
    browsing: PerUser
    """Each user's mean number of items that they look at in a visit and do not buy."""
    comes_back: PerUser
    prices: Float[Any, "items"]
    usual_spend: float


def fit_habits(world: World, *, knows_whole_past: bool = True) -> Habits:
    """Fits each user's buying habits to the split of the log that is reserved for the simulator.

    With `knows_whole_past`, the split that recommenders train on is used too.
    """
    assert world.price_list
    past = world.past if knows_whole_past else world.parts[Part.SHOPPER]
    held = world.parts[Part.VALIDATION]
    visits, held_visits = visits_of(world, past), visits_of(world, held)
    buying, held_buying = (x.only(x.bought > 0) for x in (visits, held_visits))
    require(
        min(len(buying.user), len(held_buying.user)) >= 10,
        f"The log is too small to fit a shop's shoppers. It has {len(buying.user)} visits with a "
        f"purchase to learn from and {len(held_buying.user)} to validate on, and needs 10 of each.",
    )
    baskets, held_baskets = (world.by_user(x.user) for x in (buying, held_buying))
    size = _shrunk_mean(world, buying.user, buying.bought)
    own, own_features = _own_features(world, past, buying, size)

    bought = held.only(held.action == PURCHASE)
    place = _places(world, own, bought)
    again = np.bincount(place[place >= 0], minlength=len(own.user))
    rates = _poisson(own_features, again, held_baskets[own.user])

    first_times = world.by_user(own.user) / (size * (baskets + 1))
    of_user = np.log(np.c_[size, first_times + 0.01, baskets + 1])
    new = bought.only(place < 0)
    new_rate = _poisson(of_user, world.by_user(new.user), held_baskets)
    extra = world.by_user(held_buying.user, held_buying.bought - 1)
    basket = 1 + _poisson(np.log(np.c_[size - 0.99, baskets + 1]), extra, held_baskets)
    popularity, taste = _new_items(world, own, new, new_rate)
    return Habits(
        *_by_rows(world, own, rates),
        popularity,
        taste,
        basket.astype(np.float32),
        _dispersion(held_buying.bought - 1, basket[held_buying.user] - 1),
        _shrunk_mean(world, visits.user, visits.bought > 0),
        _shrunk_mean(world, visits.user, visits.items - visits.bought),
        _return_chances(world, visits, held_visits),
        world.price_list.prices,
        float(buying.spend.mean()),
    )


def _shrunk_mean(world: World, user: Numbers, values: Any) -> PerUser:
    totals, counts = world.by_user(user, values), world.by_user(user)
    return ((totals + values.mean()) / (counts + 1)).astype(np.float32)


def _places(world: World, own: Interactions, pairs: Interactions) -> Numbers:
    """Returns for each (user, item) in `pairs` its index in the sorted table `own`, or -1."""
    keys, wanted = (x.user * len(world.item_ids) + x.item for x in (own, pairs))
    places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
    return np.where(keys[places] == wanted, places, -1)


def _own_features(
    world: World, past: Interactions, buying: RealVisits, size: PerUser
) -> tuple[Interactions, Float[np.ndarray, "pairs F"]]:
    """Returns each user's distinct items, and the features that predict buying them again."""
    own, days = past.distinct(), world.days(past.time)
    place, is_bought = _places(world, own, past), past.action == PURCHASE
    half_life = max(np.ptp(days), 1) / 6

    def recency(day: Numbers) -> Float[np.ndarray, "_"]:
        return np.exp2((day - days.max()) / half_life)

    visits = world.by_user(buying.user)[own.user] + 1
    lately = world.by_user(buying.user, recency(buying.day))[own.user] + 0.5
    times, recent, looks = (
        np.bincount(place, weights, len(own.user))
        for weights in (is_bought, is_bought * recency(days), ~is_bought * recency(days))
    )
    repeats = (times - 1).clip(0)
    usual = (repeats.sum() + 1) / (times.sum() + 1)
    # An item's rate of repeats leaves out this user's repeats, which are other features.
    by_others = [np.bincount(own.item, x)[own.item] - x for x in (repeats, times)]
    repeat_rate = (by_others[0] + SHRINK * usual) / (by_others[1] + SHRINK)
    counts = times + 0.5, recent + 0.05, looks + 0.05, visits, lately, repeat_rate, size[own.user]
    return own, np.c_[np.log(np.stack(counts, 1)), times > 0, times > 1]


def _poisson(
    features: Float[np.ndarray, "N F"], counts: Float[np.ndarray, "N"], baskets: Any
) -> Float[np.ndarray, "N"]:
    """Fits a Poisson regression of `counts` per basket, and returns each example's fitted rate."""
    if not counts.any():
        return np.full(len(counts), 1e-6)
    rows, centred = baskets > 0, features - features.mean(0)
    model = PoissonRegressor(alpha=1 / baskets.sum(), solver="newton-cholesky")
    return model.fit(centred[rows], counts[rows] / baskets[rows], baskets[rows]).predict(centred)


def _new_items(
    world: World, own: Interactions, new: Interactions, new_rate: PerUser
) -> tuple[Float[np.ndarray, "items"], DotProduct]:
    """Fits first purchases: each item's popularity, and each user's log-rate relative to that.

    `own` has the users' past items, `new` their held-out first purchases, which are contrasted with
    negatives drawn by popularity, and `new_rate` each user's new items per basket.
    """
    rng, users = np.random.default_rng(world.seed), np.arange(len(world.user_ids))
    counts = world.counts(own) + 0.2 * (np.arange(len(world.item_ids)) < world.logged_items)
    popularity = counts / counts.sum()
    features = tastes.taste_features(world, world.parts[Part.SHOPPER].distinct())
    negatives = rng.choice(len(counts), len(new.item), p=popularity)
    taste = tastes.contrast(features, new, new.user, negatives)
    drawn = rng.choice(len(counts), 256, p=popularity)
    mean = np.exp(taste.users[users] @ taste.items[drawn].T).mean(1)
    ones = np.ones(len(counts))
    scaled = DotProduct(np.c_[taste.users, np.log(new_rate / mean)], np.c_[taste.items, ones])
    return popularity.astype(np.float32), DotProduct(*(x.astype(np.float32) for x in scaled))


def _by_rows(
    world: World, own: Interactions, rates: Float[np.ndarray, "pairs"]
) -> tuple[Int[np.ndarray, "users M"], Float[np.ndarray, "users M"]]:
    """Returns padded arrays of each user's past items likeliest to be rebought, and their rates."""
    users = len(world.user_ids)
    width = int(min(np.bincount(own.user).max(), MOST_OWN, max(MOST_CELLS // users, 16)))
    rank = np.arange(len(rates)) - own.user.searchsorted(own.user)
    kept = np.sort(np.lexsort((-rates, own.user))[rank < width])
    user = own.user[kept]
    cells = user, np.arange(len(user)) - user.searchsorted(user)
    items, table = np.full((users, width), NO_ITEM, np.int32), np.zeros((users, width), np.float32)
    items[cells], table[cells] = own.item[kept], rates[kept].clip(max=0.95)
    return items, table


def _dispersion(counts: Numbers, means: Float[np.ndarray, "_"]) -> float:
    """Returns the shape of a negative binomial that has the counts' variance about `means`."""
    excess = ((counts - means) ** 2 - means).sum() / (means**2).sum()
    return float(1 / np.clip(excess, 0.01, 10))


def _return_chances(world: World, visits: RealVisits, held: RealVisits) -> PerUser:
    """Returns each user's smoothed chance of coming back after a visit, without the test split."""
    both = RealVisits._make(map(np.concatenate, zip(visits, held, strict=True)))
    came_back = coming_back(world, both, before_the_test=True)
    known = ~np.isnan(came_back)
    require(bool(known.any()), "The log is too short to tell whether its shoppers come back.")
    return _shrunk_mean(world, both.user[known], came_back[known]).clip(0.01, 0.99)
