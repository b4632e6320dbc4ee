"""Builds what the model needs for each user: the network's input, and the user's own filters."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recpilot_jax.data.clickstream import Clickstream
from recpilot_jax.model.card import Card
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.histories import HistoryReader, ParsedHistories
from recpilot_jax.model.item_index import NO_ITEMS, ItemIndex, as_id
from recpilot_jax.model.reasons import UserEvents
from recpilot_jax.model.user_histories import UserHistories, spans
from recpilot_jax.policy.batch import AnyHistory, OrderedHistory, rows_of

_USERS_AT_ONCE = 16


class Query(NamedTuple):
    """The model's input for one user."""

    user: str
    history: AnyHistory
    """The user's history, as one row of the network's input."""
    filters: ResolvedFilters
    events: list[tuple[int, str, int]]
    """Each event's action, item id and time in microseconds."""
    past: UserEvents


class QueryBuilder:
    """Turns users' histories into a `Query` each: the network's input, and the user's filters."""

    def __init__(self, card: Card, index: ItemIndex) -> None:
        self._card, self._index, self._reader = card, index, HistoryReader(card, index)

    def from_histories(
        self,
        users: Sequence[object],
        histories: Sequence[object],
        filters: ResolvedFilters,
        strict: bool = False,
    ) -> Iterator[Query]:
        """Returns the model's input for each history. `strict` parses without ever using DuckDB."""
        filters.check_users(list(map(as_id, users)))
        if parsed := self._reader.read(histories, strict):
            return self.from_events(users, parsed, filters)
        return (self.new_visitor(filters, user) for user in users)

    def from_request(self, history: object, filters: ResolvedFilters, user: object = "") -> Query:
        """Returns the model's input for one history of JSON events, without opening DuckDB."""
        return next(self.from_histories([user], [history], filters, strict=True))

    def from_events(
        self,
        users: Sequence[object],
        parsed: ParsedHistories,
        filters: ResolvedFilters,
        first_user: int = 0,
    ) -> Iterator[Query]:
        """Yields the model's input for each user. Indices in `parsed` start at `first_user`."""
        (events, ids, layout), card = parsed, self._card
        numbers = self._index.numbers(ids)
        histories = UserHistories(card, events, numbers, layout, filters.context)
        for start in range(0, len(users), _USERS_AT_ONCE):
            some = first_user + np.arange(start, min(start + _USERS_AT_ONCE, len(users)))
            batch = histories.rows(some, card.policy.history_length)
            for row, span in enumerate(map(slice, *spans(events.user, some))):
                action, item, time = events.action[span], events.item[span], events.time[span]
                triples = zip(action.tolist(), item.tolist(), time.tolist(), strict=True)
                user, past = users[start + row], UserEvents(numbers[item], action, time, layout)
                yield Query(
                    str(user),
                    rows_of(batch, row),
                    self.for_user(filters, as_id(user), past),
                    [(action, ids[item], time) for action, item, time in triples],
                    past,
                )

    def new_visitor(self, filters: ResolvedFilters, user: object = "") -> Query:
        """Returns the model's input for a user with no history."""
        card, zero = self._card, np.zeros(1, int)
        history, past = card.empty_history(1), UserEvents(NO_ITEMS, NO_ITEMS, NO_ITEMS, card.format)
        if isinstance(history, OrderedHistory):
            nothing, length = Clickstream.empty(len(card.format.features)), history.tokens.shape[1]
            history = filters.context.histories(card, nothing, zero, zero, zero, length)
        filters = self.for_user(filters, as_id(user), past)
        return Query(str(user), rows_of(history, 0), filters, [], past)

    def for_user(self, filters: ResolvedFilters, user: str, past: UserEvents) -> ResolvedFilters:
        if not filters.is_personal:
            return filters
        is_known = past.items >= 0
        bought = past.items[is_known & (past.actions == len(self._card.actions) - 1)]
        return filters.for_user(user, past.items[is_known], bought, len(self._index))
