"""The default simulated viewers, who need no LLM. One jitted call shows a page to all of them.

What they want, rate and buy is fitted to the log. A log does not say when people share, tire or
come back, so the constants here are assumptions.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from recpilot_jax.simulation.shoppers.base import (
    Answers,
    Compiled,
    ExitSurvey,
    Flags,
    Pages,
    Played,
    Reactions,
    seconds_on,
    viewer_reward,
)
from recpilot_jax.simulation.shoppers.tastes import Preferences, traits_of
from recpilot_jax.simulation.world import Numbers, World

THRESHOLDS = {"click": 0.5, "watch": 1.5}
"""The log-odds that an item's appeal plus logistic noise must exceed for each reaction."""
LIKES, SHARES = 0.6, 0.1
"""The probabilities that a simulated viewer likes, and shares, an item that they rated 4 or 5."""
COMMENTS, INSTRUCTS = 0.05, 0.7
"""The chances that a viewer comments after watching, and asks for more or less of a tag on exit."""
MOOD = 1.0
"""The log-odds of appeal that one random tag (a genre, say) gains in a visit, and another loses."""
PATIENCE = np.array([2.0, 2.5, 3.0], np.float32)
"""The fatigue at which a viewer leaves with probability 0.5, by their level of activity.

A page with nothing enjoyable on it adds 1 to the fatigue.
"""
LEAST_RETURN = 0.5
"""The probability of coming back after a visit with nothing enjoyable in it."""
ASSUMED = (
    "On each visit a shopper favours one tag and avoids another, which an instruction reveals.",
    "Dull pages tire a shopper, who then leaves.",
    f"The chance of coming back goes from {LEAST_RETURN:g} to 1 with how much a visit was enjoyed.",
    "The time that each action takes, and how often people like, share and comment.",
)


class _ViewerState(NamedTuple):
    """Viewers' state in a visit. `wanted` and `unwanted` are one-hot tags, such as genres."""

    wanted: Float[Array, "members tags"]
    unwanted: Float[Array, "members tags"]
    fatigue: Float[Array, "members"]
    joy: Float[Array, "members"]
    """Each viewer's enjoyment of a page, from 0 to 1, summed over the visit's pages so far."""
    pages: Float[Array, "members"]


class _Viewers(NamedTuple):
    tastes: Preferences
    has_tag: Float[Any, "items tags"]
    members: Int[Any, "members"]
    patience: Float[Array, "members"]


@jax.jit
def _arrive(people: _Viewers, key: Array) -> _ViewerState:
    """Draws the tag (a genre, say) that each viewer favours on a new visit, and one they avoid."""
    leaning = people.tastes.leaning[people.members]
    nothing, moods = jnp.zeros(len(leaning)), [leaning, leaning]
    if tags := leaning.shape[1]:
        usual = jnp.log(people.has_tag.sum(0) + 1)
        logits = jnp.stack([usual + leaning, usual - leaning])
        moods = list(jax.nn.one_hot(jax.random.categorical(key, logits), tags))
    return _ViewerState(moods[0], moods[1] * (1 - moods[0]), nothing, nothing, nothing)


def _ratings(people: _Viewers, items: Int[Array, "members slots"], key: Array) -> Array:
    mean = people.tastes.rating.at(people.members[:, None], items)
    noise = people.tastes.rating_noise * jax.random.normal(key, items.shape)
    return jnp.round(mean + noise).clip(1, 5).astype(jnp.int8)


@jax.jit
def _look(
    people: _Viewers,
    visit: _ViewerState,
    key: Array,
    present: Bool[Array, "members"],
    pages: Int[Array, "members slots"],
) -> tuple[_ViewerState, dict[str, Array]]:
    """Samples every viewer's reactions to a page, and updates their fatigue and enjoyment."""
    keys, tags = jax.random.split(key, 4), people.has_tag[pages]
    shown = (pages >= 0) & present[:, None]
    mood = jnp.einsum("mst,mt->ms", tags, visit.wanted - visit.unwanted)
    appeal = people.tastes.want.at(people.members[:, None], pages) + MOOD * mood
    appeal += jax.random.logistic(keys[0], pages.shape)
    click, watch = (shown & (appeal > threshold) for threshold in THRESHOLDS.values())
    rating = watch * _ratings(people, pages, keys[1])
    draws = jax.random.uniform(keys[2], (4, *pages.shape))
    like, share = (rating >= 4) & (draws[0] < LIKES), (rating >= 4) & (draws[1] < SHARES)
    buy = watch & (draws[3] < people.tastes.buys[people.members, None])
    joy = (watch * (rating - 1) / 4).mean(1)
    fatigue = visit.fatigue + present * (1 - joy)
    to_leave, to_speak = jax.random.uniform(keys[3], (2, len(pages)))
    leaves = present & (to_leave < jax.nn.sigmoid(3 * (fatigue - people.patience)))
    return visit._replace(fatigue=fatigue, joy=visit.joy + joy, pages=visit.pages + present), {
        "did": jnp.stack([click, watch, like, share, watch & (draws[2] < COMMENTS), buy], -1),
        "rating": rating,
        "leaves": leaves,
        "speaks": leaves & (to_speak < INSTRUCTS),
        "met_unwanted": (shown & (mood < 0)).any(1),
    }


