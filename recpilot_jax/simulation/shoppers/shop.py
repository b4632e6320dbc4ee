"""The simulated shoppers of `--shopper shop`, who come with a shopping list and spend money.

Their lists, the length of their visits and their returns are fitted to the log. A log does not say
what was shown, so the effects of a page are assumptions, in the constants here.
"""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.simulation.real_visits import were_bought
from recpilot_jax.simulation.shoppers.base import (
    BOUGHT,
    CLICKED,
    EMPTY,
    WATCHED,
    Compiled,
    ExitSurvey,
    Flags,
    Pages,
    Played,
    Reactions,
    shop_reward,
)
from recpilot_jax.simulation.shoppers.habits import Habits
from recpilot_jax.simulation.world import Numbers, World

LIFT = 2.0
"""The factor by which recommending an item multiplies a simulated shopper's rate of buying it."""
CLICK_TO_STAY, TO_COME_BACK = 1.0, 1.0
"""The log-odds that a click adds to seeing another page, and clicks on all pages to coming back."""
LONGEST_LIST = 128
ASSUMED = (
    f"Showing an item multiplies the rate at which it is bought by {LIFT:g}, and takes nothing "
    "from other items.",
    f"A click on a page adds {CLICK_TO_STAY:g} to the log-odds of looking at another.",
    f"A click on every page adds {TO_COME_BACK:g} to the log-odds of coming back.",
    "With no clicks, a shopper sees about as many items on our pages as a real visit has.",
    "A simulated purchase does not change later needs, and one who stays away is gone for good.",
)


class _Buyers(NamedTuple):
    habits: Habits
    members: Int[Any, "members"]


class _BuyerState(NamedTuple):
    """The shoppers' state during a visit."""

    listed: Int[Array, "members N"]
    """Each shopper's list: the items they would buy with no recommender, padded with -1."""
    browsed: Int[Array, "members"]
    """The number of items that each shopper would look at without buying, with no recommender."""
    keys: Array
    """A PRNG key per shopper, so that their random draw for an item is the same on any page."""
    pages: Float[Array, "members"]
    pages_clicked: Float[Array, "members"]


def _own_rates(people: _Buyers, items: Int[Array, "members N"]) -> tuple[Array, Array]:
    """Returns whether each item is in the shopper's history, and if so its purchase rate."""
    own, rates = (x[people.members] for x in (people.habits.own_items, people.habits.own_rates))
    places = jax.vmap(jnp.searchsorted)(own, items).clip(max=own.shape[1] - 1)
    return jnp.take_along_axis(own, places, 1) == items, jnp.take_along_axis(rates, places, 1)


def _rates(people: _Buyers, items: Int[Array, "members N"]) -> Float[Array, "members N"]:
    habits, (is_own, own) = people.habits, _own_rates(people, items)
    new = habits.popularity[items] * jnp.exp(habits.taste.at(people.members[:, None], items))
    return jnp.where(is_own, own, new)


@jax.jit
def _arrive(people: _Buyers, key: Array) -> _BuyerState:
    """Draws each shopping list: its size, and then items in proportion to their purchase rates."""
    habits, members, keys = people.habits, people.members, jax.random.split(key, 7)
    shape, nothing = members.shape, jnp.zeros(members.shape)
    unevenness = jax.random.gamma(keys[0], habits.dispersion, shape) / habits.dispersion
    size = 1 + jax.random.poisson(keys[1], (habits.basket[members] - 1) * unevenness)
    size *= jax.random.uniform(keys[2], shape) < habits.conversion[members]

    # The new items are a sample by popularity, weighted by taste.
    sample = *shape, LONGEST_LIST
    tried = jax.random.choice(keys[3], len(habits.prices), sample, p=habits.popularity).sort(1)
    is_unfit = _own_rates(people, tried)[0] | (tried == jnp.roll(tried, 1, 1))
    taste = jnp.exp(habits.taste.at(members[:, None], tried))
    new = taste * ~is_unfit / (~is_unfit).sum(1, keepdims=True).clip(1)
    # An item can be drawn only once, so a likely one needs more weight than its rate.
    weights = jnp.hstack([-jnp.log1p(-habits.own_rates[members]), new])
    noisy = jnp.log(weights) + jax.random.gumbel(keys[4], weights.shape)
    best, places = jax.lax.top_k(noisy, LONGEST_LIST)
    items = jnp.take_along_axis(jnp.hstack([habits.own_items[members], tried]), places, 1)
    is_listed = (jnp.arange(LONGEST_LIST) < size[:, None]) & (best > -jnp.inf)

    browsed = jax.random.poisson(keys[5], habits.browsing[members])
    listed, item_keys = jnp.where(is_listed, items, EMPTY), jax.random.split(keys[6], len(members))
    return _BuyerState(listed, jnp.maximum(browsed, size == 0), item_keys, nothing, nothing)


@jax.vmap
@functools.partial(jax.vmap, in_axes=(None, 0))
def _item_draws(key: Array, item: Int[Array, ""]) -> Float[Array, ""]:
    return jax.random.uniform(jax.random.fold_in(key, item))


