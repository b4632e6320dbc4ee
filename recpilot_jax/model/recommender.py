"""The calls of a loaded export: histories and logs go in, and records and tables come out."""

import logging
import math
import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.id_match import FEW_IDS
from recpilot_jax.data.reading.catalogue import Fields, read_listing
from recpilot_jax.data.reading.conditions import Where
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadOptions
from recpilot_jax.errors import require, require_list_length
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.histories import (
    Event,
    as_id,
    likely_layouts,
    read_any_log,
    read_histories,
    warn_of_unknown,
)
from recpilot_jax.model.item_index import texts
from recpilot_jax.model.log_lists import LogLists, TopLists
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.own_test import Tested, read_test, score_on_test
from recpilot_jax.model.predictor import MOST_SCORED, Predictor
from recpilot_jax.model.question import Now
from recpilot_jax.model.records import RecordDict, candidates_of, trajectory_of
from recpilot_jax.model.release_gate import (
    MAX_LOSS,
    hold_out_last_days,
    own_test_days,
    side_by_side,
)
from recpilot_jax.model.stock import under_own_ids
from recpilot_jax.model.tables import id_types, lists_table, table_library, vectors_table
from recpilot_jax.storage.paths import locate


class Recommender:
    """An exported policy. The same history always gets the same answer.

    Every call that makes a user's list takes these keywords:

    - `k`, the length of the list.
    - `allow` and `deny`: ids, a mapping from users to ids, or a table of items and perhaps users.
    - `deny_bought`, `deny_seen` and `only_seen`, which go by the user's history.
    - `where`, a condition on the catalogue's columns, and `cap`, as in `{"brand": 2}`.
    - `boost`, as in `{"margin": 0.25}`, which adds that times a column's log to the scores.
    - `in_session`, to ask what the history's last session will still buy, and not the next one.
    - `now`, the time of the question, if the caller wants it to count.
    - `lists_only`, for a record with no trajectories, which comes much sooner.
    - `reasons`, for a reason beside each item.
    """

    def __init__(self, folder: str | os.PathLike[str], items: Any = None, **options: Any) -> None:
        self._predictor = Predictor(locate(folder))
        require(items is not None or not options, f"{', '.join(options)} needs items.")
        require("format" not in options, "The option format: a model reads by its own format.")
        if items is not None:
            for sentence in self._predictor.read_catalogue(
                items, ReadOptions.from_keywords(options)
            ):
                logging.getLogger(__name__).warning(sentence)

    @property
    def digest(self) -> str:
        """The hash by which `serve` names this model."""
        return self._predictor.bundle.digest

    def recommend(
        self,
        history: Iterable[Event],
        user: str = "",
        *,
        k: int | None = None,
        allow: Any = None,
        deny: Any = None,
        deny_bought: bool = False,
        **filters: Any,
    ) -> RecordDict:
        """Returns the trajectory record for one history, which may be empty and in any order."""
        return self._records({user: history}, Filters(k, allow, deny, deny_bought, **filters))[0]

    def recommend_many(
        self,
        histories: Mapping[str, Iterable[Event]],
        *,
        k: int | None = None,
        allow: Any = None,
        deny: Any = None,
        deny_bought: bool = False,
        **filters: Any,
    ) -> list[RecordDict]:
        """Returns a record for each user, in the order given."""
        return self._records(histories, Filters(k, allow, deny, deny_bought, **filters))

    def recommend_log(
        self,
        log: Any,
        format: str | None = None,
        *,
        k: int | None = None,
        allow: Any = None,
        deny: Any = None,
        deny_bought: bool = False,
        **options: Any,
    ) -> Iterator[RecordDict]:
        """Yields a record for each user of a log, by id, from all of that user's events.

        The log and the options are as for `prepare_log`. With no `format`, the log is read as the
        training log was, or else has the default columns.
        """
        predictor, (others, reading) = self._predictor, _separated(options, format)
        filters = self._resolved(Filters(k, allow, deny, deny_bought, **others))
        with connect(reading.memory_limit) as database:
            layout = self._read_log(database, log, reading)
            filters.check_log(database)
            yield from LogPredictions(predictor, database, layout, filters)

    def top_items(self, log: Any, k: int = 10, **options: Any) -> Any:
        """Returns the k best items for each user of a log, as a table of user, item, score, rank.

        The log is read as by `recommend_log`. The table is pandas, Polars or Arrow as the log is,
        and pandas for a path. Ranks count from 1.
        """
        lists, types = self._lists(log, *self._ranking(k, options))
        return lists_table(lists, self._predictor.bundle.item_ids, log, types)

    def score(
        self,
        history: Iterable[Event],
        items: Iterable[Any],
        *,
        in_session: bool = False,
        now: Now = None,
    ) -> dict[Any, float]:
        """Returns each item's score, which no other item changes. An unknown one's is -inf."""
        items = list(items) if isinstance(items, Iterator) else items
        ids = texts("items", items)
        asked = dict(zip(items, ids, strict=True))
        require(len(asked) <= MOST_SCORED, f"At most {MOST_SCORED:,} items are scored at once.")
        filters = _warned(self._predictor.rescoring(list(asked.values()), in_session, now))
        (record,) = self._answers({"": history}, filters)
        own_id = self._predictor.index.own_id
        scores = {own["item"]: own["score"] for own in record["candidates"]}
        return {item: scores.get(own_id(text), -math.inf) for item, text in asked.items()}

    def path_to(
        self, history: Iterable[Event], item: Any, *, in_session: bool = False, now: Now = None
    ) -> dict[str, Any]:
        """Returns a simulated session that ends in buying the item, as a record's trajectory."""
        predictor = self._predictor
        network = predictor.card.policy.network
        require(network == "causal", f"path_to needs the causal network, not the {network} one.")
        items = np.array([predictor.index.number(item)])
        require(items[0] not in predictor.unlisted, f"The catalogue no longer lists {item!r:.80}.")
        filters = self._resolved(Filters(in_session=in_session, now=now))
        with connect() as database:
            layout = self._read_histories(database, [history])
            batches = list(LogPredictions(predictor, database, layout, filters).batches())
        query = batches[0][0][1] if batches else predictor.new_visitor(filters)
        paths = predictor.paths(query, predictor.answer(query), items)
        return trajectory_of(paths[items[0] + predictor.card.tokens.first_item], predictor.bundle)

    def similar(
        self,
        item: Any,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        where: Where = None,
        cap: Mapping[str, int] | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the items most like one, by their descriptions and their rows."""
        return self._related("similar", item, Filters(k, allow, deny, where=where, cap=cap))

    def bought_with(
        self,
        item: Any,
        k: int = 10,
        *,
        allow: Any = None,
        deny: Any = None,
        where: Where = None,
        cap: Mapping[str, int] | None = None,
    ) -> list[dict[str, Any]]:
        """Returns the items that most training sessions bought with one, scored by that count."""
        return self._related("bought_with", item, Filters(k, allow, deny, where=where, cap=cap))

    def item_vectors(self) -> Any:
        """Returns a pandas table of each item that is on sale and has a vector, with that."""
        return vectors_table("item", *self._predictor.item_vectors(), "", None)

    def semantic_ids(self) -> Any:
        """Returns a pandas table of each item of the vocabulary, its semantic id and its codes."""
        return table_library("").DataFrame(self._predictor.related.semantic_ids.columns())

    def user_vectors(
        self, log: Any, *, in_session: bool = False, now: Now = None, **options: Any
    ) -> Any:
        """Returns a table of each user of a log and their vector. It is read as by `top_items`."""
        self._predictor.require_head("A user's vector")
        filters = self._resolved(Filters(1, in_session=in_session, now=now))
        lists, types = self._lists(log, filters, ReadOptions.from_keywords(options))
        return vectors_table("user", lists.users, lists.vectors, log, types[0])

    def evaluate(self, past: Any, test: Any, k: int = 10, **options: Any) -> dict[str, float]:
        """Scores the lists that `top_items` makes from the past, against the purchases in a test.

        It returns recall, NDCG, coverage and novelty at k, and revenue if `items` is a catalogue
        with prices. The test needs only users and items. A test user with no past is counted, and
        gets a new visitor's list.
        """
        require(test is not None, "Give a path or a pandas, Polars or Arrow table, not NoneType.")
        return self._tested(past, test, None, k, **options).metrics

    def compare(
        self,
        other: "Recommender",
        log: Any,
        test: Any = None,
        k: int = 10,
        *,
        test_days: int | None = None,
        max_loss: float = MAX_LOSS,
        **options: Any,
    ) -> dict[str, Any]:
        """Evaluates this model and another on a log's last days, or on a test, and pairs them.

        `test_days` defaults to those of this model's split by time. The `verdict` is "better",
        "worse", "level" if a loss of over `max_loss` of the other's NDCG is ruled out, or else
        "inconclusive".
        """
        require(isinstance(other, Recommender), "compare takes another model that `load` gave.")
        require(test is None or test_days is None, "Give a test table or test days, not both.")
        is_share = isinstance(max_loss, int | float) and 0 <= max_loss <= 1
        require(is_share, f"max_loss is a share from 0 to 1, such as 0.05, not {max_loss!r:.40}.")
        days = own_test_days(self._predictor.card) if test_days is None else test_days
        ours, theirs = (model._tested(log, test, days, k, **options) for model in (self, other))
        return side_by_side(ours, theirs, (self.digest, other.digest), k, max_loss)

    def _read_log(self, database: Database, log: Any, reading: ReadOptions) -> LogFormat:
        layout = read_any_log(database, log, self._predictor.card, reading)
        warn_of_unknown(self._predictor.index.match_events(database, layout, "the log"), "the log")
        return layout

    def _read_histories(self, database: Database, histories: Collection[Any]) -> LogFormat:
        layout = read_histories(database, histories, self._predictor.card)
        is_one = len(histories) == 1
        source = "the history" if is_one else "the histories"
        are_few = len(histories) < FEW_IDS
        unknown = self._predictor.index.match_events(database, layout, source, may_be_new=are_few)
        if not is_one:  # One record's `unknown_items` cannot be missed.
            warn_of_unknown(unknown, source)
        return layout

    def _records(self, histories: Mapping[str, Any], requested: Filters) -> list[RecordDict]:
        filters = self._resolved(requested)
        require(
            not filters.is_by_user or all(map(as_id, histories)),
            "allow or deny is by user, so give the user's id. For one list, give its ids alone.",
        )
        filters.check_users(users := list(map(as_id, histories)))
        _warn_if_for_no_one(filters, users)
        return self._answers(histories, filters)

    def _answers(self, histories: Mapping[str, Any], filters: ResolvedFilters) -> list[RecordDict]:
        predictor, names = self._predictor, list(map(as_id, histories))
        with connect() as database:
            layout = self._read_histories(database, histories.values())
            records = LogPredictions(predictor, database, layout, filters, names)
            answered = {int(record["user"]): record for record in records}
        empty = [number for number in range(len(names)) if number not in answered]
        visitors = predictor.for_new_visitors(filters, (names[number] for number in empty))
        for number, (query, found) in zip(empty, visitors, strict=True):
            answered[number] = predictor.record("", query, found)
        return [answered[number] | {"user": str(user)} for number, user in enumerate(histories)]

    def _lists(
        self, log: Any, filters: ResolvedFilters, reading: ReadOptions
    ) -> tuple[TopLists, list[str | None]]:
        """Returns everyone's list, and the types of the log's ids."""
        table_library(log)
        predictor = self._predictor
        with connect(reading.memory_limit) as database:
            layout = self._read_log(database, log, reading)
            filters.check_log(database)
            types = id_types(database, log, layout)
            lists = LogLists(predictor, database, layout, filters).whole()
        _warn_if_for_no_one(filters, lists.users)
        return lists, types

    def _related(self, kind: str, item: Any, requested: Filters) -> list[dict[str, Any]]:
        predictor, filters = self._predictor, self._resolved(requested)
        require(not filters.is_by_user, f"{kind} is for no user, so its lists cannot be by user.")
        return candidates_of(predictor.related.ranked(kind, item, filters), predictor.index.ids)

    def _tested(
        self,
        past: Any,
        test: Any,
        days: Any,
        k: int,
        *,
        items: Any = None,
        price_column: str = "",
        **options: Any,
    ) -> Tested:
        """Scores the model on a test table, or without one on the past's last days."""
        predictor, card = self._predictor, self._predictor.card
        filters, reading = self._ranking(k, options)
        layouts = likely_layouts(card, reading)
        catalogue: Fields = {}
        if items is not None:
            listing = read_listing(items, layouts[0], reading)
            catalogue = under_own_ids(listing, predictor.index.ids, layouts[0].merge_ids).fields
            predictor.index.known.check(dict.fromkeys(catalogue, 1), "the catalogue", least_known=0)
        prices = find_prices(catalogue, price_column)
        require(
            items is None or prices is not None,
            "The catalogue is for revenue, and has no column named like a price with numbers in "
            "one currency. Name one with price_column.",
        )
        with connect(reading.memory_limit) as database:
            if test is not None:
                read_test(database, test, layouts, predictor, reading)
            layout = self._read_log(database, past, reading)
            if test is None:
                hold_out_last_days(database, layout, days, predictor.bundle)
            return score_on_test(predictor, database, layout, filters, prices)

    def _ranking(self, k: int, options: dict[str, Any]) -> tuple[ResolvedFilters, ReadOptions]:
        """Returns the filters for lists alone of any length, and the options for reading."""
        require_list_length(k)
        filters, reading = _separated(options)
        return self._resolved(Filters(k, **filters)._replace(lists_only=True), int(k)), reading

    def _resolved(self, requested: Filters, most_k: int = 0) -> ResolvedFilters:
        return _warned(self._predictor.filters(requested, most_k=most_k))


def _warned(filters: ResolvedFilters) -> ResolvedFilters:
    if filters.unknown:
        logging.getLogger(__name__).warning(filters.about_unknown)
    return filters


def _warn_if_for_no_one(filters: ResolvedFilters, users: Iterable[str]) -> None:
    if (listed := filters.listed_users) and listed.isdisjoint(users):
        message = "allow or deny is by user, and has none of these users. It has %.80r."
        logging.getLogger(__name__).warning(message, min(listed))


def _separated(
    options: dict[str, Any], format: str | None = None
) -> tuple[dict[str, Any], ReadOptions]:
    """Splits keywords into the filters and the options for reading a log."""
    filters = {name: options[name] for name in Filters._fields if name in options}
    reading = {name: value for name, value in options.items() if name not in filters}
    return filters, ReadOptions.from_keywords(reading, format)
