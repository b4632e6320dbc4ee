"""The Python API of an exported model, which turns histories and logs into recommendations."""

import contextlib
import copy
import functools
import logging
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Unpack, overload

from recpilot_jax.data.reading.database import Database, connect
from recpilot_jax.data.reading.formats import LogFormat
from recpilot_jax.data.reading.options import ReadKeywords, ReadOptions
from recpilot_jax.data.reading.spark import is_spark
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
from recpilot_jax.model.filter_resolver import MOST_SCORED
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.item_index import as_id, as_ids, warn_of_unknown
from recpilot_jax.model.log_lists import LogLists, TopLists
from recpilot_jax.model.log_predictions import LogPredictions
from recpilot_jax.model.log_reading import likely_layouts, read_any_log
from recpilot_jax.model.offline_test import OfflineScores, evaluate_offline, read_prices
from recpilot_jax.model.outside_lists import OutsideLists, names_a_model, read_outside_lists
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.release_gate import MAX_LOSS, side_by_side
from recpilot_jax.model.spark_lists import spark_lists
from recpilot_jax.model.tables import id_types, lists_table, table_library, vectors_table
from recpilot_jax.storage.paths import locate, resolved

if TYPE_CHECKING:
    import pandas  # type: ignore[import-untyped]


class Recommender:
    """An exported model, as `recpilot_jax.load` returns it.

    A result depends on the history and the keywords alone, and not on the clock or on the other
    users of the call. Bad input raises `recpilot_jax.RecPilotError`. Spark, Ray or joblib can send
    the model to a worker, which opens it from the same path, and so must be able to read that.
    """

    def __init__(
        self,
        folder: PathName,
        items: TableSource | None = None,
        network: type | None = None,
        **options: Unpack[ReadKeywords],
    ) -> None:
        self._predictor = Predictor(folder, network=network)
        own = _absolute(items) if isinstance(items, str | os.PathLike) else items
        self._opened_by: tuple[Any, ...] = _absolute(folder), own, network, options
        require(items is not None or not options, f"{', '.join(options)} needs items.")
        require("format" not in options, "The option format: a model reads by its own format.")
        if items is not None:
            reading = ReadOptions.from_keywords(options)
            for warning in self._predictor.read_catalogue(items, reading):
                logging.getLogger(__name__).warning(warning)

    def __reduce__(self) -> tuple[Any, ...]:
        """Sends the model to another process by its path, as Spark, Ray and joblib ask."""
        return _reopened, (self.digest, *self._opened_by)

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
        predictor, resolved = self._predictor, self._resolve(Filters(k, **filters))
        require(
            not resolved.is_by_user or all(map(as_id, histories)),
            "allow or deny is by user, so give the user's id. For one list, give its ids alone.",
        )
        queries = predictor.queries.from_histories([*histories], [*histories.values()], resolved)
        _warn_if_no_user_is_listed(resolved, map(as_id, histories))
        results = predictor.runner.run_all(queries, len(histories))
        return [predictor.records.record(query, outputs) for query, outputs in results]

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
        requested, reading = _split_keywords(k, options, format)
        filters = self._resolve(requested)
        with self._open_log(log, filters, reading) as (database, layout):
            yield from LogPredictions(self._predictor, database, layout, filters)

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
            Polars, Arrow or Spark as the log is, and pandas for a path. Ids that came as numbers go
            back as numbers, unless that would change one of them.
        """
        filters, reading = self._resolve_for_lists(k, options, format)
        if is_spark(log):
            own = functools.partial(Recommender.top_items, self, k=k, format=format, **options)
            layouts, ids = likely_layouts(self._predictor.card, reading), self._predictor.index.ids
            return spark_lists(log, own, layouts, ids, filters.reasons)
        lists, types = self._lists(log, filters, reading)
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
        predictor, items = self._predictor, list(items) if isinstance(items, Iterator) else items
        ids = as_ids("items", items)
        id_of = dict(zip(items, ids, strict=True))
        require(len(id_of) <= MOST_SCORED, f"At most {MOST_SCORED:,} items are scored at once.")
        filters = _warned(predictor.resolver.for_scoring(list(id_of.values()), **context))
        (query,) = predictor.queries.from_histories([""], [history], filters)
        ranked = predictor.runner.ranked(predictor.runner.run(query), query.filters)
        scores = {x["item"]: x["score"] for x in ranked.as_candidates(predictor.index.ids)}
        return {x: scores.get(predictor.index.own_id(id), -math.inf) for x, id in id_of.items()}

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
        predictor, filters = self._predictor, self._resolve(Filters(**context))
        number = predictor.index.number(item)
        require(number not in filters.unlisted, f"The catalogue no longer lists {item!r:.80}.")
        (query,) = predictor.queries.from_histories([""], [history], filters)
        return predictor.records.path_to(query, number)

    def similar(self, item: Id, k: int = 10, **filters: Unpack[ItemKeywords]) -> list[Json]:
        """Finds substitutes for an item, by their pretrained vectors or text, and embeddings.

        Args:
            item: The id of an item that the model knows.
            k: The length of the list, up to 1,000.
            **filters: Which items may be listed (`ItemKeywords`).

        Returns:
            An `item` and a `score` for each, best first. The score is 0.7 times the cosine of the
            two items' pretrained vectors, or else text, plus 0.3 times that of their embeddings.
            For a model trained with no catalogue, it is the cosine of the embeddings.
        """
        return self._related("similar", item, k, filters)

    def bought_with(self, item: Id, k: int = 10, **filters: Unpack[ItemKeywords]) -> list[Json]:
        """Finds an item's complements: those bought with it more often than their sales explain.

        Args:
            item: The id of an item that the model knows.
            k: The length of the list. The export stores up to 100 for each item.
            **filters: Which items may be listed (`ItemKeywords`).

        Returns:
            An `item` and a `score` for each, best first. The score is about the number of standard
            deviations by which joint purchases exceed 1.5 times what chance would give.
        """
        return self._related("bought_with", item, k, filters)

    def item_vectors(self) -> "pandas.DataFrame":
        """Gives the items' embeddings, to be searched by inner product with `user_vectors`.

        Returns:
            A pandas table of `item` and `vector`, without rare items and those not on sale.
        """
        ids, vectors = self._predictor.related.vectors(self._predictor.resolver.unlisted)
        return vectors_table("item", ids, vectors, "", None)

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
        self._predictor.runner.require_head("A user's vector")
        lists, types = self._lists(log, *self._resolve_for_lists(1, options, format))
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
        filters, reading = self._resolve_for_lists(k, options, format)
        prices = read_prices(self._predictor, items, price_column, reading)
        return evaluate_offline(self._predictor, past, test, 0, filters, reading, prices).metrics

    def compare(
        self,
        other: "Recommender | TableSource",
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
            other: The model to compare with, or its path. It may also be a table of
                `user`, `item` and `rank` that any system made before the test. Its lists are
                scored as they are, with no filter, and only buyers who have one are tested.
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
        require(test is None or test_days is None, "Give a test table or test days, not both.")
        is_share = isinstance(max_loss, int | float) and 0 <= max_loss <= 1
        require(is_share, f"max_loss is a share from 0 to 1, such as 0.05, not {max_loss!r:.40}.")
        if (days := test_days) is None:
            card = self._predictor.card
            days = card.data.holdout_days or (card.learnt_from.test_days if card.learnt_from else 0)

        def scores(model: Recommender, outside: OutsideLists | None = None) -> OfflineScores:
            filters, reading = model._resolve_for_lists(k, options, format)
            prices = read_prices(model._predictor, items, price_column, reading)
            inputs = log, test, days, filters, reading, prices
            return evaluate_offline(model._predictor, *inputs, outside)

        if names_a_model(other):
            other = Recommender(other)
        if isinstance(other, Recommender):
            both, digest = (scores(self), scores(other)), other.digest
        else:
            require_list_length(k)
            ours = scores(self, read_outside_lists(other, self._predictor.card.format, k))
            assert ours.outside is not None
            both, digest = (ours, ours.outside), None
        return side_by_side(*both, (self.digest, digest), k, max_loss)

    def _with_catalogue(self, items: TableSource | None, options: Any) -> "Recommender":
        """Returns a model that shares this one's weights and programs, but not its catalogue."""
        other = object.__new__(Recommender)
        other._predictor = copy.copy(self._predictor)
        other._opened_by = self._opened_by[0], items, self._opened_by[2], options
        if items is not None:
            other._predictor.read_catalogue(items, ReadOptions.from_keywords(options))
        return other

    def _resolve(self, requested: Filters, most_k: int = 0) -> ResolvedFilters:
        return _warned(self._predictor.resolver.resolve(requested, most_k=most_k))

    def _resolve_for_lists(
        self, k: int, options: Mapping[str, Any], format: str | None
    ) -> tuple[ResolvedFilters, ReadOptions]:
        """Returns filters for top-k lists with no sampled sessions, and log-reading options."""
        require_list_length(k)
        requested, reading = _split_keywords(k, options, format)
        return self._resolve(requested._replace(lists_only=True), int(k)), reading

    @contextlib.contextmanager
    def _open_log(
        self, log: TableSource, filters: ResolvedFilters, reading: ReadOptions
    ) -> Iterator[tuple[Database, LogFormat]]:
        predictor = self._predictor
        with connect(reading.memory_limit) as database:
            layout = read_any_log(database, log, predictor.card, reading)
            warn_of_unknown(predictor.index.match_events(database, layout, "the log"), "the log")
            filters.check_log(database)
            yield database, layout

    def _lists(
        self, log: TableSource, filters: ResolvedFilters, reading: ReadOptions
    ) -> tuple[TopLists, list[str | None]]:
        """Returns every user's top-k items, and the dtypes of the log's user and item ids."""
        table_library(log)  # It refuses an unknown kind of table before any work is done.
        with self._open_log(log, filters, reading) as (database, layout):
            types = id_types(database, log, layout)
            lists = LogLists(self._predictor, database, layout, filters).whole()
        _warn_if_no_user_is_listed(filters, lists.users)
        return lists, types

    def _related(self, kind: str, item: Id, k: int, keywords: ItemKeywords) -> list[Json]:
        _require_keywords(keywords, ItemKeywords)
        predictor, filters = self._predictor, self._resolve(Filters(k, **keywords))
        require(not filters.is_by_user, f"{kind} is for no user, so its lists cannot be by user.")
        return predictor.related.ranked(kind, item, filters).as_candidates(predictor.index.ids)


