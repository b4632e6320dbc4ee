"""The HTTP routes of the recommendation service, which the `serve` command runs."""

import asyncio
import contextlib
import functools
import math
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import prometheus_client
from fastapi import FastAPI, Response

from recpilot_jax.serving import bodies
from recpilot_jax.serving.deployment import Deployment, ServedModel
from recpilot_jax.serving.examples import with_examples
from recpilot_jax.serving.handler import RequestHandler
from recpilot_jax.serving.histories.store import HistoryStore
from recpilot_jax.serving.metrics import RequestTimer
from recpilot_jax.serving.report_client import ReportClient
from recpilot_jax.serving.shown_log import ShownLog
from recpilot_jax.web.app import BodyRoute, make_app, overloaded


def make_service(
    deployment: Deployment,
    token: str,
    most_waiting: int,
    reports: ReportClient | None,
    shown: ShownLog | None = None,
    store: HistoryStore | None = None,
) -> FastAPI:
    """Builds the FastAPI app. Any `reports` client sends recommendations on for buying guides."""
    handler = RequestHandler(deployment, most_waiting, reports, shown, store)
    metrics, batcher = handler.metrics, handler.batcher
    metrics.watch("waiting", "Requests that wait for a batch.", lambda: len(batcher))
    metrics.watch("generation", "Exports loaded.", lambda: deployment.current.generation)
    deployment.on_failed_reload = metrics.failed_reloads.inc
    about_age = "Seconds since the end of the model's last training day, or NaN if unknown."
    metrics.watch("model_age_seconds", about_age, lambda: _age(deployment.current))

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batching = asyncio.create_task(batcher.run())
        yield
        batching.cancel()
        if reports:
            await reports.close()

    app = make_app("RecPilot", token, bodies.MOST_BYTES, lifespan=lifespan)
    errors = _error_responses({413: "Too large a body", 422: "A bad request", 429: "A full queue"})
    errors |= _error_responses({503: "The history store is down"} if store else {})
    post = functools.partial(
        app.router.add_api_route, methods=["POST"], responses=errors, route_class_override=BodyRoute
    )
    post("/v1/recommend", handler.recommend, response_model=bodies.RecommendResponse)
    post("/v1/score", handler.score, response_model=bodies.ItemList)
    post("/v1/similar", handler.similar, response_model=bodies.ItemList)
    post("/v1/bought_with", handler.bought_with, response_model=bodies.ItemList)
    post("/v1/user_vector", handler.user_vector, response_model=bodies.UserVector)
    if histories := handler.histories:
        post("/v1/events", histories.add_events, response_model=bodies.StoredEvents)
        app.delete("/v1/users/{user:any_text}", responses=errors)(histories.erase)

    failures = _error_responses({422: "A bad export or list", 429: "Another reload is under way"})

    @app.post("/v1/reload", responses=failures)
    def reload() -> bodies.Health:
        """Reloads the export, the catalogue and the lists from their paths, losing no request."""
        if deployment.is_reloading:
            raise overloaded("A reload is under way.", 5)
        return _health(deployment.reload())

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> bodies.Health:
        """Describes the export that is being served."""
        return _health(deployment.current)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Returns the service's metrics in Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    schema = app.openapi()
    vars(app)["openapi"] = lambda: with_examples(schema, deployment.current.predictor)
    app.add_middleware(RequestTimer, metrics=metrics, routes=frozenset(schema["paths"]))
    return app


def _age(served: ServedModel) -> float:
    card = served.predictor.card
    if card.learnt_from is None or card.format.sequences:
        return math.nan
    ended = np.datetime64(card.learnt_from.last_day) + 1
    return time.time() - float(ended.astype("datetime64[s]").astype(int))


def _health(served: ServedModel) -> bodies.Health:
    card, digest = served.predictor.card, served.predictor.bundle.digest
    return bodies.Health(
        model=digest,
        generation=served.generation,
        stage=card.stage,
        step=card.step,
        items=card.num_items,
    )


def _error_responses(causes: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {
        code: {"model": bodies.ErrorResponse, "description": cause}
        for code, cause in causes.items()
    }
