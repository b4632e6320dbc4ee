"""Packed training batches: users' events are concatenated, and every position has targets.

A session's last event predicts the next session's purchases. Any other event predicts the
purchases in the rest of its own session.
"""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from recpilot_jax.data.clickstream import gathered
from recpilot_jax.data.split import Role
from recpilot_jax.data.store import Dataset
from recpilot_jax.data.targets import TargetSteps, distinct, targets
from recpilot_jax.data.timeline import Rows, run_starts, spread
from recpilot_jax.policy.batch import OrderedHistory, PackedBatch, PackedShape, Pairs
from recpilot_jax.policy.config import PolicyConfig
from recpilot_jax.policy.ndcg import IDEAL_DCG
from recpilot_jax.policy.tokens import BOS

SHORTEST_ROW = 128
IN_SESSION_WEIGHT = 0.15
"""The loss weight of predicting the same session's next purchase, or else its next event."""
AFTER_NEXT_WEIGHT = 0.3
"""The loss weight of predicting the purchase after next, if the next session is one purchase."""
HEAVY_USER_STEPS = 32
"""Past this many events, a user's total loss weight grows as the square root of their events.

The test weighs every user the same, so heavy users must not dominate training.
"""
RECENCY = 4
"""A user's oldest events have 1 / sqrt(1 + RECENCY) times the loss weight of their newest."""
BROWSING_CHANCE = 0.2
"""The relative chance that a session with no purchase is sampled as a target for the decoder."""

Grid = Int[np.ndarray, "B L"]


def training_spans(dataset: Dataset) -> tuple[Rows, Rows, Rows]:
    """Returns the users with training sessions, and each one's start and end in the clickstream."""
    sessions = dataset.sessions(Role.TRAIN)
    last = sessions[np.roll(run_starts(dataset.user[sessions]), -1)]
    ordered = dataset.in_order()
    return dataset.user[last], ordered.history_span(last)[0], ordered.span(last)[1]


def packed_tokens(dataset: Dataset) -> int:
    """Returns the number of tokens in an epoch: one per training event, and a BOS for each user."""
    _, start, end = training_spans(dataset)
    return int((end - start + 1).sum())


def packed_shape(dataset: Dataset, config: PolicyConfig, batch_size: int) -> PackedShape:
    """Returns a packed batch's shape, with rows just long enough that few histories are split."""
    _, start, end = training_spans(dataset)
    wanted = max(2 * np.quantile(end - start, 0.99), SHORTEST_ROW)
    return PackedShape.of(
        batch_size, min(2 ** int(np.ceil(np.log2(wanted))), config.history_length)
    )


@dataclasses.dataclass(frozen=True)
class PackedLoader:
    """A loader of batches whose rows pack several users' histories, shuffled for each epoch."""

    dataset: Dataset
    shape: PackedShape
    session_length: int
    browsing_weight: float
    """The loss weight of a session with no purchase, all of whose items then become targets."""
    seed: int
    is_target: Bool[np.ndarray, "steps"] | None = None
    """The clickstream's steps that may be predicted, if others are only there as history."""

    @property
    def rows(self) -> int:
        return self.shape.rows

    def batches(self, start: int, folds: int, places: Rows) -> Iterator[PackedBatch]:
        dataset, length, seed = self.dataset, self.shape.length, self.seed
        user, first, end = training_spans(dataset)
        in_fold = user % folds == np.arange(folds)[:, None]
        tapes = [_Tape(first[own], end[own], seed) for own in in_fold]
        # If the test predicts within sessions, those targets count in full.
        within = 1.0 if dataset.in_session else IN_SESSION_WEIGHT
        for number in itertools.count(start):
            turn, fold = divmod(number, folds)
            rows = turn * self.rows + places
            positions = rows[:, None] * length + np.arange(length)
            steps, is_marker, user_steps, steps_left = tapes[fold].read(positions)
            first_item = dataset.tokens.first_item
            history = gathered(dataset.clickstream, steps, ~is_marker, is_marker, first_item)
            layout = _Layout(history, dataset.purchase)
            noise = [np.random.default_rng([seed, fold, int(row)]).random(length) for row in rows]
            sessions = _decoder_targets(self, history, layout, np.array(noise))
            pairs = _pairs(layout, user_steps, steps_left, self.browsing_weight, within)
            if self.is_target is not None:
                is_kept = layout.at(self.is_target[steps], np.asarray(pairs.target))
                pairs = pairs._replace(weight=pairs.weight * is_kept)
            yield PackedBatch(history, pairs, *sessions)


class _Tape:
    """An endless token stream to cut packed rows from: each user's BOS and events, every epoch."""

    def __init__(self, start: Rows, end: Rows, seed: int) -> None:
        self._start, self._sizes, self._seed = start, end - start + 1, seed
        self._size = int(self._sizes.sum())
        self._shuffled = functools.lru_cache(2)(self._shuffle)

    def _shuffle(self, epoch: int) -> tuple[Rows, Rows]:
        order = np.random.default_rng([self._seed, epoch]).permutation(len(self._sizes))
        return order, self._sizes[order].cumsum() - self._sizes[order]

    def read(self, positions: Grid) -> tuple[Grid, Bool[np.ndarray, "B L"], Grid, Grid]:
        """Returns each position's event index, BOS flag, user's token count and events to come."""
        epoch, place = np.divmod(positions, self._size)
        user, offset = np.zeros_like(positions), np.zeros_like(positions)
        for number in np.unique(epoch).tolist():
            (order, first_position), own = self._shuffled(number), epoch == number
            turn = np.searchsorted(first_position, place[own], "right") - 1
            user[own], offset[own] = order[turn], place[own] - first_position[turn]
        size = self._sizes[user]
        return self._start[user] + offset - 1, offset == 0, size, size - 1 - offset


