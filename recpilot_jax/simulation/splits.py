"""Splits a log into recommender training, shopper fitting, validation and test parts."""

import enum

import numpy as np
from jaxtyping import Float

from recpilot_jax.data.timeline import Column, run_starts


class Part(enum.Enum):
    """The four parts of a log.

    Recommenders train on the first, and simulated shoppers are fitted to the second. Each value is
    the cumulative share of the data at which that part ends.
    """

    RECOMMENDER = 0.4
    SHOPPER = 0.8
    VALIDATION = 0.9
    TEST = 1.0


Places = Float[np.ndarray, "N"]
"""A number from 0 to 1 for each interaction or visit, which decides its `Part` of the split."""


def at_random(user: Column, rng: np.random.Generator) -> Places:
    """Gives each user's interactions or visits random positions from 0 to 1, to split them by."""
    return _within_user(user, rng.random(len(user)))


def by_own_time(user: Column, time: Column, rng: np.random.Generator) -> Places:
    """Gives interactions split positions from 0 to 1, such that each user's latest are held out."""
    return _with_past_shuffled(user, _within_user(user, time + rng.random(len(user))), rng)


def by_one_time(user: Column, day: Column, rng: np.random.Generator) -> Places:
    """Gives visits split positions from 0 to 1, holding out the last 2+ days, about a fifth."""
    days, number, visits = np.unique(day, return_inverse=True, return_counts=True)
    middles = (visits.cumsum() - visits / 2) / len(day)
    test = min(int(middles.searchsorted(Part.VALIDATION.value)), len(days) - 1)
    validation = min(int(middles.searchsorted(Part.SHOPPER.value)), test - 1)
    places = Part.SHOPPER.value * (number >= validation)
    places[number >= test] = Part.VALIDATION.value
    return _with_past_shuffled(user, places, rng)


def _with_past_shuffled(user: Column, places: Places, rng: np.random.Generator) -> Places:
    """Shuffles the split positions not held out, so that both training parts get recent data."""
    is_past, places = places < Part.SHOPPER.value, places.astype(float)
    # The jitter sends the middle one of an odd number of units to either part at random.
    jitter = rng.uniform(-1e-9, 1e-9, is_past.sum())
    places[is_past] = Part.SHOPPER.value * at_random(user[is_past], rng) + jitter
    return places


def _within_user(user: Column, keys: Float[np.ndarray, "N"]) -> Places:
    """Spaces each user's entries evenly from 0 to 1, in order of `keys`. `user` must be sorted."""
    places, rank = np.empty(len(user)), np.arange(len(user)) - user.searchsorted(user)
    places[np.lexsort((keys, user))] = (rank + 0.5) / np.bincount(user)[user]
    return places


def visit_numbers(user: Column, day: Column) -> Column:
    """Returns each event's visit index, where a visit is one user's day. Events must be sorted."""
    return (run_starts(user) | run_starts(day)).cumsum() - 1
