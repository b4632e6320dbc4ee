"""Which sessions are trained on, and which are held out."""

import enum

import numpy as np
from jaxtyping import Bool

from recpilot_jax.data.timeline import Column, run_starts

Flags = Bool[np.ndarray, "N"]


class Role(enum.IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONTEXT = 3
    """After the user's training data and not a target: it serves only as history for the test."""


def by_last_purchases(user: Column, buys: Flags) -> Column:
    """The test is each user's last session with a purchase, and validation the one before it."""
    so_far, total = _count_in_user(user, buys)
    later = total - so_far
    return _roles(user, later >= np.minimum(total, 2), buys & (later == 1), buys & (later == 0))


def by_global_time(
    user: Column, buys: Flags, days: tuple[Column, Column], last_day: int, holdout_days: int
) -> Column:
    """A user's first purchase in each of the log's last two spans of that many days.

    `days` are each session's first and last.
    """
    (begins, ends), cut = days, last_day + 1 - holdout_days
    validation = buys & (begins >= cut - holdout_days) & (ends < cut)
    firsts = (x & (_count_in_user(user, x)[0] == 1) for x in (validation, buys & (begins >= cut)))
    return _roles(user, ends < cut - holdout_days, *firsts)


def _roles(user: Column, train: Flags, validation: Flags, test: Flags) -> Column:
    """A user's first session has no history, so it is never a held-out target."""
    return np.select(
        [train, run_starts(user), validation, test],
        [Role.TRAIN, Role.CONTEXT, Role.VALIDATION, Role.TEST],
        Role.CONTEXT,
    ).astype(np.int8)


def _count_in_user(user: Column, flags: Flags) -> tuple[Column, Column]:
    """How many of the user's sessions are flagged: up to and including each one, and in all."""
    totals = np.bincount(user - user[0], flags).astype(int)
    return flags.cumsum() - (totals.cumsum() - totals)[user - user[0]], totals[user - user[0]]
