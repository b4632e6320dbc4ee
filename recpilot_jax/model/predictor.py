"""A loaded export: ordered events become its inputs, and its outputs become records."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from recpilot_jax.catalogue.columns import Columns
from recpilot_jax.data.clickstream import Clickstream
from recpilot_jax.data.id_match import MOST_RESPELT
from recpilot_jax.data.ordering import Events
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import DEFAULT_OPTIONS, ReadOptions
from recpilot_jax.errors import require
from recpilot_jax.model.bundle import ARTEFACTS, read_bundle
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.filters import Filters, ResolvedFilters, as_mask, barred_bits
from recpilot_jax.model.histories import read_any_catalogue
from recpilot_jax.model.item_index import NO_ITEMS, ItemIndex, Items
from recpilot_jax.model.programs import Program, Programs, batch_sizes
from recpilot_jax.model.question import Now, Question
from recpilot_jax.model.ranking import RARE_SCORE, Ranked
from recpilot_jax.model.reasons import Past, Reasons
from recpilot_jax.model.records import Path, RecordDict, Sampled, make_record, paths_in
from recpilot_jax.model.related import Related
from recpilot_jax.model.user_histories import UserHistories, spans
from recpilot_jax.policy.batch import AnyHistory, rows_of
from recpilot_jax.storage.paths import Location

BATCH = max(ARTEFACTS)
"""Other sizes round differently, so whatever can wait for a full batch takes this one."""
LONGEST_LIST, MOST_SCORED = 1000, 5000
SHORT_HISTORY = 128
Outputs = dict[str, np.ndarray]
"""One row of the programs' outputs."""


class Query(NamedTuple):
    """All that the model is asked about one user."""

    history: AnyHistory
    """The user's history, as a single row."""
    filters: ResolvedFilters
    events: list[tuple[int, str, int]]
    """Each event's action, item id and time in microseconds."""
    past: Past


class Plan(NamedTuple):
    """The programs that an answer takes. Requests with the same plan can share a batch."""

    sampled_k: int
    """The number of items that the sampler ranks, or 0 if no sessions are sampled."""
    scores_all: bool
    length: int = 0
    """The steps to which histories are cut, if they are all shorter than they can be."""


def is_sound(found: Outputs) -> bool:
    """Says whether the trajectories' log-probabilities are finite and no score is NaN."""
    scores = found["all_scores" if "all_scores" in found else "scores"]
    return bool(np.isfinite(found.get("log_prob", 0)).all() and not np.isnan(scores).any())