@jax.jit
def _look(
    people: _Buyers,
    visit: _BuyerState,
    key: Array,
    present: Bool[Array, "members"],
    pages: Int[Array, "members slots"],
) -> tuple[_BuyerState, dict[str, Array]]:
    """Samples every shopper's clicks and purchases on a page, and whether they then leave."""
    habits, members = people.habits, people.members
    shown, draws = (pages >= 0) & present[:, None], _item_draws(visit.keys, pages)
    buying = (habits.conversion * habits.basket)[members]
    rate = _rates(people, pages) * habits.conversion[members, None]
    looking = LIFT * rate * (habits.browsing[members] / buying)[:, None]
    is_listed = shown & (pages[..., None] == visit.listed[:, None]).any(-1)
    prompted = (shown & ~is_listed) * -jnp.expm1((1 - LIFT) * rate)
    buy = is_listed | (draws < prompted)
    click = buy | (shown & (draws < -jnp.expm1((1 - LIFT) * rate - looking)))

    usual_pages = jnp.maximum((buying + habits.browsing[members]) / pages.shape[1], 1.25)
    stays = jax.nn.sigmoid(jnp.log(usual_pages - 1) + CLICK_TO_STAY * click.any(1))
    leaves = present & (jax.random.uniform(key, stays.shape) > stays)
    visit = visit._replace(
        pages=visit.pages + present, pages_clicked=visit.pages_clicked + click.any(1)
    )
    return visit, {"click": click, "buy": buy, "prompted": prompted, "leaves": leaves}


def _return_chance(people: _Buyers, visit: _BuyerState) -> Float[Array, "members"]:
    usual = jax.scipy.special.logit(people.habits.comes_back[people.members])
    return jax.nn.sigmoid(usual + TO_COME_BACK * visit.pages_clicked / visit.pages.clip(1))


class ShopShoppers(Compiled):
    """A shop's simulated customers, who buy and come back at rates fitted to the real log."""

    def __init__(self, members: Numbers, habits: Habits, seed: int) -> None:
        self.members, self.habits = members, habits
        self.people = jax.device_put(_Buyers(habits, members))
        self.start(seed)

    def arrive(self) -> None:
        super().arrive()
        self._visit = _arrive(self.people, self._next_key())

    def look(self, present: Flags, pages: Pages) -> Reactions:
        self._visit, found = _look(self.people, self._visit, self._next_key(), present, pages)
        reactions = Reactions.none(pages)
        reactions.did[..., CLICKED] = reactions.did[..., WATCHED] = found["click"]
        reactions.did[..., BOUGHT], reactions.leaves[:] = found["buy"], found["leaves"]
        return reactions

    def depart(self, came: Flags) -> ExitSurvey:
        pleased = np.asarray(self._visit.pages_clicked / self._visit.pages.clip(1))
        comes_back = self._return_draws < np.asarray(_return_chance(self.people, self._visit))
        return ExitSurvey(1 + 9 * pleased, came & comes_back, {})

    def checkout(
        self, world: World, pages: Pages, did: Bool[np.ndarray, "members slots kinds"]
    ) -> tuple[dict[str, Any], Pages]:
        """Returns each shopper's spend and basket counts, and planned purchases not recommended."""
        from_pages = np.where(did[..., BOUGHT], pages, EMPTY)
        listed = np.asarray(self._visit.listed)
        elsewhere = np.where((listed[..., None] == from_pages[:, None]).any(-1), EMPTY, listed)
        basket = np.hstack([from_pages, elsewhere])
        row, place = np.nonzero(basket >= 0)
        again = were_bought(world, self.members[row], basket[row, place])
        spend, size = self.habits.prices[basket] * (basket >= 0), (basket >= 0).sum(1)
        only_clicked = (did[..., CLICKED] & ~did[..., BOUGHT]).sum(1)
        return {
            "spend": spend.sum(1),
            "spend_on_pages": spend[:, : pages.shape[1]].sum(1),
            "basket": size,
            "bought_again": np.bincount(row, again, len(basket)),
            "length": size + only_clicked + np.asarray(self._visit.browsed),
        }, elsewhere

    @staticmethod
    def play(
        people: Any, rows: Int[Array, "B"], plans: Int[Array, "B G P S"], key: Array
    ) -> Played:
        people, keys = people._replace(members=people.members[rows]), jax.random.split(key)
        first, habits = _arrive(people, keys[0]), people.habits
        anyway = (habits.prices[first.listed] * (first.listed >= 0)).sum(1)

        def turn(state: tuple[_BuyerState, Array], page: tuple[Array, Array]) -> tuple[Any, Array]:
            visit, found = _look(people, state[0], page[0], state[1], page[1])
            spend = (habits.prices[page[1]] * found["prompted"]).sum(1)
            return (visit, state[1] & ~found["leaves"]), spend

        def visit_by(plan: Int[Array, "B P S"]) -> Played:
            turns = jax.random.split(keys[1], plan.shape[1]), plan.swapaxes(0, 1)
            (visit, _), spend = jax.lax.scan(turn, (first, jnp.ones(len(plan), bool)), turns)
            baskets = (anyway + spend.sum(0)) / habits.usual_spend
            reward = shop_reward(baskets, visit.pages, _return_chance(people, visit))
            return Played(reward, visit.pages)

        return jax.vmap(visit_by, 1, 1)(plans)
