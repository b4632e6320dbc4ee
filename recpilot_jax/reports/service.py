"""The HTTP routes of the report service, which `report --serve` runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

from fastapi import Body, FastAPI, HTTPException, Path, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse
from pydantic import BaseModel, Field

from recpilot_jax.records.schema import MOST_BYTES, RecordToReport
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.evolution import Feedback, NoSuchReport
from recpilot_jax.reports.job_queue import JobQueue, ReportJob, Status
from recpilot_jax.reports.links import PAGES, Links
from recpilot_jax.reports.memory import Outcome, UserMemory
from recpilot_jax.storage.sqlite import StoreError
from recpilot_jax.web.app import make_app, overloaded

MOST_AT_ONCE = 64
"""The most HTTP requests that may be preparing a report or learning from feedback at one time."""
_PRIVATE = {"Cache-Control": "private, no-store"}
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the report.")]


class CandidateTitle(BaseModel):
    """A candidate item, with its title."""

    item: str
    title: str


class ReportProgress(BaseModel):
    """The status of a report, with the plain candidate list and, once it is ready, the report."""

    id: str
    status: Status
    link: str = Field(description="A signed link to the report's page, which needs no token.")
    candidates: list[CandidateTitle] = Field(description="The candidates, in the policy's order.")
    missing_items: list[str]
    report: Report | None = None


def report_service(
    agent: Agent, token: str, writers: int, most_waiting: int, links: Links
) -> FastAPI:
    """Builds the report service. It writes `writers` reports at once and queues `most_waiting`."""
    queue, memory, busy = JobQueue(agent, writers, most_waiting), agent.memory, 0
    unavailable = rendering.unavailable_page(agent.language)
    example, example_feedback = _examples(agent)
    as_id = Path(openapi_examples=_one(agent.order(example).id))
    as_user = Path(openapi_examples=_one(example.user))
    as_record = Body(openapi_examples=_one(example.model_dump()))
    as_feedback = Body(openapi_examples=_one(example_feedback))

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        await queue.close()

    @contextlib.contextmanager
    def admitted() -> Iterator[None]:
        nonlocal busy
        if busy >= MOST_AT_ONCE:
            raise overloaded("Too many requests are under way.")
        busy += 1
        try:
            yield
        finally:
            busy -= 1

    async def find(id: str, wait: float = 0) -> ReportJob | Report:
        await queue.wait_for(id, wait)
        if job := queue.jobs.get(id) or queue.failed.get(id):
            return job
        if report := await asyncio.to_thread(memory.report, id):
            return report
        raise NoSuchReport("There is no such report.")

    # A report repeats steps of the record that was sent, so one schema describes both.
    options = {"lifespan": lifespan, "separate_input_output_schemas": False}
    app = make_app("RecPilot reports", token, MOST_BYTES, (PAGES,), unavailable, **options)
    app.state.on_stop = queue.stop_waiting

    @app.exception_handler(NoSuchReport)
    @app.exception_handler(StoreError)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, StoreError) else 404)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        counts = {"written": queue.written, "fell_back": queue.fell_back}
        return {"status": "ok", "waiting": len(queue.jobs), **counts, "usage": vars(queue.usage)}

    @app.post("/v1/reports", responses={202: {"model": ReportProgress}})
    async def order_report(
        record: Annotated[RecordToReport, as_record], response: Response, wait: Wait = 0
    ) -> ReportProgress:
        """Requests a report. Returns 202 with the candidates, or 200 with the report if ready."""
        with admitted():
            order = await asyncio.to_thread(agent.order, record)
            if report := await asyncio.to_thread(agent.finished, order):
                return _progress(report, links, response)
        if not queue.accept(order):
            raise overloaded("Too many reports are waiting to be written.", 5)
        return _progress(await find(order.id, wait), links, response)

    @app.head("/v1/reports/{id}.html", include_in_schema=False)
    @app.get("/v1/reports/{id}.html", response_class=HTMLResponse)
    async def page(id: Annotated[str, as_id]) -> Response:
        """Returns the report's page or, until it is ready, a candidate list that reloads itself."""
        try:
            found = await find(id)
        except (NoSuchReport, StoreError) as error:
            return HTMLResponse(unavailable, 503 if isinstance(error, StoreError) else 404)
        if isinstance(found, Report):
            return HTMLResponse(rendering.as_html(found), headers=_PRIVATE)
        failed, listed = found.status == "failed", found.order.case.candidates
        waiting = rendering.waiting_page(listed, agent.notice, failed, agent.language)
        return HTMLResponse(waiting, 503 if failed else 202, _PRIVATE)

    @app.api_route(PAGES + "{link:path}", methods=["GET", "HEAD"], include_in_schema=False)
    async def linked_page(link: str) -> Response:
        id = links.report_of(link)
        return await page(id) if id else HTMLResponse(unavailable, 404)

    @app.get("/v1/reports/{id}.md", response_class=PlainTextResponse)
    async def markdown(id: Annotated[str, as_id], wait: Wait = 0) -> Response:
        if not isinstance(found := await find(id, wait), Report):
            raise HTTPException(409, f"The report is not ready: its status is {found.status}.")
        return PlainTextResponse(rendering.as_markdown(found), media_type="text/markdown")

    @app.get("/v1/reports/{id}", responses={202: {"model": ReportProgress}})
    async def progress(
        id: Annotated[str, as_id], response: Response, wait: Wait = 0
    ) -> ReportProgress:
        return _progress(await find(id, wait), links, response)

    @app.post("/v1/feedback")
    async def feedback(feedback: Annotated[Feedback, as_feedback]) -> Outcome:
        """Learns from a purchase, or a session without one. The same feedback counts once."""
        with admitted():
            if outcome := await queue.learn(feedback):
                return outcome
        raise HTTPException(409, "Not counted: the user was deleted, or the service is stopping.")

    @app.get("/v1/memory/{user:any_text}")
    def show_memory(user: Annotated[str, as_user]) -> UserMemory:
        return memory.show(user)

    @app.delete("/v1/memory/{user:any_text}")
    async def delete_memory(user: Annotated[str, as_user]) -> dict[str, int]:
        """Deletes the user's weights, preferences, feedback, reports, pages and cached replies."""
        await queue.drop(user)
        return {"deleted": await asyncio.to_thread(memory.forget, user)}

    return app


