"""The service's answers, from a parsed request to the body of its response."""

import asyncio
import functools
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from fastapi import HTTPException

from recpilot_jax.errors import require
from recpilot_jax.model.card import PATHS
from recpilot_jax.model.filters import Filters, ResolvedFilters
from recpilot_jax.model.histories import as_id
from recpilot_jax.model.predictor import Outputs, Query, is_sound
from recpilot_jax.model.records import RecordDict, candidates_of
from recpilot_jax.serving.batcher import Batcher
from recpilot_jax.serving.bodies import AboutItem, Asked, ToScore, WithHistory
from recpilot_jax.serving.deployment import Deployment, Served
from recpilot_jax.serving.metrics import Metrics
from recpilot_jax.serving.report_client import NotTaken, ReportClient
from recpilot_jax.serving.shown_log import ShownLog
from recpilot_jax.web.app import overloaded

SECONDS_FOR_REPORTS = 0.5
"""The longest time that a response waits for the report service's receipt."""
Body = dict[str, Any]
Result = TypeVar("Result")


def _full(most_waiting: int) -> HTTPException:
    return overloaded(f"The queue is full: {most_waiting:,} requests are waiting.")


class _Worker:
    """A thread with a bounded queue. Each kind of slow work has its own, so it delays no other."""

    def __init__(self, name: str, most_waiting: int) -> None:
        self._thread, self._most_waiting = ThreadPoolExecutor(1, name), most_waiting
        self.waiting = 0

    async def run(self, work: Callable[[], Result], is_admitted: bool = False) -> Result:
        if self.waiting >= self._most_waiting and not is_admitted:
            raise _full(self._most_waiting)
        self.waiting += 1
        try:
            return await asyncio.wrap_future(self._thread.submit(work))
        finally:
            self.waiting -= 1


class Answering:
    """Answers each request with the export that was current when it came."""

    def __init__(
        self,
        deployment: Deployment,
        most_waiting: int,
        reports: ReportClient | None,
        shown: ShownLog | None,
    ) -> None:
        self._deployment, self._reports, self._shown = deployment, reports, shown
        self.metrics, self._most_waiting = Metrics(), most_waiting
        self.batcher = Batcher(self.metrics.batch_ran)
        self._compiler, self._paths, self._items, self._conditions = (
            _Worker(name, most_waiting) for name in ("compiler", "paths", "items", "conditions")
        )

    async def recommend(self, asked: Asked) -> Body:
        served = self._deployment.current
        filters = await self._filters(served, asked)
        require(
            not (asked.report and filters.lists_only),
            "A report needs sessions, and this answer would be a list alone.",
        )
        query, found = await self._run(served, asked, filters)
        recorded = functools.partial(served.predictor.record, str(asked.user), query, found)
        record = (
            await self._paths.run(recorded, is_admitted=True)
            if _needs_more_paths(served, filters)
            else recorded()
        )
        if asked.report or (asked.report is None and self._reports and not filters.lists_only):
            record["report"] = await self._offer(record)
            self.metrics.reports.labels("yes" if "id" in record["report"] else "no").inc()
        return self._listed("recommend", asked.user, served, filters, record)

    async def score(self, asked: ToScore) -> Body:
        served = self._deployment.current
        predictor, in_session = served.predictor, served.filters.question.in_session
        filters = predictor.rescoring(asked.items, in_session or asked.in_session, asked.now)
        query, found = await self._run(served, asked, filters)
        candidates = candidates_of(predictor.ranked(found, query.filters), predictor.index.ids)
        candidates += ({"item": item, "score": None} for item in filters.unknown)
        return self._listed("score", asked.user, served, filters, {"candidates": candidates})

    async def related(self, kind: str, asked: AboutItem) -> Body:
        served = self._deployment.current
        predictor, filters = served.predictor, await self._filters(served, asked)
        # The flags that go by a history do not apply, since an item's row has none.
        own = filters._replace(only_seen=False)
        own = predictor.new_visitor(own, as_id(asked.user)).filters if own.is_by_user else own
        ranked = await self._items.run(lambda: predictor.related.ranked(kind, asked.item, own))
        answer = {"candidates": candidates_of(ranked, predictor.index.ids)}
        return self._listed(kind, asked.user, served, filters, answer)

    async def user_vector(self, asked: WithHistory) -> Body:
        served = self._deployment.current
        predictor, in_session = served.predictor, served.filters.question.in_session
        predictor.require_head("A user's vector")
        question = Filters(1, in_session=in_session or asked.in_session, now=asked.now)
        filters = predictor.filters(question._replace(lists_only=True))
        _, found = await self._run(served, asked, filters)
        return _stamped(served, {"vector": found["vector"].tolist()})

    async def _run(
        self, served: Served, asked: WithHistory, filters: ResolvedFilters
    ) -> tuple[Query, Outputs]:
        predictor = served.predictor
        plan = predictor.shortened(predictor.plan(filters), len(asked.history))
        if plan not in predictor.compiled:
            await self._compiler.run(lambda: predictor.compile(plan))
        for_paths = self._paths.waiting if _needs_more_paths(served, filters) else 0
        if len(self.batcher) + for_paths >= self._most_waiting:
            raise _full(self._most_waiting)
        query = served.query(asked.history, filters, as_id(asked.user))
        self.metrics.events(len(query.events), int((query.past.items < 0).sum()))
        found = await self.batcher.ask(predictor, plan, query)
        if not is_sound(found):
            raise HTTPException(500, "For this history, the model's scores are not numbers.")
        return query, found

    def _listed(
        self, route: str, user: object, served: Served, filters: ResolvedFilters, answer: Body
    ) -> Body:
        """Stamps an answer that lists items, counts it and logs it."""
        answer = _stamped(served, answer)
        if filters.unknown:
            answer["unknown_listed"] = filters.unknown
        self.metrics.unknown_listed.inc(len(filters.unknown))
        self.metrics.answers(1, not answer["candidates"])
        if self._shown and not self._shown.write(route, as_id(user), answer):
            self.metrics.unlogged.inc()
        return answer

    async def _offer(self, record: RecordDict) -> dict[str, str]:
        if self._reports is None:
            return {"status": "not_sent", "detail": "This service has no --report_url."}
        try:
            return (await self._reports.offer(record, SECONDS_FOR_REPORTS))._asdict()
        except NotTaken as error:
            return {"status": "not_sent", "detail": str(error)}

    async def _filters(self, served: Served, asked: Asked | AboutItem) -> ResolvedFilters:
        requested = Filters(**{name: value for name, value in asked if name in Filters._fields})
        resolved = functools.partial(served.predictor.filters, requested, served.filters)
        # A column is parsed when a condition first names it, which can take a second.
        return await self._conditions.run(resolved) if asked.where else resolved()


def _needs_more_paths(served: Served, filters: ResolvedFilters) -> bool:
    """Says whether a record's paths take further calls of the sampler, beyond its first items'."""
    is_ranked_apart = filters.k > PATHS or served.predictor.plan(filters).scores_all
    return is_ranked_apart and not filters.lists_only


def _stamped(served: Served, answer: Body) -> Body:
    return answer | {"id": uuid.uuid4().hex, "model": served.predictor.bundle.digest}
