"""Every user's list for a log that has been read, in large batches of histories of like length."""

import dataclasses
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
from recpilot_jax.model.predictor import BATCH, Predictor, is_sound
from recpilot_jax.model.reasons import Past
from recpilot_jax.model.user_histories import UserHistories, spans

CPU_ROWS, ACCELERATOR_ROWS = 128, 1024
CALLS_IN_A_GROUP = 32
"""Users are sorted by length within groups of this many calls, so that lists can be streamed."""
SHORT_LIST = 10
"""Lists up to this long have a program of their own, since the pass is quicker for a small K."""


class TopLists(NamedTuple):
    """Some users' lists, best item first."""

    users: list[str]
    items: Int[np.ndarray, "users K"]
    """Places among the model's item ids. A list that runs out of items ends in -1."""
    scores: Float[np.ndarray, "users K"]
    vectors: Float[np.ndarray, "users E"]
    """The purchase head's query for each user. E is 0 for a model that ranks by sampling."""
    reasons: list[list[str]] | None = None


@dataclasses.dataclass
class Unread:
    """What the model could not read in a log."""

    items: int = 0
    events: int = 0
    users: int = 0
    """The users with no known item."""


class _Group(NamedTuple):
    """Users who are sorted by length together: their ids, their numbers and their events."""

    ids: list[str]
    numbers: Column
    pasts: list[Past]


class LogLists:
    """Yields the lists of the users of `events`, some at a time, in order of their ids."""

    def __init__(
        self, predictor: Predictor, database: Database, layout: LogFormat, filters: ResolvedFilters
    ) -> None:
        self._predictor, self._layout, card = predictor, layout, predictor.card
        self._k, self._first_item = min(filters.k, len(predictor.index)), card.tokens.first_item
        self._filters = filters._replace(lists_only=True, k=self._k)
        self._log = OrderedLog(database, layout, card.data, for_training=False)
        self._numbers = predictor.index.numbers(self._log.item_ids())
        self._barred_for_all = -barred_bits([filters], 1, self._first_item, len(predictor.index))
        self._width = predictor.bundle.table.shape[1] * predictor.has_head
        self.unread = Unread(items=int((self._numbers < 0).sum()))
        """It is complete once all the lists have been made."""
        # Many users are worth a program for their own K, however long.
        for_plan = self._filters._replace(k=1) if predictor.has_head else self._filters
        self._plan = predictor.plan(for_plan)
        self._rows = CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS
        if len(self) <= BATCH or self._plan.sampled_k or self._plan.scores_all:
            sizes = predictor.sizes
            self._rows = next((size for size in sizes if size >= len(self)), sizes[-1])

    def __len__(self) -> int:
        return self._log.user_count

    def __iter__(self) -> Iterator[TopLists]:
        card, question = self._predictor.card, self._filters.question
        for events in self._log.parts():
            histories = UserHistories(card, events, self._numbers, self._layout, question)
            ids, size = self._log.user_ids(events), self._rows * CALLS_IN_A_GROUP
            readers = (events.user - events.user[0])[self._numbers[events.item] >= 0]
            self.unread.events += len(events.user) - len(readers)
            self.unread.users += len(ids) - int(np.count_nonzero(np.bincount(readers)))
            for first in range(0, len(ids), size):
                some = ids[first : first + size]
                users = events.user[0] + first + np.arange(len(some))
                pasts = [self._past(events, x) for x in map(slice, *spans(events.user, users))]
                yield self._of_group(_Group(some, users, pasts), histories)

    def whole(self) -> TopLists:
        users, items, scores, vectors, reasons = zip(self._blank([]), *self, strict=True)
        return TopLists(
            list(itertools.chain(*users)),
            np.vstack(items),
            np.vstack(scores),
            np.vstack(vectors),
            list(itertools.chain(*reasons)) if self._filters.reasons else None,
        )

    def _past(self, events: Events, span: slice) -> Past:
        items = self._numbers[events.item[span]]
        return Past(items, events.action[span], events.time[span], self._layout)

    def _blank(self, users: list[str]) -> TopLists:
        shape, reasons = (len(users), self._k), list[list[str]]() if self._filters.reasons else None
        vectors = np.zeros((len(users), self._width), np.float32)
        return TopLists(users, np.full(shape, -1), np.zeros(shape), vectors, reasons)

    def _of_group(self, group: _Group, histories: UserHistories) -> TopLists:
        predictor, lists = self._predictor, self._blank(group.ids)
        # The device has the next call while this one's answer is fetched.
        calls = itertools.chain(self._started(group, histories), [None])
        for call, _ in itertools.pairwise(calls):
            assert call is not None
            for place, found in zip(call[0], predictor.finish(call[1]), strict=False):
                require(is_sound(found), "The model gives scores that are not numbers.")
                own = predictor.for_user(self._filters, group.ids[place], group.pasts[place])
                items, scores = predictor.ranked(found, own)
                lists.items[place, : len(items)], lists.scores[place, : len(items)] = items, scores
                lists.vectors[place] = found.get("vector", 0)
        if lists.reasons is not None:
            for items, past in zip(lists.items, group.pasts, strict=True):
                reasons = predictor.reasons.of(items[items >= 0], past, self._filters.question.now)
                lists.reasons.append([reason.text for reason in reasons])
        return lists

    def _started(
        self, group: _Group, histories: UserHistories
    ) -> Iterator[tuple[Column, dict[str, jax.Array]]]:
        """Yields the places in the group that each call answers, and its outputs."""
        predictor, rows, lengths = self._predictor, self._rows, histories.lengths(group.numbers)
        k = SHORT_LIST if self._k <= SHORT_LIST else max(self._k, predictor.card.most_k)
        if self._plan.sampled_k:
            lengths[:] = predictor.card.policy.history_length
        for length in np.unique(lengths).tolist():
            program = predictor.program(self._plan._replace(length=length), rows, k)
            (alike,) = (lengths == length).nonzero()
            for places in np.split(alike, range(rows, len(alike), rows)):
                some = np.pad(group.numbers[places], (0, rows - len(places)), "edge")
                history = tuple(histories.rows(some, length))
                yield places, program(history, self._barred(group, places))

    def _barred(self, group: _Group, places: Column) -> Int[np.ndarray, "words tokens"]:
        predictor = self._predictor
        personal = self._filters._replace(allowed=None, deny=NO_ITEMS, unlisted=NO_ITEMS)
        own = [predictor.for_user(personal, group.ids[x], group.pasts[x]) for x in places]
        bits = barred_bits(own, self._rows, self._first_item, len(predictor.index))
        return bits | self._barred_for_all
