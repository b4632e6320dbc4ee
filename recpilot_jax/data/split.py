"""The splits, which decide the sessions that are trained on and those that are held out."""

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
    """A session after the user's training data that is not asked about. It may be history for the
    test, and under a log's own split its purchases count for the held-out session before it."""


def by_last_purchases(user: Column, buys: Flags) -> Column:
    """Holds out each user's last purchase session as the test, and the one before to validate."""
    so_far, total = _count_in_user(user, buys)
    later = total - so_far
    return _roles(user, later >= np.minimum(total, 2), buys & (later == 1), buys & (later == 0))


def by_global_time(
    user: Column, buys: Flags, days: tuple[Column, Column], last_day: int, holdout_days: int
) -> Column:
    """Holds out a user's first purchase in each of the log's last two spans of that many days.

    `days` are each session's first and last.
    """
    return _roles(user, *_by_cuts(user, buys, days, last_days(last_day, holdout_days)))


def last_days(last_day: int, holdout_days: int) -> tuple[int, int]:
    """Returns the first days of the log's last two spans of that many days."""
    return last_day + 1 - 2 * holdout_days, last_day + 1 - holdout_days


def by_time_in_session(
    user: Column, can_be_asked: Flags, span: tuple[Column, Column], cuts: tuple[int, int]
) -> Column:
    """Holds out a user's first session that `can_be_asked` after each of two cuts in time.

    `span` is when each session begins and ends, in the unit of the cuts.
    """
    flags, roles = (
        _by_cuts(user, can_be_asked, span, cuts),
        [Role.TRAIN, Role.VALIDATION, Role.TEST],
    )
    return np.select(flags, roles, Role.CONTEXT).astype(np.int8)


def _by_cuts(
    user: Column, can_be_asked: Flags, span: tuple[Column, Column], cuts: tuple[int, int]
) -> list[Flags]:
    """Flags the sessions before the first cut, and each user's first askable one after each cut."""
    (begins, ends), (first, second) = span, cuts
    parts = can_be_asked & (begins >= first) & (ends < second), can_be_asked & (begins >= second)
    return [ends < first, *(x & (_count_in_user(user, x)[0] == 1) for x in parts)]


def by_column(user: Column, buys: Flags, part: Column, *, has_validation: bool) -> Column:
    """Assigns roles by the log's own split, which gives each session's `part`.

    A user who buys in a held-out part is asked about all of it at once, at its first session, even
    with no history. If the log has no validation rows, each user's last training session with a
    purchase serves, unless it is their first session.
    """
    if not has_validation:
        counted = buys & (part == Role.TRAIN) & ~run_starts(user)
        so_far, total = _count_in_user(user, counted)
        from_the_last = (part == Role.TRAIN) & (total > 0) & (so_far == total)
        part = np.where(from_the_last, Role.VALIDATION, part)
    starts = run_starts(user) | run_starts(part)
    is_target = starts.copy()
    is_target[starts] = np.logical_or.reduceat(buys, np.flatnonzero(starts))
    return np.where(is_target | (part == Role.TRAIN), part, Role.CONTEXT).astype(np.int8)


def _roles(user: Column, train: Flags, validation: Flags, test: Flags) -> Column:
    """Turns flags into roles. A user's first session has no history, so it is never a target."""
    return np.select(
        [train, run_starts(user), validation, test],
        [Role.TRAIN, Role.CONTEXT, Role.VALIDATION, Role.TEST],
        Role.CONTEXT,
    ).astype(np.int8)


def _count_in_user(user: Column, flags: Flags) -> tuple[Column, Column]:
    """Counts each user's flagged sessions: up to and including each one, and in all."""
    totals = np.bincount(user - user[0], flags).astype(int)
    return flags.cumsum() - (totals.cumsum() - totals)[user - user[0]], totals[user - user[0]]