def _return_chance(joy: Float[Any, "members"]) -> Float[Any, "members"]:
    return LEAST_RETURN + (1 - LEAST_RETURN) * joy


class FastShoppers(Compiled):
    """Simulated viewers who click, watch, rate and leave by preferences fitted to the log."""

    def __init__(self, world: World, members: Numbers, tastes: Preferences) -> None:
        self.members, self._world, self._tastes = members, world, tastes
        patience = PATIENCE[traits_of(world).activity[members]]
        self.people = jax.device_put(_Viewers(tastes, world.has_tag, members, patience))
        self.start(world.seed)

    def arrive(self) -> None:
        super().arrive()
        self._visit = _arrive(self.people, self._next_key())

    def look(self, present: Flags, pages: Pages) -> Reactions:
        self._visit, outputs = _look(self.people, self._visit, self._next_key(), present, pages)
        found, tags = jax.device_get(outputs), self._world.tags
        lost = np.zeros_like(present)
        reactions = Reactions(found["did"], found["rating"], found["leaves"], lost)
        moods = np.asarray(self._visit.wanted), np.asarray(self._visit.unwanted)
        for row in np.flatnonzero(found["speaks"]).tolist() if tags else []:
            is_less = int(found["met_unwanted"][row])
            tag = tags[moods[is_less][row].argmax()]
            reactions.instructions[row] = f"{('more', 'less')[is_less]} {tag.value}"
        return reactions

    def depart(self, came: Flags) -> ExitSurvey:
        joy = np.asarray(self._visit.joy) / np.asarray(self._visit.pages).clip(1)
        comes_back = self._return_draws < _return_chance(joy)
        return ExitSurvey(1 + 9 * joy, came & comes_back, {})

    def recognise(self, items: Pages) -> Answers:
        """Returns 1 where a simulated viewer would choose the item, 0 if not, NaN for padding."""
        wanted = self._tastes.want.at(self.members[:, None], items) > 0
        return np.where(items >= 0, wanted, np.nan)

    def rate(self, items: Pages) -> Answers:
        ratings = _ratings(self.people, jnp.array(items), self._next_key())
        return np.where(items >= 0, ratings, np.nan)

    @staticmethod
    def play(
        people: Any, rows: Int[Array, "B"], plans: Int[Array, "B G P S"], key: Array
    ) -> Played:
        people = people._replace(members=people.members[rows], patience=people.patience[rows])
        keys, can_speak = jax.random.split(key), people.has_tag.shape[1] > 0
        first, everyone = _arrive(people, keys[0]), jnp.ones(len(rows), bool)

        def turn(state: tuple[_ViewerState, Array, Array], page: tuple[Array, Array]) -> Any:
            visit, present, is_silent = state
            visit, found = _look(people, visit, page[0], present, page[1])
            speaks = found["speaks"] & is_silent & can_speak
            stays = present & (speaks | ~found["leaves"])
            return (visit, stays, is_silent & ~speaks), seconds_on(present, found["did"])

        def visit_by(plan: Int[Array, "B P S"]) -> Played:
            turns = jax.random.split(keys[1], plan.shape[1]), plan.swapaxes(0, 1)
            (visit, *_), seconds = jax.lax.scan(turn, (first, everyone, everyone), turns)
            comes_back = _return_chance(visit.joy / visit.pages)
            return Played(viewer_reward(seconds.sum(0) / 60, visit.pages, comes_back), visit.pages)

        return jax.vmap(visit_by, 1, 1)(plans)