class Predictor:
    """Runs an export's programs, on batches of the given sizes."""

    def __init__(self, folder: Location, sizes: Sequence[int] = ()) -> None:
        self.sizes = sorted(sizes or {1, BATCH, max(batch_sizes())})
        self.bundle = bundle = read_bundle(folder)
        self.card, self._programs = bundle.card, Programs(bundle)
        self.index = ItemIndex(bundle.item_ids, self.card.format, bundle.stock.aliases)
        self.unlisted = self.index.numbers(bundle.stock.barred)
        self.related = Related(bundle, self.index)
        self.reasons = Reasons(bundle, self.related, ())
        self.columns: Columns | None = None
        self.compiled: frozenset[Plan] = frozenset()
        """The plans that `compile` has made ready."""

    def read_catalogue(self, items: Any, options: ReadOptions, *_: bool) -> list[str]:
        """Reads today's catalogue, which bars items and is what conditions and reasons use.

        It returns sentences that count the items which only it or only the model has.
        """
        options = options or DEFAULT_OPTIONS
        ids, stock = self.bundle.item_ids, self.bundle.stock
        listing = read_any_catalogue(items, self.card, ids, options)
        is_partial = self.card.format.unlisted_items == "keep"
        choice = options.overrides.get("unlisted_items") or "keep" * is_partial
        listed, most = dict.fromkeys(listing.fields, 1), MOST_RESPELT if choice else 0
        new = self.index.known.check(listed, "the catalogue", least_known=0, most_respelt=most)
        barred = stock.barred_by(listing, ids, choice)
        self.unlisted = self.index.numbers(barred)
        self.columns = Columns(listing.fields, ids)
        self.reasons = Reasons(self.bundle, self.related, self.columns.titles)
        lacks = "The catalogue lacks {:,} of the model's items, which"
        counted = {
            f"{lacks} are barred from lists.": len(barred),
            f"{lacks} meet no condition.": self.columns.unlisted - len(barred),
            "The model lacks {:,} of the catalogue's items. `add_items` adds them.": len(new.ids),
        }
        return [sentence.format(count) for sentence, count in counted.items() if count]

    def item_vectors(self) -> tuple[list[str], Float[np.ndarray, "items E"]]:
        """Returns the ids and the rows of the vocabulary's items that are on sale."""
        ids, rows = self.related.vectors()
        (listed,) = (~as_mask(self.unlisted, len(self.index))[: len(ids)]).nonzero()
        return [ids[item] for item in listed], rows[listed]

    def filters(
        self, requested: Filters, within: ResolvedFilters | None = None, most_k: int = 0
    ) -> ResolvedFilters:
        within = within or ResolvedFilters(self.card.candidates.k, unlisted=self.unlisted)
        in_session = within.question.in_session or requested.in_session
        question = Question.of(self.card, in_session, requested.now)
        most_k = most_k or max(LONGEST_LIST, self.card.most_k)
        narrowed = within.narrowed(requested, self.index, self.columns, most_k)
        return narrowed._replace(question=question)

    def rescoring(self, items: Any, in_session: bool, now: Now) -> ResolvedFilters:
        """Returns filters that rank the known ones of these items, by their unfiltered scores."""
        listed = self.index.listed("items", items)
        longest = max(len(listed.of(user)) for user in listed.by_user or [""])
        require(longest <= MOST_SCORED, f"At most {MOST_SCORED:,} items are scored for a user.")
        filters = self.filters(Filters(in_session=in_session, now=now, lists_only=True))
        return filters._replace(
            k=max(longest, 1), allow_by_user=listed, unknown=tuple(listed.unknown), rescales=False
        )

    @property
    def has_head(self) -> bool:
        """Whether the model ranks by its purchase head, which needs no sampled sessions."""
        return self.card.candidates.scoring == "intent"

    def require_head(self, what: str) -> None:
        require(
            self.has_head,
            f"{what} needs a model that ranks by its purchase head, and this one has "
            f"scoring = '{self.card.candidates.scoring}'.",
        )

    def plan(self, filters: ResolvedFilters) -> Plan:
        is_long = filters.k > self.card.most_k
        on_the_host = {"A cap": bool(filters.caps), "A boost": filters.boost is not None}
        on_the_host["Scoring given items"] = not filters.rescales
        for what in filter(on_the_host.get, on_the_host):
            self.require_head(what)
        if not self.has_head:
            return Plan(max(filters.k, LONGEST_LIST) if is_long else self.card.most_k, False)
        scores_all = is_long or any(on_the_host.values())
        return Plan(0 if filters.lists_only else self.card.most_k, scores_all)

    def shortened(self, plan: Plan, events: int = 0) -> Plan:
        """Returns a quicker plan if a history of so many events has one. The sampler has none."""
        policy = self.card.policy
        is_short = policy.causal and events < SHORT_HISTORY < policy.history_length
        return plan._replace(length=SHORT_HISTORY) if is_short and not plan.sampled_k else plan

    def program(self, plan: Plan, rows: int, k: int = 0) -> Program:
        """Returns the program for a plan. Lists alone may ask for a K."""
        programs, length = self._programs, plan.length or self.card.policy.history_length
        if plan.sampled_k and plan.scores_all:
            both = programs.sessions(rows, plan.sampled_k), programs.scores(rows, length)
            return lambda *inputs: both[0](*inputs) | both[1](*inputs)
        if plan.sampled_k:
            return programs.sessions(rows, plan.sampled_k)
        if plan.scores_all:
            return programs.scores(rows, length)
        return programs.lists(rows, length, k or self.card.most_k)

    def compile(self, plan: Plan) -> None:
        """Makes a plan's programs ready for every batch size, and for short and long histories."""
        plans = {plan._replace(length=0), self.shortened(plan)}
        for own, size in itertools.product(plans, self.sizes):
            self.program(own, size)
        self.compiled |= plans

    def new_visitor(self, filters: ResolvedFilters, user: str = "") -> Query:
        card, nowhere = self.card, np.zeros(1, int)
        history, past = card.empty_history(1), Past(NO_ITEMS, NO_ITEMS, NO_ITEMS, card.format)
        if card.policy.causal:
            nothing, length = Clickstream.empty(len(card.format.features)), history.tokens.shape[1]
            history = filters.question.histories(card, nothing, nowhere, nowhere, nowhere, length)
        return Query(rows_of(history, 0), self.for_user(filters, user, past), [], past)

    def for_user(self, filters: ResolvedFilters, user: str, past: Past) -> ResolvedFilters:
        bought = past.actions == len(self.card.actions) - 1
        return filters.for_user(user, past.items, bought, len(self.index))

    def queries(
        self,
        events: Events,
        ids: Sequence[str],
        layout: LogFormat,
        filters: ResolvedFilters,
        users: Sequence[str],
    ) -> Iterator[Query]:
        """Yields each user's query. `ids` are those of the items as `events` numbers them."""
        card, numbers, stop = self.card, self.index.numbers(ids), events.user[-1] + 1
        histories = UserHistories(card, events, numbers, layout, filters.question)
        names = iter(users)
        for first in range(events.user[0], stop, BATCH):
            some = np.arange(first, min(first + BATCH, stop))
            batch = histories.rows(some, card.policy.history_length)
            for row, span in enumerate(map(slice, *spans(events.user, some))):
                action, item, time = events.action[span], events.item[span], events.time[span]
                own = zip(action.tolist(), item.tolist(), time.tolist(), strict=True)
                past = Past(numbers[item], action, time, layout)
                yield Query(
                    rows_of(batch, row),
                    self.for_user(filters, next(names), past),
                    [(action, ids[item], time) for action, item, time in own],
                    past,
                )

    def inputs(
        self, queries: Sequence[Query], rows: int, length: int = 0
    ) -> tuple[tuple[Any, ...], np.ndarray]:
        """Returns a program's inputs, padded to that many rows."""
        card, filters = self.card, [query.filters for query in queries]
        columns = tuple(card.empty_history(rows, length))
        for row, query in enumerate(queries):
            for column, values in zip(columns, query.history, strict=True):
                column[row] = values[: column.shape[1]] if column.ndim > 1 else values
        return columns, barred_bits(filters, rows, card.tokens.first_item, len(self.index))

    def start(
        self, queries: Sequence[Query], least_rows: int = 0, plan: Plan | None = None
    ) -> dict[str, jax.Array]:
        """Starts the smallest program that is enough, and returns while the device works.

        All the queries have one plan.
        """
        rows = next(size for size in self.sizes if size >= max(len(queries), least_rows))
        plan = plan or self.plan(queries[0].filters)
        return self.program(plan, rows)(*self.inputs(queries, rows, plan.length))

    @staticmethod
    def finish(started: dict[str, jax.Array]) -> list[Outputs]:
        """Returns each row's outputs. The rows that padded the batch come last."""
        found = jax.device_get(started)
        return [dict(zip(found, row, strict=True)) for row in zip(*found.values(), strict=True)]

    def ranked(self, found: Outputs, filters: ResolvedFilters) -> Ranked:
        """Returns a user's list from their outputs. Rare items fill one that runs short."""
        first_item, items = self.card.tokens.first_item, len(self.index)
        if "all_scores" in found:
            (left,) = filters.open_items(items).nonzero()
            scores = found["all_scores"][first_item:][left]
            if filters.boost is not None:
                scores += filters.boost[left]
            return Ranked(left, scores).best(filters.k, filters.caps)
        best = np.flatnonzero(found["items"] >= 0)[: filters.k]
        listed, scores = found["items"][best] - first_item, found["scores"][best]
        if len(best) == filters.k:
            return Ranked(listed, scores)
        is_left = filters.open_items(items)
        is_left[listed] = is_left[: self.card.num_items] = False
        rare = np.flatnonzero(is_left)[: filters.k - len(best)]
        return Ranked(np.append(listed, rare), np.append(scores, [RARE_SCORE] * len(rare)))

    def answer(self, query: Query) -> Outputs:
        return self.finish(self.start([query]))[0]

    def for_new_visitors(
        self, filters: ResolvedFilters, users: Iterable[str]
    ) -> Iterator[tuple[Query, Outputs]]:
        """Answers users who have no history. One call serves them all, unless lists are by user."""
        found = None
        for user in users:
            query = self.new_visitor(filters, user)
            if found is None or filters.is_by_user:
                found = self.answer(query)
            yield query, found

    def paths(self, query: Query, found: Outputs, items: Items) -> dict[int, Path]:
        """Returns a path to each item by its token, or none if the network is not the causal one.

        The sampler is called again for those that `found` lacks.
        """
        if not self.card.policy.causal:
            return {}
        paths, tokens = paths_in(found), (items + self.card.tokens.first_item).tolist()
        missing, rows = [token for token in tokens if token not in paths], self.sizes[0]
        for first in range(0, len(missing), PATHS):
            some, ends = missing[first : first + PATHS], np.full((rows, PATHS), -1, np.int32)
            ends[0, : len(some)] = some
            program = self._programs.sessions(rows, self.plan(query.filters).sampled_k)
            paths |= paths_in(self.finish(program(*self.inputs([query], rows), ends))[0])
        return paths

    def record(self, user: str, query: Query, found: Outputs) -> RecordDict:
        filters, unknown = query.filters, {x for _, x, _ in query.events if x not in self.index}
        ranked, reasons = self.ranked(found, filters), None
        if filters.reasons:
            reasons = self.reasons.of(ranked.items, query.past, filters.question.now)
        sampled = None
        # If the filters leave the sampler no item, its trajectories mean nothing and are dropped.
        if not filters.lists_only and (found["items"] >= 0).any():
            sampled = Sampled(found, self.paths(query, found, ranked.items))
        return make_record(user, query.events, unknown, ranked, reasons, sampled, self.bundle)