def _examples(agent: Agent) -> tuple[RecordToReport, dict[str, Any]]:
    """Returns example request bodies for the OpenAPI page, which name items of this catalogue."""
    (first,) = agent.catalogue.items(agent.catalogue.ids[:1])
    ids, user = [item.id for item in agent.catalogue.shelf(first.kind)[:3]], "example-shopper"
    looks = [{"action": "click", "item": id} for id in ids]
    steps = [*looks, {"action": "purchase", "item": ids[0]}]
    record = {
        "version": 1,
        "user": user,
        "history": looks,
        "candidates": [{"item": id, "score": -1 - n, "trajectory": 0} for n, id in enumerate(ids)],
        "trajectories": [{"log_prob": -1, "steps": steps}],
    }
    return RecordToReport.model_validate(record), {"user": user, "bought": ids[-1:]}


def _one(value: Any) -> dict[str, Any]:
    return {"example": {"summary": "For the example shopper", "value": value}}


def _progress(found: ReportJob | Report, links: Links, response: Response) -> ReportProgress:
    fields: dict[str, Any]
    if isinstance(found, Report):
        id, rows = found.id, sorted(found.ranking, key=lambda row: row.policy_rank)
        listed = [CandidateTitle(item=row.item, title=found.items[row.item].title) for row in rows]
        fields = {"status": "ready", "missing_items": found.missing_items, "report": found}
    else:
        id, case, _ = found.order
        response.status_code = 503 if found.status == "failed" else 202
        listed = [CandidateTitle(item=item.id, title=item.title) for item in case.candidates]
        fields = {"status": found.status, "missing_items": case.missing}
    return ReportProgress(id=id, link=links.to(id), candidates=listed, **fields)