class _Layout:
    """Where sessions and purchases lie in packed rows. An index of the row's length means none."""

    def __init__(self, history: OrderedHistory, purchase: int) -> None:
        opens, self.length = np.asarray(history.opens) > 0, history.tokens.shape[1]
        self.place = np.broadcast_to(np.arange(self.length), opens.shape)
        self.is_step = np.asarray(history.tokens != BOS)
        self.bought = self.is_step & np.asarray(history.action == purchase)
        self.session_start = np.maximum.accumulate(self.place * opens, 1)
        self.session_end = self._next(opens)
        self.next_purchase = self._next(self.bought)
        self.user_end = self._next(~self.is_step)
        self.session = opens.cumsum().reshape(opens.shape)
        self.goes_on = self.place + 1 < self.user_end
        """Whether each position's packed row holds a later event of the same user."""
        self.is_within = self.place + 1 < self.session_end
        """Whether each position is followed by another event of the same session."""
        self.until = self.at(self.session_end, self.place + 1)
        """For each position, the index at which the session that it predicts ends."""

    def at(self, values: np.ndarray, places: Grid) -> np.ndarray:
        return np.take_along_axis(values, np.minimum(places, self.length - 1), 1)

    def in_each_session(self, flags: Bool[np.ndarray, "B L"]) -> Grid:
        return np.bincount(self.session.ravel(), flags.ravel()).astype(int)[self.session]

    def _next(self, flags: Bool[np.ndarray, "B L"]) -> Grid:
        later = np.where(flags, self.place, self.length)[:, :0:-1]
        found = np.minimum.accumulate(later, 1)[:, ::-1]
        return np.pad(found, ((0, 0), (0, 1)), constant_values=self.length)


def _pairs(
    at: _Layout, user_steps: Grid, steps_left: Grid, browsing: float, within: float
) -> Pairs:
    """Returns two weighted (query position, target position) pairs for each packed event.

    In the first, the previous session's last position predicts the event. In the second, the event
    predicts one later event. `browsing` weights sessions with no purchase, and `within` weights
    targets in the query's own session.
    """
    buys = at.in_each_session(at.bought) > 0
    counted = at.is_step & (at.bought | ~buys) & (at.session_start > 0)
    # A session's items share a weight as they would in NDCG.
    shared = IDEAL_DCG[np.clip(at.in_each_session(counted), 1, len(IDEAL_DCG)) - 1]
    of_next_session = counted * np.where(buys, 1, browsing) / shared

    is_within, will_buy = at.is_within, at.next_purchase < at.session_end
    after_next = at.at(at.next_purchase, at.until - 1)
    has_after_next = (after_next < at.user_end) & (after_next < at.at(at.session_end, at.until))
    is_lone_purchase = (at.next_purchase == at.place + 1) & (at.until == at.place + 2)
    ahead = np.where(is_within, np.where(will_buy, at.next_purchase, at.place + 1), after_next)
    of_ahead = np.where(
        is_within,
        within * np.where(will_buy, 1, browsing),
        AFTER_NEXT_WEIGHT * (is_lone_purchase & has_after_next),
    )
    age = 1 + RECENCY * steps_left / np.maximum(user_steps, 2 * RECENCY)
    of_user = (np.minimum(HEAVY_USER_STEPS / user_steps, 1) / age) ** 0.5
    return Pairs(
        query=np.hstack([np.maximum(at.session_start - 1, 0), at.place]).astype(np.int32),
        target=np.hstack([at.place, np.minimum(ahead, at.length - 1)]).astype(np.int32),
        weight=np.hstack([of_user * of_next_session, of_user * of_ahead], dtype=np.float32),
    )


def _decoder_targets(
    loader: PackedLoader, history: OrderedHistory, at: _Layout, noise: Float[np.ndarray, "B L"]
) -> tuple[Int[np.ndarray, "B G"], Int[np.ndarray, "B G T"]]:
    """Samples positions in each packed row. Returns them and the next session's tokens for each.

    Whole sessions with a purchase are likeliest, since those are what the decoder must generate.
    """
    dataset, shape, browsing = loader.dataset, loader.shape, loader.browsing_weight
    will_buy, is_within = at.next_purchase < at.until, at.is_within
    chance = at.goes_on * np.where(will_buy, 1, BROWSING_CHANCE * (browsing > 0))
    chance = chance * np.where(is_within, 0.5 / (at.session_end - at.session_start), 1)
    chosen = np.argsort(np.log(noise) * -1 / (chance + 1e-9), 1)[:, : shape.sessions]
    row, first = np.arange(len(chosen))[:, None], chosen + 1
    end = np.where(chance[row, chosen] > 0, at.until[row, chosen], first)

    number, place = spread(first.ravel(), end.ravel())
    row, tokens = number // shape.sessions, np.asarray(history.tokens)
    token, action = tokens[row, place], np.asarray(history.action)[row, place]
    named = token < dataset.tokens.size
    for step in np.flatnonzero(~named):  # A rare item can only be copied from the user's past.
        past = slice(first.ravel()[number[step]])
        own = at.user_end[row[step], past] > place[step]
        named[step] = (tokens[row[step], past][own] == token[step]).any()

    written = np.zeros((chosen.size, loader.session_length), np.int32)
    if named.any():
        kept, number = np.unique(number[named], return_inverse=True)
        steps = distinct(TargetSteps(number, action[named], token[named], dataset.purchase))
        written[kept] = targets(steps, loader.session_length)
    return chosen.astype(np.int32), written.reshape(*chosen.shape, -1)
