"""Makes the top-k list of each user of a log, in large batches of histories of similar length."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from recpilot_jax.data.ordering import Events, OrderedLog
from recpilot_jax.data.reading.database import Database
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.timeline import Column
from recpilot_jax.errors import require
from recpilot_jax.model.filters import ResolvedFilters, barred_bits
from recpilot_jax.model.item_index import NO_ITEMS
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.reasons import UserEvents
from recpilot_jax.model.runner import BATCH, is_finite
from recpilot_jax.model.user_histories import UserHistories, spans

CPU_ROWS, ACCELERATOR_ROWS = 256, 1024
CALLS_IN_A_GROUP = 32
"""Users are sorted by history length only within this many batches, so that output can stream."""
SHORT_LIST = 10
"""Top-k lists up to this length get their own compiled program, since a small k is faster."""


class TopLists(NamedTuple):
    """The top-k recommendations of some users, best item first."""

    users: list[str]
    items: Int[np.ndarray, "users K"]
    """The recommended items' indices. A list that runs out of items is padded with -1."""
    scores: Float[np.ndarray, "users K"]
    vectors: Float[np.ndarray, "users E"]
    """Each user's embedding for scoring items. E is 0 if the model ranks by sampling sessions."""
    reasons: list[list[str]] | None = None


class _Group(NamedTuple):
    """A chunk of users, a few batches' worth, who are batched together by history length."""

    ids: list[str]
    numbers: Column
    pasts: list[UserEvents]


class LogLists:
    """Yields the top-k lists of the users in the table `events`, in chunks, in order of user id."""

    def __init__(
        self, predictor: Predictor, database: Database, layout: LogFormat, filters: ResolvedFilters
    ) -> None:
        self._predictor, self._layout, card = predictor, layout, predictor.card
        self._k, self._first_item = min(filters.k, len(predictor.index)), card.tokens.first_item
        self._filters = filters._replace(lists_only=True, k=self._k)
        self._log = OrderedLog(database, layout, card.data, for_training=False)
        self._numbers = predictor.index.numbers(self._log.item_ids())
        self._barred_for_all = -barred_bits([filters], 1, self._first_item, len(predictor.index))
        self._width = predictor.bundle.table.shape[1] * predictor.runner.has_head
        # With many users it pays to compile top-k for any k, so k must not affect the plan.
        for_plan = self._filters._replace(k=1) if predictor.runner.has_head else self._filters
        self._plan = predictor.runner.plan(for_plan)
        self._rows = CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS
        if len(self) <= BATCH or self._plan.sampled_k or self._plan.scores_all:
            sizes = predictor.runner.sizes
            self._rows = next((size for size in sizes if size >= len(self)), sizes[-1])

    def __len__(self) -> int:
        return self._log.user_count

    def __iter__(self) -> Iterator[TopLists]:
        card, context = self._predictor.card, self._filters.context
        for events in self._log.parts():
            histories = UserHistories(card, events, self._numbers, self._layout, context)
            ids, size = self._log.user_ids(events), self._rows * CALLS_IN_A_GROUP
            for first in range(0, len(ids), size):
                some = ids[first : first + size]
                users = events.user[0] + first + np.arange(len(some))
                pasts = [self._past(events, x) for x in map(slice, *spans(events.user, users))]
                yield self._of_group(_Group(some, users, pasts), histories)

    def whole(self) -> TopLists:
        """Returns the top-k lists of all the log's users at once, and not in chunks."""
        users, items, scores, vectors, reasons = zip(self._blank([]), *self, strict=True)
        return TopLists(
            list(itertools.chain(*users)),
            np.vstack(items),
            np.vstack(scores),
            np.vstack(vectors),
            list(itertools.chain(*reasons)) if self._filters.reasons else None,
        )

    def _past(self, events: Events, span: slice) -> UserEvents:
        items = self._numbers[events.item[span]]
        return UserEvents(items, events.action[span], events.time[span], self._layout)

    def _blank(self, users: list[str]) -> TopLists:
        shape, reasons = (len(users), self._k), list[list[str]]() if self._filters.reasons else None
        vectors = np.zeros((len(users), self._width), np.float32)
        return TopLists(users, np.full(shape, -1), np.zeros(shape), vectors, reasons)

    def _of_group(self, group: _Group, histories: UserHistories) -> TopLists:
        predictor, lists = self._predictor, self._blank(group.ids)
        for place, outputs in predictor.runner.finish_all(self._started(group, histories)):
            require(is_finite(outputs), "The model gives scores that are not numbers.")
            own = predictor.queries.for_user(self._filters, group.ids[place], group.pasts[place])
            items, scores = predictor.runner.ranked(outputs, own)
            lists.items[place, : len(items)], lists.scores[place, : len(items)] = items, scores
            lists.vectors[place] = outputs.get("vector", 0)
        if lists.reasons is not None:
            for items, past in zip(lists.items, group.pasts, strict=True):
                reasons = predictor.records.reasons.of(
                    items[items >= 0], past, self._filters.context.now
                )
                lists.reasons.append([reason["reason"] for reason in reasons])
        return lists

    def _started(
        self, group: _Group, histories: UserHistories
    ) -> Iterator[tuple[Column, dict[str, jax.Array]]]:
        """Dispatches batches of users, and yields their positions in `group` with the outputs."""
        predictor, rows, lengths = self._predictor, self._rows, histories.lengths(group.numbers)
        k = SHORT_LIST if self._k <= SHORT_LIST else max(self._k, predictor.card.most_k)
        if self._plan.sampled_k:
            lengths[:] = predictor.card.policy.history_length
        for length in np.unique(lengths).tolist():
            program = predictor.runner.program(self._plan._replace(length=length), rows, k)
            (alike,) = (lengths == length).nonzero()
            for places in np.split(alike, range(rows, len(alike), rows)):
                some = np.pad(group.numbers[places], (0, rows - len(places)), "edge")
                history = tuple(histories.rows(some, length))
                yield places, program(history, self._barred(group, places))

    def _barred(self, group: _Group, places: Column) -> Int[np.ndarray, "words tokens"]:
        predictor = self._predictor
        personal = self._filters._replace(allowed=None, deny=NO_ITEMS, unlisted=NO_ITEMS)
        own = [predictor.queries.for_user(personal, group.ids[x], group.pasts[x]) for x in places]
        bits = barred_bits(own, self._rows, self._first_item, len(predictor.index))
        return bits | self._barred_for_all
