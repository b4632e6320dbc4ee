"""The hidden state of the made-up shoppers: their tastes, what they own and what they need next."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.data.demo_shop.products import (
    ADD_ONS,
    BRANDS,
    DAYS,
    IS_SUPPLY,
    KIND_OF_ADD_ON,
    KINDS,
    LASTS,
    MODELS_OF_A_KIND,
    Products,
)

NONE = -1
SHORTLIST = 6
EARLY_SHARE, EARLY_DAYS = 0.55, 120
"""This share of the shoppers first come within these days, and the others at any time."""
MEAN_STAY = 2500
"""The mean number of days until a shopper stops coming."""
OWNS_ALREADY = 0.3
"""The chance that a household starts with an appliance of a kind, which the log does not show."""
BUYS_SUPPLY_HERE, WANTS_ACCESSORY = 0.55, 0.55


class Households(NamedTuple):
    """Everything that decides some shoppers' next visits, apart from those visits' random draws."""

    shopper: Int[np.ndarray, "N"]
    day: Int[np.ndarray, "N"]
    """The day of the next visit."""
    last_day: Int[np.ndarray, "N"]

    budget: Float[np.ndarray, "N"]
    """The grade of product that the household prefers."""
    brand: Int[np.ndarray, "N"]
    thrift: Float[np.ndarray, "N"]
    """The weight of energy efficiency."""
    pace: Float[np.ndarray, "N"]
    """How fast supplies are used, where 1 is typical."""
    wants: Bool[np.ndarray, "N add_ons"]
    """Whether the household would buy an add-on at this shop, if its appliance took one."""

    owned: Int[np.ndarray, "N kinds"]
    """The household's appliance of each kind, or `NONE`."""
    has_bought: Bool[np.ndarray, "N kinds"]
    latest_brand: Int[np.ndarray, "N"]
    """The brand of the last appliance that was bought here, or `NONE`."""
    usual: Int[np.ndarray, "N add_ons"]
    """The product of each add-on that was chosen last, or `NONE`."""
    due: Float[np.ndarray, "N add_ons"]
    """The day on which each add-on is next needed, or infinity."""

    kind: Int[np.ndarray, "N"]
    """The kind of appliance that is compared now or next. With `NONE`, the visit draws one."""
    compares_on: Float[np.ndarray, "N"]
    """The day of the next visit that compares appliances, or infinity."""
    visits_left: Int[np.ndarray, "N"]
    """The visits until the shopper decides, or 0 if no comparison is under way."""
    shortlist: Int[np.ndarray, "N shortlist"]
    liking: Float[np.ndarray, "N shortlist"]

    def take(self, rows: Int[np.ndarray, "M"]) -> "Households":
        """Returns a copy of the given rows."""
        return Households._make(column.take(rows, axis=0) for column in self)


def new_households(
    products: Products, shoppers: Int[np.ndarray, "N"], random: np.random.Generator
) -> Households:
    """Draws the shoppers' state before their first visit, at which they compare appliances."""
    size, kinds, add_ons = len(shoppers), len(KINDS), len(ADD_ONS)
    day = random.integers(np.where(random.random(size) < EARLY_SHARE, EARLY_DAYS, DAYS))
    pace = random.lognormal(0, 0.35, size)
    wants = random.random((size, add_ons)) < np.where(IS_SUPPLY, BUYS_SUPPLY_HERE, WANTS_ACCESSORY)
    models = MODELS_OF_A_KIND * np.arange(kinds) + random.integers(
        0, MODELS_OF_A_KIND, (size, kinds)
    )
    owned = np.where(random.random((size, kinds)) < OWNS_ALREADY, models, NONE).astype(np.int16)
    served = owned[:, KIND_OF_ADD_ON]
    uses = wants & (served != NONE) & products.takes[served, np.arange(add_ons)]
    left = LASTS / pace[:, None] * random.uniform(0.05, 1, (size, add_ons))
    return Households(
        shopper=shoppers,
        day=day,
        last_day=np.minimum(day + random.exponential(MEAN_STAY, size).astype(int), DAYS - 1),
        budget=random.random(size),
        brand=random.integers(len(BRANDS), size=size),
        thrift=random.random(size),
        pace=pace,
        wants=wants,
        owned=owned,
        has_bought=np.zeros((size, kinds), bool),
        latest_brand=np.full(size, NONE),
        usual=np.full((size, add_ons), NONE, np.int16),
        due=np.where(uses, day[:, None] + left, np.inf).astype(np.float32),
        kind=np.full(size, NONE),
        compares_on=day.astype(np.float32),
        visits_left=np.zeros(size, int),
        shortlist=np.full((size, SHORTLIST), NONE, np.int16),
        liking=np.zeros((size, SHORTLIST), np.float32),
    )
