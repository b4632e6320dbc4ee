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
    flags = [later >= np.minimum(total, 2), buys & (later == 1), buys & (later == 0)]
    return np.select(flags, [Role.TRAIN, Role.VALIDATION, Role.TEST], Role.CONTEXT).astype(np.int8)


def by_time(
    user: Column, can_be_asked: Flags, span: tuple[Column, Column], cuts: tuple[int, int]
) -> Column:
    """Trains on the sessions before the first cut, and holds out a user's first one after each cut.

    `span` is when each session begins and ends, in the unit of the cuts. A session that lies across
    a cut is only history.
    """
    (begins, ends), (first, second) = span, cuts
    parts = can_be_asked & (begins >= first) & (ends < second), can_be_asked & (begins >= second)
    flags = [ends < first, *(x & (_count_in_user(user, x)[0] == 1) for x in parts)]
    return np.select(flags, [Role.TRAIN, Role.VALIDATION, Role.TEST], Role.CONTEXT).astype(np.int8)


def without_new_visitors(user: Column, role: Column) -> Column:
    """Turns each held-out session that is its user's first into history."""
    return np.where(run_starts(user) & (role != Role.TRAIN), Role.CONTEXT, role).astype(np.int8)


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


def _count_in_user(user: Column, flags: Flags) -> tuple[Column, Column]:
    """Counts each user's flagged sessions: up to and including each one, and in all."""
    totals = np.bincount(user - user[0], flags).astype(int)
    return flags.cumsum() - (totals.cumsum() - totals)[user - user[0]], totals[user - user[0]]
