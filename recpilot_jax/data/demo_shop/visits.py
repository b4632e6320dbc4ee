"""The rules by which the made-up shoppers shop. Each step is one visit of many shoppers at once.

A shopper comes to compare appliances, or because an add-on is due. A comparison takes one to three
visits, and mostly ends in a purchase. The new appliance then needs its own accessories and
supplies, and may lead to its complement. Nobody buys a kind of appliance twice.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.data.config import ACTIONS
from recpilot_jax.data.demo_shop.households import NONE, SHORTLIST, Households, new_households
from recpilot_jax.data.demo_shop.products import (
    APPLIANCES,
    CHOICES,
    FITS_BRAND,
    IS_SUPPLY,
    KIND_OF_ADD_ON,
    KINDS,
    LASTS,
    MODELS_OF_A_KIND,
    Products,
)
from recpilot_jax.data.timeline import Rows

CLICK, FAVORITE, CART, PURCHASE = range(len(ACTIONS))
SHOPPERS_IN_A_BLOCK = 20_000

COMPLEMENTS = {
    "fridge": ("freezer", 0.5),
    "washing machine": ("tumble dryer", 0.65),
    "tumble dryer": ("washing machine", 0.3),
    "dishwasher": ("oven", 0.4),
    "oven": ("microwave", 0.5),
}
"""The kind of appliance that a purchase leads to within weeks, and the chance that it does."""
PEAK_DAYS = {"fridge": 200, "freezer": 220, "tumble dryer": 330, "oven": 320, "vacuum cleaner": 100}
"""The day of the year on which a seasonal kind is most wanted."""
VISITS_TO_DECIDE = {1: 0.15, 2: 0.5, 3: 0.35}
MEAN_DAYS_BETWEEN_APPLIANCES = 190
BUYS_APPLIANCE, BUYS_ADD_ON = 0.9, 0.85
"""The chances that a comparison, and a look at a needed add-on, end in a purchase at this shop."""
BOUGHT_WITH_APPLIANCE = 0.3
"""The chance that a new appliance's add-on is needed at once, and not in the next weeks."""
MEAN_DAYS_EARLY = 12
"""A shopper who is here anyway also restocks the supplies that run out within about these days."""
RECONSIDERS = 0.2
"""The chance that a shopper chooses among the makers again, and does not just reorder."""

_FOLLOWS = [COMPLEMENTS.get(name, (name, 0.0)) for name in KINDS]
_COMPLEMENT = np.array([list(KINDS).index(name) for name, _ in _FOLLOWS])
_COMPLEMENT_CHANCE = np.array([chance for _, chance in _FOLLOWS])
_PEAK_DAY = np.array([PEAK_DAYS.get(name, 0) for name in KINDS])
_SEASONALITY = np.array([0.6 * (name in PEAK_DAYS) for name in KINDS])


class Events(NamedTuple):
    row: Int[np.ndarray, "events"]
    """The shopper's row in `Households`."""
    item: Int[np.ndarray, "events"]
    """The index in `Products`."""
    action: Int[np.ndarray, "events"]


class Visits(NamedTuple):
    """One visit of each of some shoppers: their state before it, and what they did."""

    households: Households
    events: Events


def blocks_of_visits(products: Products, seed: int, shoppers: int) -> Iterator[Iterator[Visits]]:
    """Yields all the visits of each block of shoppers: first visits, then second ones and so on."""
    for block, first in enumerate(range(0, shoppers, SHOPPERS_IN_A_BLOCK)):
        numbers = np.arange(first, min(first + SHOPPERS_IN_A_BLOCK, shoppers))
        yield _all_visits(products, numbers, np.random.default_rng([seed, 2, block]))


def _all_visits(
    products: Products, shoppers: Rows, random: np.random.Generator
) -> Iterator[Visits]:
    households = new_households(products, shoppers, random)
    while len(households.shopper):
        events, after = visit(products, households, random)
        yield Visits(households, events)
        households = after.take(np.flatnonzero(after.day <= after.last_day))


