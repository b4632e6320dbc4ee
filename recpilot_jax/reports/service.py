"""The HTTP routes of the report service, which `report --serve` runs."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Iterator
from typing import Annotated, Any

import pydantic
from fastapi import FastAPI, HTTPException, Query, Request, Response
from fastapi.responses import HTMLResponse, JSONResponse, PlainTextResponse

from recpilot_jax.records.schema import MOST_BYTES, Record
from recpilot_jax.reports import rendering
from recpilot_jax.reports.agent import Agent
from recpilot_jax.reports.document import Report
from recpilot_jax.reports.evolution import Feedback, NoSuchReport
from recpilot_jax.reports.job_queue import Job, JobQueue, Status
from recpilot_jax.reports.memory import Outcome, Shown
from recpilot_jax.storage.sqlite import StoreError
from recpilot_jax.web.app import make_app, overloaded

MOST_AT_ONCE = 64
"""The most requests that may be reading a record or learning from feedback at one time."""
Wait = Annotated[float, Query(ge=0, le=300, description="Seconds to wait for the report.")]


class Listed(pydantic.BaseModel):
    """A candidate item, with its title."""

    item: str
    title: str


class Progress(pydantic.BaseModel):
    """The status of a report, with the plain candidate list and, once it is ready, the report."""

    id: str
    status: Status
    candidates: list[Listed] = pydantic.Field(description="The candidates, in the policy's order.")
    missing_items: list[str]
    report: Report | None = None


def report_service(agent: Agent, token: str, writers: int, most_waiting: int) -> FastAPI:
    """Builds the app. It writes `writers` reports at once, while `most_waiting` more may wait."""
    queue, memory, busy = JobQueue(agent, writers, most_waiting), agent.memory, 0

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

    async def find(id: str, wait: float = 0) -> Job | Report:
        await queue.wait_for(id, wait)
        if job := queue.jobs.get(id) or queue.failed.get(id):
            return job
        if report := await asyncio.to_thread(memory.report, id):
            return report
        raise NoSuchReport("There is no such report.")

    # A report repeats steps of the record that was sent, so one schema describes both.
    app = make_app(
        "RecPilot reports",
        token,
        MOST_BYTES,
        lifespan=lifespan,
        separate_input_output_schemas=False,
    )
    app.state.on_stop = queue.hurry

    @app.exception_handler(NoSuchReport)
    @app.exception_handler(StoreError)
    async def failed(_: Request, error: Exception) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 503 if isinstance(error, StoreError) else 404)

    @app.get("/health")
    async def health() -> dict[str, Any]:
        counts = {
            "waiting": len(queue.jobs),
            "written": queue.written,
            "fell_back": queue.fell_back,
        }
        return {"status": "ok", **counts, "usage": vars(queue.usage)}

    @app.post("/v1/reports", responses={202: {"model": Progress}})
    async def order_report(record: Record, response: Response, wait: Wait = 0) -> Progress:
        """Orders a report. Returns the candidates with 202, or with 200 and the report if ready."""
        with admitted():
            order = await asyncio.to_thread(agent.order, record)
            if report := await asyncio.to_thread(agent.finished, order):
                return _progress(report, response)
        if not queue.accept(order):
            raise overloaded("Too many reports are waiting to be written.", 5)
        return _progress(await find(order.id, wait), response)

    @app.get("/v1/reports/{id}.html", response_class=HTMLResponse)
    async def page(id: str) -> Response:
        """Returns the report's page or, until it is ready, a candidate list that reloads itself."""
        if isinstance(found := await find(id), Report):
            return HTMLResponse(rendering.as_html(found))
        failed = found.status == "failed"
        waiting = rendering.waiting_page(found.order.case.candidates, agent.notice, failed)
        return HTMLResponse(waiting, 503 if failed else 202)

    @app.get("/v1/reports/{id}.md", response_class=PlainTextResponse)
    async def markdown(id: str, wait: Wait = 0) -> Response:
        if not isinstance(found := await find(id, wait), Report):
            raise HTTPException(409, f"The report is not ready: its status is {found.status}.")
        return PlainTextResponse(rendering.as_markdown(found), media_type="text/markdown")

    @app.get("/v1/reports/{id}", responses={202: {"model": Progress}})
    async def progress(id: str, response: Response, wait: Wait = 0) -> Progress:
        return _progress(await find(id, wait), response)

    @app.post("/v1/feedback")
    async def feedback(feedback: Feedback) -> Outcome:
        """Learns from a purchase, or a session without one. The same feedback counts once."""
        with admitted():
            if outcome := await queue.learn(feedback):
                return outcome
        raise HTTPException(409, "Not counted: the user was deleted, or the service is stopping.")

    @app.get("/v1/memory/{user:path}")
    def show_memory(user: str) -> Shown:
        return memory.show(user)

    @app.delete("/v1/memory/{user:path}")
    async def delete_memory(user: str) -> dict[str, int]:
        """Deletes the user's rubric, experiences, feedback, reports and cached replies."""
        await queue.drop(user)
        return {"deleted": await asyncio.to_thread(memory.forget, user)}

    return app


def _progress(found: Job | Report, response: Response) -> Progress:
    if isinstance(found, Report):
        rows = sorted(found.ranking, key=lambda row: row.policy_rank)
        listed = [Listed(item=row.item, title=found.items[row.item].title) for row in rows]
        missing = found.missing_items
        return Progress(
            id=found.id, status="ready", candidates=listed, missing_items=missing, report=found
        )
    id, case, _ = found.order
    response.status_code = 503 if found.status == "failed" else 202
    listed = [Listed(item=item.id, title=item.title) for item in case.candidates]
    return Progress(id=id, status=found.status, candidates=listed, missing_items=case.missing)
