"""Handles the recommendation service's requests, from a validated body to the response."""

import asyncio
import functools
import secrets
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
from fastapi import HTTPException, Response
from pydantic_core import to_json

from recpilot_jax.errors import RecPilotError, require
from recpilot_jax.model.api_types import Json
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.histories import CheckedHistories
from recpilot_jax.model.item_index import NO_ITEMS, as_id
from recpilot_jax.model.predictor import Predictor
from recpilot_jax.model.queries import Query
from recpilot_jax.model.runner import Outputs, is_finite
from recpilot_jax.serving.batcher import Batcher
from recpilot_jax.serving.bodies import HistoryRequest, ItemRequest, RecommendRequest, ScoreRequest
from recpilot_jax.serving.deployment import Deployment, ServedModel
from recpilot_jax.serving.histories.routes import HistoryRoutes
from recpilot_jax.serving.histories.store import HistoryStore
from recpilot_jax.serving.metrics import Metrics
from recpilot_jax.serving.report_client import NotAccepted, ReportClient
from recpilot_jax.serving.shown_log import ShownLog
from recpilot_jax.web.app import overloaded

SECONDS_FOR_REPORTS = 0.5
"""The longest that a response waits for the buying-guide service to accept its recommendations."""
Result = TypeVar("Result")


def _require_room(waiting: int, most_waiting: int) -> None:
    if waiting >= most_waiting:
        raise overloaded(f"The queue is full: {most_waiting:,} requests are waiting.")


class _Worker:
    """A thread with a bounded queue, for one kind of slow task, so that it delays no other kind."""

    def __init__(self, name: str, most_waiting: int) -> None:
        self._thread, self._most_waiting = ThreadPoolExecutor(1, name), most_waiting
        self.waiting = 0

    async def run(self, work: Callable[[], Result], is_admitted: bool = False) -> Result:
        if not is_admitted:
            _require_room(self.waiting, self._most_waiting)
        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            self.waiting -= 1


