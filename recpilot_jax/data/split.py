"""Assigns sessions to training, validation and the test: by time, by user or by a column."""

import enum

import numpy as np
from jaxtyping import Bool

from recpilot_jax.data.timeline import Column, run_starts

Flags = Bool[np.ndarray, "N"]


class Role(enum.IntEnum):
    """The split that a session belongs to."""

    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    CONTEXT = 3
    """A session that is neither trained on nor evaluated, but may serve as history for the test.

    If the log has a split column, the session's purchases join the ground truth of the held-out
    session before it.
    """


def by_last_purchases(user: Column, buys: Flags) -> Column:
    """Assigns each user's last session with a purchase to test, and the previous to validation."""
    so_far, total = _count_in_user(user, buys)
    later = total - so_far
    flags = [later >= np.minimum(total, 2), buys & (later == 1), buys & (later == 0)]
    return np.select(flags, [Role.TRAIN, Role.VALIDATION, Role.TEST], Role.CONTEXT).astype(np.int8)


def by_time(
    user: Column, eligible: Flags, span: tuple[Column, Column], cuts: tuple[int, int]
) -> Column:
    """Splits sessions by two cutoff times, `cuts`, which start validation and the test.

    Sessions before the first cutoff are for training. Each user's first `eligible` session after
    each cutoff is held out. `span` has each session's start and end, in the unit of the cutoffs. A
    session that straddles a cutoff is used only as history.
    """
    (begins, ends), (first, second) = span, cuts
    parts = eligible & (begins >= first) & (ends < second), eligible & (begins >= second)
    flags = [ends < first, *(x & (_count_in_user(user, x)[0] == 1) for x in parts)]
    return np.select(flags, [Role.TRAIN, Role.VALIDATION, Role.TEST], Role.CONTEXT).astype(np.int8)


def without_new_visitors(user: Column, role: Column) -> Column:
    """Stops holding out a user's first session, which has no history to predict it from."""
    return np.where(run_starts(user) & (role != Role.TRAIN), Role.CONTEXT, role).astype(np.int8)


def by_column(user: Column, buys: Flags, part: Column, *, has_validation: bool) -> Column:
    """Assigns sessions to train, validation or test by the log's split column, given as `part`.

    All of a user's purchases in a held-out split are predicted at once, at its first session, even
    with no history. If the log has no validation rows, each user's last training session with a
    purchase is used for validation, unless it is their first session.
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
    """For each session, counts its user's sessions with `flags` set: so far, and in total."""
    totals = np.bincount(user - user[0], flags).astype(int)
    return flags.cumsum() - (totals.cumsum() - totals)[user - user[0]], totals[user - user[0]]
