"""A loaded export: ordered events become its inputs, and its outputs become records."""

import copy
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from recpilot_jax.data.clickstream import Clickstream, make_clickstream
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.sessions import make_steps
from recpilot_jax.data.timeline import Rows, Timeline, histories
from recpilot_jax.model.bundle import ARTEFACTS, read_bundle, with_longer_lists
from recpilot_jax.model.filters import Filters, Items, ResolvedFilters, barred_bits
from recpilot_jax.model.question import Question
from recpilot_jax.model.records import RecordDict, make_record
from recpilot_jax.policy.batch import AnyHistory, rows_of
from recpilot_jax.storage.paths import Location

BATCH = max(ARTEFACTS)
"""Other sizes round differently, so whatever can wait for a full batch takes this one."""
Outputs = dict[str, np.ndarray]
"""One row of the program's outputs."""
_HistoriesOf = Callable[[Rows], AnyHistory]
"""A function from a run of user numbers, and the one after its last, to those users' histories."""


class Query(NamedTuple):
    """All that the model is asked about one user."""

    history: AnyHistory
    """The user's history, as a single row."""
    filters: ResolvedFilters
    events: list[tuple[int, str, int]]
    """Each event's action, item id and time in microseconds."""


class Predictor:
    """Runs an export's compiled programs, which take batches of the given sizes."""

    def __init__(self, folder: Location, sizes: Sequence[int] = (BATCH,)) -> None:
        self.sizes = sorted(sizes)
        self.bundle = read_bundle(folder, self.sizes)
        self.card = self.bundle.card
        self._numbers = {item: number for number, item in enumerate(self.bundle.item_ids)}

    def ranking_at_least(self, k: int) -> "Predictor":
        """Returns this predictor, or one with programs built for lists longer than its own."""
        if k <= self.card.most_k:
            return self
        longer = copy.copy(self)
        longer.bundle = with_longer_lists(self.bundle, k)
        longer.card = longer.bundle.card
        return longer

    def filters(self, requested: Filters, within: ResolvedFilters | None = None) -> ResolvedFilters:
        within = within or ResolvedFilters(self.card.candidates.k)
        in_session = within.question.in_session or requested.in_session
        question = Question.of(self.card, in_session, requested.now)
        return within.narrowed(requested, self._numbers, self.card.most_k)._replace(
            question=question
        )

    def numbers(self, ids: Sequence[str]) -> Items:
        """Returns each id's row number, or -1 for an item that the model does not know."""
        return np.array([self._numbers.get(item, -1) for item in ids], np.int32)

    def new_visitor(self, filters: ResolvedFilters) -> Query:
        card, nowhere = self.card, np.zeros(1, int)
        history = card.empty_history(1)
        if card.policy.causal:
            nothing = Clickstream.empty(len(card.format.features))
            history = filters.question.histories(card, nothing, nowhere, nowhere, nowhere)
        return Query(rows_of(history, 0), filters, [])

    def queries(
        self, events: Events, ids: Sequence[str], layout: LogFormat, filters: ResolvedFilters
    ) -> Iterator[Query]:
        """Yields each user's query. `ids` are those of the items as `events` numbers them."""
        filters.question.require_after(int(events.time.max()))
        card, numbers = self.card, self.numbers(ids)
        if card.policy.causal:
            histories_of = self._in_order(events, numbers, layout, filters.question)
        else:
            histories_of = self._by_steps(events, numbers, layout)
        stop = events.user[-1] + 1
        for first in range(events.user[0], stop, BATCH):
            users = np.arange(first, min(first + BATCH, stop) + 1, dtype=np.int32)
            batch, spans = histories_of(users), np.searchsorted(events.user, users)
            for row, span in enumerate(map(slice, spans[:-1], spans[1:])):
                action, item = events.action[span], events.item[span]
                own = zip(action.tolist(), item.tolist(), events.time[span].tolist(), strict=True)
                yield Query(
                    rows_of(batch, row),
                    filters.for_history(numbers[item], action == len(card.actions) - 1),
                    [(action, ids[item], time) for action, item, time in own],
                )

    def _by_steps(self, events: Events, numbers: Items, layout: LogFormat) -> _HistoriesOf:
        card, steps = self.card, make_steps(events, layout)
        steps = steps._replace(item=numbers[steps.item])
        steps = steps.only(steps.item >= 0)
        known = np.flatnonzero(steps.item < card.num_items)
        timeline = Timeline(
            steps.item, steps.action, steps.repeats, steps.day, steps.session, known
        )

        def histories_of(users: Rows) -> AnyHistory:
            edges = np.searchsorted(steps.user, users)
            return histories(timeline, edges[:-1], edges[1:], card.tokens, card.policy)

        return histories_of

    def _in_order(
        self, events: Events, numbers: Items, layout: LogFormat, question: Question
    ) -> _HistoriesOf:
        user, whole = make_clickstream(events, layout)
        whole = whole._replace(item=numbers[whole.item])
        reader, stream = user[whole.item >= 0], whole.only(whole.item >= 0)

        def histories_of(users: Rows) -> AnyHistory:
            edges = np.searchsorted(reader, users)
            last_session = whole.session[np.searchsorted(user, users[1:]) - 1]
            return question.histories(self.card, stream, edges[:-1], edges[1:], last_session)

        return histories_of

    def inputs(self, queries: Sequence[Query]) -> tuple[object, ...]:
        """Returns the inputs that follow the weights, for the smallest batch that is enough."""
        card, rows = self.card, next(size for size in self.sizes if size >= len(queries))
        columns = tuple(card.empty_history(rows))
        for row, query in enumerate(queries):
            for column, values in zip(columns, query.history, strict=True):
                column[row] = values
        filters = [query.filters for query in queries]
        barred = barred_bits(filters, rows, card.tokens.first_item, len(self.bundle.item_ids))
        return columns, np.uint32(card.seed), barred

    def start(self, queries: Sequence[Query]) -> dict[str, jax.Array]:
        """Starts the program, and returns while the device works. `finish` waits for it."""
        rows = next(size for size in self.sizes if size >= len(queries))
        return self.bundle.programs[rows](self.bundle.weights, *self.inputs(queries))

    @staticmethod
    def finish(started: dict[str, jax.Array]) -> list[Outputs]:
        """Returns each row's outputs. The rows that padded the batch come last."""
        found = jax.device_get(started)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def top_list(self, found: Outputs, k: int) -> tuple[Items, np.ndarray]:
        """Returns the row numbers and scores of the first k items in one user's outputs."""
        best = np.flatnonzero(found["items"] >= 0)[:k]
        return found["items"][best] - self.card.tokens.first_item, found["scores"][best]

    def for_new_visitor(self, filters: ResolvedFilters) -> Outputs:
        return self.finish(self.start([self.new_visitor(filters)]))[0]

    def record(self, user: str, query: Query, found: Outputs) -> RecordDict:
        unknown = {item for _, item, _ in query.events if item not in self._numbers}
        ids, k = self.bundle.item_ids, query.filters.k
        return make_record(user, query.events, unknown, found, self.card, ids, k)