def visit(
    products: Products, households: Households, random: np.random.Generator
) -> tuple[Events, Households]:
    """Draws each shopper's next visit. Returns the events, by row and in order, and the new state.

    Every visit has an event, and its purchases come last.
    """
    state = Households._make(column.copy() for column in households)
    parts = [*_compare(products, state, random), *_restock(products, state, random)]
    row, item, action = map(np.concatenate, zip(*parts, strict=True))
    order = np.argsort(2 * row + (action == PURCHASE), kind="stable")
    needed = np.ceil(np.minimum(state.compares_on, state.due.min(axis=1)))
    state.day[:] = np.clip(needed, state.day + 1, state.last_day + 1)
    return Events(row[order], item[order], action[order]), state


def _compare(products: Products, state: Households, random: np.random.Generator) -> list[Events]:
    """Shows two or three of their shortlist to the shoppers who came to compare appliances."""
    rows = np.flatnonzero(state.compares_on <= state.day)
    _make_shortlists(products, state, rows[state.visits_left[rows] == 0], random)
    state.visits_left[rows] -= 1
    size, shortlist, liking = len(rows), state.shortlist[rows], state.liking[rows]
    each, decides = np.arange(size), state.visits_left[rows] == 0

    viewed = random.random((size, SHORTLIST)).argsort(axis=1)[:, :3]
    is_viewed = np.arange(3) < random.integers(2, 4, (size, 1))
    views = _events(rows[:, None], shortlist[each[:, None], viewed], CLICK, is_viewed)
    best = viewed[each, np.where(is_viewed, liking[each[:, None], viewed], -np.inf).argmax(axis=1)]
    saves = ~decides & (random.random(size) < 0.5)
    saved = _events(rows, shortlist[each, best], random.choice([FAVORITE, CART], size), saves)
    chosen = shortlist[each, (liking + random.gumbel(0, 0.4, liking.shape)).argmax(axis=1)]
    buys = decides & (random.random(size) < BUYS_APPLIANCE)

    state.compares_on[rows] = state.day[rows] + random.integers(1, 4, size)
    _install(products, state, rows[buys], chosen[buys], random)
    _plan_next_appliance(state, rows[decides], buys[decides], random)
    return [views, saved, *(_events(rows, chosen, x, buys) for x in (CLICK, CART, PURCHASE))]


def _make_shortlists(
    products: Products, state: Households, rows: Rows, random: np.random.Generator
) -> None:
    """Starts a comparison: of the planned kind, or else of one that the season suggests."""
    day = state.day[rows, None]
    demand = _SEASONALITY * np.cos(2 * np.pi * (day - _PEAK_DAY) / 365)
    drawn = _draw(np.where(state.has_bought[rows], -np.inf, demand), random)
    state.kind[rows] = np.where(state.kind[rows] == NONE, drawn, state.kind[rows])
    models = MODELS_OF_A_KIND * state.kind[rows, None] + np.arange(MODELS_OF_A_KIND)
    liking = liking_of(products, state.take(rows), models) + random.gumbel(0, 0.5, models.shape)
    best = np.argsort(-liking, axis=1)[:, :SHORTLIST]
    state.shortlist[rows] = np.take_along_axis(models, best, axis=1)
    state.liking[rows] = np.take_along_axis(liking, best, axis=1)
    visits, chances = zip(*VISITS_TO_DECIDE.items(), strict=True)
    state.visits_left[rows] = random.choice(visits, len(rows), p=chances)