class RequestHandler:
    """Handles each HTTP request with the model that was being served when the request arrived."""

    def __init__(
        self,
        deployment: Deployment,
        most_waiting: int,
        reports: ReportClient | None,
        shown: ShownLog | None,
        store: HistoryStore | None,
    ) -> None:
        self._deployment, self._reports, self._shown = deployment, reports, shown
        self.metrics, self._most_waiting = Metrics(), most_waiting
        self.batcher = Batcher(self.metrics)
        self.histories = (
            HistoryRoutes(store, deployment, self.metrics, most_waiting) if store else None
        )
        self._compiler, self._paths, self._items, self._conditions = (
            _Worker(name, most_waiting) for name in ("compiler", "paths", "items", "conditions")
        )

    async def recommend(self, request: RecommendRequest) -> Response:
        """Returns ranked items for one history, and the simulated sessions that lead to them."""
        served = self._deployment.current
        predictor, filters = served.predictor, await self._filters(served, request)
        has_sessions = not filters.lists_only and predictor.runner.samples
        require(
            has_sessions or not request.report,
            "A report needs sessions, which lists_only, or a network with no decoder, leaves out.",
        )
        build = functools.partial(
            predictor.records.record, *await self._run(predictor, request, filters)
        )
        is_slow = _needs_more_paths(predictor, filters)
        record = await self._paths.run(build, is_admitted=True) if is_slow else build()
        if request.report or (request.report is None and self._reports and has_sessions):
            record["report"] = await self._send_for_report(record)
            self.metrics.reports.labels("yes" if "id" in record["report"] else "no").inc()
        return self._list_response("recommend", request.user, predictor, filters, record)

    async def score(self, request: ScoreRequest) -> Response:
        """Re-ranks items for one history. Every item comes back, and no filter applies."""
        predictor, base, _ = self._deployment.current
        in_session = base.context.in_session or request.in_session
        filters = predictor.resolver.for_scoring(request.items, in_session, request.now)
        query, outputs = await self._run(predictor, request, filters)
        items = predictor.runner.ranked(outputs, query.filters).as_candidates(predictor.index.ids)
        items += ({"item": item, "score": None} for item in filters.unknown)
        return self._list_response("score", request.user, predictor, filters, {"candidates": items})

    async def similar(self, request: ItemRequest) -> Response:
        """Returns the items that are most similar to an item."""
        return await self._related("similar", request)

    async def bought_with(self, request: ItemRequest) -> Response:
        """Returns an item's complements, which are bought with it more often than by chance."""
        return await self._related("bought_with", request)

    async def user_vector(self, request: HistoryRequest) -> Response:
        """Returns a user's vector, for retrieval among the item vectors of the same model."""
        predictor, base, _ = self._deployment.current
        predictor.runner.require_head("A user's vector")
        in_session = base.context.in_session or request.in_session
        requested = Filters(1, in_session=in_session, now=request.now, lists_only=True)
        _, outputs = await self._run(predictor, request, predictor.resolver.resolve(requested))
        return _as_json(_with_ids(predictor, {"vector": outputs["vector"].tolist()}))

    async def _related(self, kind: str, request: ItemRequest) -> Response:
        served = self._deployment.current
        predictor, filters = served.predictor, await self._filters(served, request)
        # The request has no history, so the service's --only_seen does not apply.
        own = filters._replace(only_seen=False)
        own = own.for_user(as_id(request.user), NO_ITEMS, NO_ITEMS, len(predictor.index))
        ranked = await self._items.run(lambda: predictor.related.ranked(kind, request.item, own))
        body = {"candidates": ranked.as_candidates(predictor.index.ids)}
        return self._list_response(kind, request.user, predictor, filters, body)

    async def _run(
        self, predictor: Predictor, request: HistoryRequest, filters: ResolvedFilters
    ) -> tuple[Query, Outputs]:
        runner, history = predictor.runner, await self._history(predictor, request, filters)
        events = len(history.times if isinstance(history, CheckedHistories) else history)
        plan = runner.shortened(runner.plan(filters), events)
        if plan not in runner.compiled:
            await self._compiler.run(lambda: runner.compile(plan))
        for_paths = self._paths.waiting if _needs_more_paths(predictor, filters) else 0
        _require_room(len(self.batcher) + for_paths, self._most_waiting)
        checked = predictor.queries.check(history, filters, request.user)
        query, outputs = await self.batcher.submit(predictor, plan, checked)
        self.metrics.events.inc(len(query.events))
        self.metrics.unknown_events.inc(int(np.count_nonzero(query.past.items < 0)))
        if not is_finite(outputs):
            raise HTTPException(500, "For this history, the model's scores are not numbers.")
        return query, outputs

    async def _history(
        self, predictor: Predictor, request: HistoryRequest, filters: ResolvedFilters
    ) -> Sequence[object] | CheckedHistories:
        """Returns the request's own events, or else those that are stored for its user."""
        if request.history is not None:
            return request.history
        if self.histories is None:
            raise RecPilotError("history: Field required, since this service has no --histories.")
        require(bool(user := as_id(request.user)), "Give a history, or the id of a user.")
        return await self.histories.history(predictor, user, filters.context.now)

    def _list_response(
        self, route: str, user: object, predictor: Predictor, filters: ResolvedFilters, body: Json
    ) -> Response:
        """Adds a response id and model digest to `body`, and logs its metrics and impressions."""
        body = _with_ids(predictor, body)
        if filters.unknown:
            body["unknown_listed"] = filters.unknown
            self.metrics.unknown_listed.inc(len(filters.unknown))
        self.metrics.answers.inc()
        if not body["candidates"]:
            self.metrics.empty_answers.inc()
        if self._shown and not self._shown.write(route, as_id(user), body):
            self.metrics.unlogged.inc()
        return _as_json(body)

    async def _send_for_report(self, record: Json) -> dict[str, str]:
        if self._reports is None:
            return {"status": "not_sent", "detail": "This service has no --report_url."}
        try:
            return await self._reports.send_or_fail_fast(record, SECONDS_FOR_REPORTS)
        except NotAccepted as error:
            return {"status": "not_sent", "detail": str(error)}

    async def _filters(
        self, served: ServedModel, request: RecommendRequest | ItemRequest
    ) -> ResolvedFilters:
        given = request.model_fields_set.intersection(Filters._fields)
        requested = Filters(**{name: getattr(request, name) for name in given})
        resolve = functools.partial(served.predictor.resolver.resolve, requested, served.filters)
        # A column is parsed when a condition first names it, which can take a second.
        return await self._conditions.run(resolve) if request.where else resolve()


def _needs_more_paths(predictor: Predictor, filters: ResolvedFilters) -> bool:
    """Says whether simulating a session that ends in each ranked item takes more sampler calls."""
    return not filters.lists_only and (
        filters.k > PATHS or predictor.runner.plan(filters).scores_all
    )


def _with_ids(predictor: Predictor, body: Json) -> Json:
    return body | {"id": secrets.token_hex(16), "model": predictor.bundle.digest}


def _as_json(body: Json) -> Response:
    return Response(to_json(body, ensure_ascii=True), media_type="application/json")
