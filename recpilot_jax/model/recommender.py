"""The public calls of an exported model, which turn histories and logs into records and tables."""

import logging
import math
from collections.abc import Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

import numpy as np

from recpilot_jax.catalogue.prices import find_prices
from recpilot_jax.data.id_match import FEW_IDS
from recpilot_jax.data.reading.catalogue import Fields, read_listing
from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadKeywords, ReadOptions
from recpilot_jax.errors import require, require_list_length
from recpilot_jax.model.api_types import (
    ContextKeywords,
    DataFrameLike,
    Event,
    Id,
    IdT,
    ItemKeywords,
    Json,
    ListKeywords,
    LogContextKeywords,
    LogListKeywords,
    PathName,
    TableSource,
    TableT,
)
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.histories import (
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

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped]


class Recommender:
    """An exported model, as `recpilot_jax.load` returns it.

    A result depends on the history and the keywords alone, and not on the clock or on the other
    users of the call. Bad input raises `recpilot_jax.RecPilotError`.
    """

    def __init__(
        self, folder: PathName, items: TableSource | None = None, **options: Unpack[ReadKeywords]
    ) -> None:
        self._predictor = Predictor(locate(folder))
        require(items is not None or not options, f"{', '.join(options)} needs items.")
        require("format" not in options, "The option format: a model reads by its own format.")
        if items is not None:
            reading = ReadOptions.from_keywords(options)
            for warning in self._predictor.read_catalogue(items, reading):
                logging.getLogger(__name__).warning(warning)

    @property
    def digest(self) -> str:
        """A hash of the model's settings, item ids and weights. `serve` reports it as `model`."""
        return self._predictor.bundle.digest

    def recommend(
        self,
        history: Iterable[Event],
        user: Id = "",
        *,
        k: int | None = None,
        **filters: Unpack[ListKeywords],
    ) -> Json:
        """Recommends items for one user, and simulates sessions that lead to them.

        Args:
            history: The user's events, in any order. An empty history gets a new visitor's list.
            user: The user's id. It is copied into the record, and selects the user's own ids if
                `allow` or `deny` is given by user.
            k: The length of the list, up to 1,000. None means the model's own, by default 10.
            **filters: Which items may be listed, and what to predict (`ListKeywords`).

        Returns:
            A trajectory record. Its `candidates` each have an `item` and a `score`, best first,
            and its `trajectories` are the simulated sessions. It also has the `user`, the sorted
            `history`, and the history's `unknown_items`, which the model did not read.
        """
        return self.recommend_many({user: history}, k=k, **filters)[0]

    def recommend_many(
        self,
        histories: Mapping[IdT, Iterable[Event]],
        *,
        k: int | None = None,
        **filters: Unpack[ListKeywords],
    ) -> list[Json]:
        """Recommends items for several users, much faster than a loop over `recommend`.

        Args:
            histories: A mapping from each user's id to their events, in any order.
            k: The length of each list, up to 1,000. None means the model's own, by default 10.
            **filters: Which items may be listed, and what to predict (`ListKeywords`).

        Returns:
            A record for each user, as `recommend` returns it, in the order of `histories`.
        """
        return self._records(histories, Filters(k, **filters))

    def recommend_log(
        self,
        log: TableSource,
        format: str | None = None,
        *,
        k: int | None = None,
        **options: Unpack[LogListKeywords],
    ) -> Iterator[Json]:
        """Recommends items for each user of a log, as the `infer` command does.

        Args:
            log: The events. All of a user's events are their history.
            format: The name of a built-in layout. None reads the log as the training log was
                read, or failing that by the default columns.
            k: The length of each list, up to 1,000. None means the model's own, by default 10.
            **options: Which items may be listed (`ListKeywords`), and how to read the log
                (`ReadKeywords`).

        Returns:
            An iterator of records, as `recommend` returns them, in order of the users' ids.
        """
        predictor, (others, reading) = self._predictor, _separated(options, format)
        filters = self._resolved(Filters(k, **others))
        with connect(reading.memory_limit) as database:
            layout = self._read_log(database, log, reading)
            filters.check_log(database)
            yield from LogPredictions(predictor, database, layout, filters)

    @overload
    def top_items(
        self, log: TableT, k: int = 10, *, format: str | None = None, **_: Unpack[LogListKeywords]
    ) -> TableT: ...

    @overload
    def top_items(
        self, log: PathName, k: int = 10, *, format: str | None = None, **_: Unpack[LogListKeywords]
    ) -> "pandas.DataFrame": ...

    def top_items(
        self,
        log: TableSource,
        k: int = 10,
        *,
        format: str | None = None,
        **options: Unpack[LogListKeywords],
    ) -> DataFrameLike:
        """Makes a table of the best items for each user of a log. It samples no sessions.

        Args:
            log: The events. All of a user's events are their history.
            k: The length of each list. One above 100 compiles a program of its own on first use.
            format: The name of a built-in layout. None reads the log as the training log was
                read, or failing that by the default columns.
            **options: Which items may be listed (`ListKeywords`), and how to read the log
                (`ReadKeywords`).

        Returns:
            A table of `user`, `item`, `score`, `rank` (from 1) and any `reason`. It is pandas,
            Polars or Arrow as the log is, and pandas for a path. Ids that came as numbers go back
            as numbers, unless that would change one of them.
        """
        lists, types = self._lists(log, *self._ranking(k, {"format": format, **options}))
        return lists_table(lists, self._predictor.bundle.item_ids, log, types)

    def score(
        self, history: Iterable[Event], items: Iterable[IdT], **context: Unpack[ContextKeywords]
    ) -> dict[IdT, float]:
        """Scores the given items for one user, for example to re-rank search results.

        Args:
            history: The user's events, in any order.
            items: The ids of up to 5,000 items.
            **context: Which session to predict, and when (`ContextKeywords`).

        Returns:
            Each item's log-probability of being bought, which does not depend on the other items
            given. An unknown item gets `-inf`. An item that is not on sale gets -50, and so does
            one that was too rare to get an embedding and is not in the history.
        """
        _require_keywords(context, ContextKeywords)
        items = list(items) if isinstance(items, Iterator) else items
        ids = texts("items", items)
        asked = dict(zip(items, ids, strict=True))
        require(len(asked) <= MOST_SCORED, f"At most {MOST_SCORED:,} items are scored at once.")
        when = context.get("in_session", False), context.get("now")
        filters = _warned(self._predictor.rescoring(list(asked.values()), *when))
        (record,) = self._answers({"": history}, filters)
        own_id = self._predictor.index.own_id
        scores = {own["item"]: own["score"] for own in record["candidates"]}
        return {item: scores.get(own_id(text), -math.inf) for item, text in asked.items()}

    def path_to(
        self, history: Iterable[Event], item: Id, **context: Unpack[ContextKeywords]
    ) -> Json:
        """Simulates a session in which the user ends by buying the given item.

        Args:
            history: The user's events, in any order.
            item: The id of an item that the model knows and that is on sale.
            **context: Which session to simulate, and when (`ContextKeywords`).

        Returns:
            A trajectory, with its `log_prob` and its `steps`, each an `action` and an `item`.
        """
        _require_keywords(context, ContextKeywords)
        predictor = self._predictor
        network = predictor.card.policy.network
        require(network == "causal", f"path_to needs the causal network, not the {network} one.")
        items = np.array([predictor.index.number(item)])
        require(items[0] not in predictor.unlisted, f"The catalogue no longer lists {item!r:.80}.")
        filters = self._resolved(Filters(**context))
        with connect() as database:
            layout = self._read_histories(database, [history])
            batches = list(LogPredictions(predictor, database, layout, filters).batches())
        query = batches[0][0][1] if batches else predictor.new_visitor(filters)
        paths = predictor.paths(query, predictor.answer(query), items)
        return trajectory_of(paths[items[0] + predictor.card.tokens.first_item], predictor.bundle)

    def similar(self, item: Id, k: int = 10, **filters: Unpack[ItemKeywords]) -> list[Json]:
        """Finds substitutes for an item, by their catalogue text and their embeddings.

        Args:
            item: The id of an item that the model knows.
            k: The length of the list, up to 1,000.
            **filters: Which items may be listed (`ItemKeywords`).

        Returns:
            An `item` and a `score` for each, best first. The score is 0.7 times the cosine of the
            two items' text plus 0.3 times that of their embeddings. For a model trained with no
            catalogue, it is the cosine of the embeddings.
        """
        _require_keywords(filters, ItemKeywords)
        return self._related("similar", item, Filters(k, **filters))

    def bought_with(self, item: Id, k: int = 10, **filters: Unpack[ItemKeywords]) -> list[Json]:
        """Finds the items that were most often bought together with an item in training.

        Args:
            item: The id of an item that the model knows.
            k: The length of the list. The export stores up to 100 for each item.
            **filters: Which items may be listed (`ItemKeywords`).

        Returns:
            An `item` and a `score` for each, best first. A score's whole part counts the sessions
            that bought both items, and its fraction is for one user's purchases in nearby sessions.
        """
        _require_keywords(filters, ItemKeywords)
        return self._related("bought_with", item, Filters(k, **filters))

    def item_vectors(self) -> "pandas.DataFrame":
        """Gives the items' embeddings, to be searched by inner product with `user_vectors`.

        Returns:
            A pandas table of `item` and `vector`, without rare items and those not on sale.
        """
        return vectors_table("item", *self._predictor.item_vectors(), "", None)

    def semantic_ids(self) -> "pandas.DataFrame":
        """Quantises the items' embeddings into semantic ids: a few codes each, coarsest first.

        Returns:
            A pandas table of `item`, `semantic_id`, `codes`, `suffix` and `version`, with a row
            for each item that has an embedding.
        """
        return table_library("").DataFrame(self._predictor.related.semantic_ids.columns())

    @overload
    def user_vectors(
        self, log: TableT, *, format: str | None = None, **_: Unpack[LogContextKeywords]
    ) -> TableT: ...

    @overload
    def user_vectors(
        self, log: PathName, *, format: str | None = None, **_: Unpack[LogContextKeywords]
    ) -> "pandas.DataFrame": ...

    def user_vectors(
        self, log: TableSource, *, format: str | None = None, **options: Unpack[LogContextKeywords]
    ) -> DataFrameLike:
        """Gives each user of a log a vector, for retrieval among the same model's `item_vectors`.

        The inner product approximates the scores of items that are new to the user, but not of
        those in the history. So add the history's items, and re-rank them all with `score`.

        Args:
            log: The events. All of a user's events are their history.
            format: The name of a built-in layout. None reads the log as the training log was
                read, or failing that by the default columns.
            **options: Which session to predict (`ContextKeywords`), and how to read the log
                (`ReadKeywords`).

        Returns:
            A table of `user` and `vector`. It is pandas, Polars or Arrow as the log is, and pandas
            for a path.
        """
        _require_keywords(options, LogContextKeywords)
        self._predictor.require_head("A user's vector")
        lists, types = self._lists(log, *self._ranking(1, {"format": format, **options}))
        return vectors_table("user", lists.users, lists.vectors, log, types[0])

    def evaluate(
        self,
        past: TableSource,
        test: TableSource,
        k: int = 10,
        *,
        format: str | None = None,
        items: TableSource | None = None,
        price_column: str = "",
        **options: Unpack[LogListKeywords],
    ) -> dict[str, float]:
        """Scores the lists that `top_items` makes from past events against later purchases.

        A test is refused if the model was trained on any of its purchases.

        Args:
            past: The events before the test. A test user with none gets a new visitor's list.
            test: What the users then bought. It needs only the columns of users and items. With
                no column of actions, every row is a purchase.
            k: The length of the lists.
            format: The name of a built-in layout. None reads the tables as the training log was
                read, or failing that by the default columns.
            items: A catalogue with prices, which adds `revenue@k` to the metrics.
            price_column: The catalogue's column of prices. By default it is found by its name.
            **options: Which items may be listed (`ListKeywords`), and how to read the tables
                (`ReadKeywords`).

        Returns:
            `recall@k`, `ndcg@k`, `coverage@k` and `novelty@k`, with k as a number, and the counts
            `users` and `users_without_history`.
        """
        require(test is not None, "Give a path or a pandas, Polars or Arrow table, not NoneType.")
        keywords = {"format": format, **options}
        return self._tested(past, test, None, k, items, price_column, keywords).metrics

    def compare(
        self,
        other: "Recommender",
        log: TableSource,
        test: TableSource | None = None,
        k: int = 10,
        *,
        test_days: int | None = None,
        max_loss: float = MAX_LOSS,
        format: str | None = None,
        items: TableSource | None = None,
        price_column: str = "",
        **options: Unpack[LogListKeywords],
    ) -> Json:
        """Evaluates this model and another on the same users, as a check before a release.

        A model that was trained on the test is refused, so compare `export` folders, not `final`.

        Args:
            other: The model to compare with, such as yesterday's.
            log: The events. Without `test`, the log's last days are held out as the test.
            test: A table of later purchases, as `evaluate` takes it.
            k: The length of the lists.
            test_days: The number of last days to hold out. None means as many as this model's own
                test had. It cannot be given with `test`.
            max_loss: The share of the other model's NDCG that this model may lose and still pass.
            format: The name of a built-in layout. None reads the tables as each model's training
                log was read, or failing that by the default columns.
            items: A catalogue with prices, which adds `revenue@k` to the metrics.
            price_column: The catalogue's column of prices. By default it is found by its name.
            **options: Which items may be listed (`ListKeywords`), and how to read the tables
                (`ReadKeywords`).

        Returns:
            The metrics of this `model` and of the one that it is compared `against`, the `gain`
            paired by user, and a `verdict` from the 95% interval of the gain in NDCG. That is
            `"better"` or `"worse"` if the interval lies above or below 0, `"level"` if it rules
            out a loss of `max_loss`, and otherwise `"inconclusive"`.
        """
        require(isinstance(other, Recommender), "compare takes another model that `load` gave.")
        require(test is None or test_days is None, "Give a test table or test days, not both.")
        is_share = isinstance(max_loss, int | float) and 0 <= max_loss <= 1
        require(is_share, f"max_loss is a share from 0 to 1, such as 0.05, not {max_loss!r:.40}.")
        days = own_test_days(self._predictor.card) if test_days is None else test_days
        given = log, test, days, k, items, price_column, {"format": format, **options}
        ours, theirs = self._tested(*given), other._tested(*given)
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

    def _records(self, histories: Mapping[Any, Any], requested: Filters) -> list[RecordDict]:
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
        items: Any,
        price_column: str,
        options: dict[str, Any],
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


def _require_keywords(given: Mapping[str, object], keywords: type) -> None:
    for name in given:
        require(name in keywords.__annotations__, f"This call has no keyword {name!r:.40}.")


def _warned(filters: ResolvedFilters) -> ResolvedFilters:
    if filters.unknown:
        logging.getLogger(__name__).warning(filters.about_unknown)
    return filters


def _warn_if_for_no_one(filters: ResolvedFilters, users: Iterable[str]) -> None:
    if (listed := filters.listed_users) and listed.isdisjoint(users):
        message = "allow or deny is by user, and has none of these users. It has %.80r."
        logging.getLogger(__name__).warning(message, min(listed))


def _separated(
    options: Mapping[str, Any], format: str | None = None
) -> tuple[dict[str, Any], ReadOptions]:
    """Splits keywords into the filters and the options for reading a log."""
    filters = {name: options[name] for name in Filters._fields if name in options}
    reading = {name: value for name, value in options.items() if name not in filters}
    return filters, ReadOptions.from_keywords(reading, format)