_in_this_worker: dict[str, Recommender] = {}


def _reopened(digest: str, folder: str, items: Any, network: type | None, options: Any) -> Any:
    """Opens a model in a worker. Its next task reuses the weights and the compiled programs."""
    if digest not in _in_this_worker:
        model = Recommender(folder, network=network)
        require(model.digest == digest, f"{folder} has been replaced since its model was loaded.")
        _in_this_worker.clear()
        _in_this_worker[digest] = model
    return _in_this_worker[digest]._with_catalogue(items, options)


def _absolute(path: PathName) -> str:
    return str(resolved(locate(path)))


def _require_keywords(given: Mapping[str, object], keywords: type) -> None:
    for name in given:
        require(name in keywords.__annotations__, f"This call has no keyword {name!r:.40}.")


def _split_keywords(
    k: int | None, options: Mapping[str, Any], format: str | None
) -> tuple[Filters, ReadOptions]:
    """Splits a public method's keywords into recommendation filters and log-reading options."""
    filters = {name: options[name] for name in Filters._fields if name in options}
    reading = {name: value for name, value in options.items() if name not in filters}
    return Filters(k, **filters), ReadOptions.from_keywords(reading, format)


def _warned(filters: ResolvedFilters) -> ResolvedFilters:
    if filters.unknown:
        logging.getLogger(__name__).warning(filters.unknown_warning)
    return filters


def _warn_if_no_user_is_listed(filters: ResolvedFilters, users: Iterable[str]) -> None:
    if (listed := filters.listed_users) and listed.isdisjoint(users):
        message = "allow or deny is by user, and has none of these users. It has %.80r."
        logging.getLogger(__name__).warning(message, min(listed))
