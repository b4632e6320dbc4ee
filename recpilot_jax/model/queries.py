"""Builds what the model needs for each user: the network's input, and the user's own filters."""

import collections
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from recpilot_jax.data.clickstream import Clickstream
from recpilot_jax.model.card import Card
from recpilot_jax.model.filters import ResolvedFilters
from recpilot_jax.model.histories import CheckedHistories, HistoryReader, ParsedHistories, joined
from recpilot_jax.model.item_index import NO_ITEMS, ItemIndex, as_id
from recpilot_jax.model.reasons import UserEvents
from recpilot_jax.model.user_histories import UserHistories, spans
from recpilot_jax.policy.batch import AnyHistory, OrderedHistory, rows_of

_USERS_AT_ONCE = 64


class Query(NamedTuple):
    """The model's input for one user."""

    user: str
    history: AnyHistory
    """The user's history, as one row of the network's input."""
    filters: ResolvedFilters
    events: list[tuple[int, str, int]]
    """Each event's action, item id and time in microseconds."""
    past: UserEvents


class CheckedRequest(NamedTuple):
    """A request about one user, whose history is valid but not yet the network's input."""

    user: object
    history: CheckedHistories
    filters: ResolvedFilters


class QueryBuilder:
    """Turns users' histories into a `Query` each: the network's input, and the user's filters."""

    def __init__(self, card: Card, index: ItemIndex) -> None:
        self._card, self._index, self.reader = card, index, HistoryReader(card, index)

    def from_histories(
        self, users: Sequence[object], histories: Sequence[object], filters: ResolvedFilters
    ) -> Iterator[Query]:
        """Returns the model's input for each history."""
        filters.check_users(list(map(as_id, users)))
        if (checked := self.reader.read(histories)).items:
            return self.from_events(users, self.reader.sort(checked), filters)
        return (self.new_visitor(filters, user) for user in users)

    def check(self, history: object, filters: ResolvedFilters, user: object = "") -> CheckedRequest:
        """Validates one history of JSON events without opening DuckDB, unless it is checked."""
        filters.check_users([as_id(user)])
        if not isinstance(history, CheckedHistories):
            history = self.reader.read([history], strict=True)
        if history.times:
            filters.context.require_after(max(history.times))
        return CheckedRequest(user, history, filters)

    def from_request(self, history: object, filters: ResolvedFilters, user: object = "") -> Query:
        """Returns the model's input for one history of JSON events, without opening DuckDB."""
        return self.from_checked([self.check(history, filters, user)])[0]

    def from_checked(self, requests: Sequence[CheckedRequest], length: int = 0) -> list[Query]:
        """Returns the model's input for each request, padded to `length` or else the maximum.

        NumPy takes little longer over many histories than over one, so requests with the same
        context and rule for sessions are built together.
        """
        queries, alike = {}, collections.defaultdict(list)
        for place, (user, history, filters) in enumerate(requests):
            if history.items:
                alike[filters.context, history.layout.sessions].append(place)
            else:
                queries[place] = self.new_visitor(filters, user)
        for places in alike.values():
            users, histories, own = zip(*(requests[place] for place in places), strict=True)
            built = self._built(users, self.reader.sort(joined(histories)), own, 0, length)
            queries.update(zip(places, built, strict=True))
        return [queries[place] for place in range(len(requests))]

    def from_events(
        self,
        users: Sequence[object],
        parsed: ParsedHistories,
        filters: ResolvedFilters,
        first_user: int = 0,
    ) -> Iterator[Query]:
        """Yields the model's input for each user. Indices in `parsed` start at `first_user`."""
        return self._built(users, parsed, [filters] * len(users), first_user)

    def _built(
        self,
        users: Sequence[object],
        parsed: ParsedHistories,
        filters: Sequence[ResolvedFilters],
        first_user: int,
        length: int = 0,
    ) -> Iterator[Query]:
        """Yields the model's input for each user. Their `filters` must have the same context."""
        (events, ids, layout), card = parsed, self._card
        numbers = self._index.numbers(ids)
        histories = UserHistories(card, events, numbers, layout, filters[0].context)
        for start in range(0, len(users), _USERS_AT_ONCE):
            some = first_user + np.arange(start, min(start + _USERS_AT_ONCE, len(users)))
            batch = histories.rows(some, length or card.policy.history_length)
            rows = (type(batch)(*row) for row in zip(*batch, strict=True))
            own_spans = map(slice, *(ends.tolist() for ends in spans(events.user, some)))
            for place, row, span in zip(itertools.count(start), rows, own_spans):
                action, item, time = events.action[span], events.item[span], events.time[span]
                named = map(ids.__getitem__, item.tolist())
                user, past = users[place], UserEvents(numbers[item], action, time, layout)
                yield Query(
                    str(user),
                    row,
                    self.for_user(filters[place], as_id(user), past),
                    list(zip(action.tolist(), named, time.tolist(), strict=True)),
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