def liking_of(
    products: Products, state: Households, models: Int[np.ndarray, "N models"]
) -> Float[np.ndarray, "N models"]:
    """Returns how much each household likes some appliances, before any random whim."""
    brand = products.brand[models]
    return (
        products.appeal[state.day[:, None] // 7, models]
        - 6 * np.abs(products.grade[models] - state.budget[:, None])
        + 1.5 * (brand == state.brand[:, None])
        + 0.75 * (brand == state.latest_brand[:, None])
        + state.thrift[:, None] * products.efficiency[models]
    )


def _install(
    products: Products, state: Households, rows: Rows, bought: Rows, random: np.random.Generator
) -> None:
    """Gives households their new appliances, whose add-ons replace those of the old ones."""
    kind = state.kind[rows]
    state.owned[rows, kind], state.has_bought[rows, kind] = bought, True
    state.latest_brand[rows] = products.brand[bought]
    place, add_on = np.nonzero(kind[:, None] == KIND_OF_ADD_ON)
    row, size = rows[place], len(place)
    is_needed = state.wants[row, add_on] & products.takes[bought[place], add_on]
    delay = random.integers(3, 25, size) * (random.random(size) >= BOUGHT_WITH_APPLIANCE)
    still_fits = ~FITS_BRAND[add_on] & np.isfinite(state.due[row, add_on])
    due = np.where(still_fits, state.due[row, add_on], state.day[row] + delay)
    state.due[row, add_on] = np.where(is_needed, due, np.inf)


def _plan_next_appliance(
    state: Households, rows: Rows, has_bought: Bool[np.ndarray, "B"], random: np.random.Generator
) -> None:
    """Schedules the next comparison: of a complement within weeks, or else months later."""
    size, kind = len(rows), state.kind[rows]
    follows = has_bought & (random.random(size) < _COMPLEMENT_CHANCE[kind])
    follows &= ~state.has_bought[rows, _COMPLEMENT[kind]]
    state.kind[rows] = np.where(follows, _COMPLEMENT[kind], NONE)
    later = np.where(follows, 0, random.exponential(MEAN_DAYS_BETWEEN_APPLIANCES, size))
    day = state.day[rows] + random.integers(7, 40, size) + later
    state.compares_on[rows] = np.where(state.has_bought[rows].all(axis=1), np.inf, day)


def _restock(products: Products, state: Households, random: np.random.Generator) -> list[Events]:
    """Shows shoppers the add-ons that they need. What they do not buy here, they buy elsewhere."""
    early = random.exponential(MEAN_DAYS_EARLY, (len(state.day), 1)) * IS_SUPPLY
    row, add_on = np.nonzero(state.due <= state.day[:, None] + early)
    size, first, usual = len(row), APPLIANCES + CHOICES * add_on, state.usual[row, add_on]
    fitting = first + products.brand[state.owned[row, KIND_OF_ADD_ON[add_on]]]
    item = np.where(FITS_BRAND[add_on], fitting, usual)

    chooses = ~FITS_BRAND[add_on] & ((usual == NONE) | (random.random(size) < RECONSIDERS))
    chooser, offered = row[chooses, None], first[chooses, None] + np.arange(CHOICES)
    liking = products.appeal[state.day[chooser] // 7, offered]
    liking -= 4 * np.abs(products.grade[offered] - state.budget[chooser])
    liking += 2 * np.log(state.pace[chooser]) * products.packs[offered]
    compared, item[chooses] = (first[chooses] + _draw(liking, random) for _ in range(2))
    buys = random.random(size) < BUYS_ADD_ON

    lasts = LASTS[add_on] * products.packs[item] / state.pace[row] * random.lognormal(0, 0.15, size)
    state.due[row, add_on] = np.maximum(state.due[row, add_on], state.day[row]) + lasts
    state.usual[row, add_on] = item
    return [
        _events(row[chooses], compared, CLICK, compared != item[chooses]),
        _events(row, item, CLICK, np.True_),
        *(_events(row, item, action, buys) for action in (CART, PURCHASE)),
    ]


def _draw(logits: Float[np.ndarray, "B options"], random: np.random.Generator) -> Rows:
    """Samples one option for each row, from the softmax of its logits."""
    return (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def _events(
    row: Int[np.ndarray, "..."],
    item: Int[np.ndarray, "..."],
    action: Int[np.ndarray, "..."] | int,
    happens: Bool[np.ndarray, "..."] | np.bool_,
) -> Events:
    """Broadcasts the arguments together, and returns the events that happen."""
    *columns, kept = np.broadcast_arrays(row, item, action, happens)
    return Events._make(column[kept] for column in columns)
