"""The HTTP routes of the recommendation service, which the `serve` command runs."""

import asyncio
import contextlib
import json
import math
import time
from collections.abc import AsyncIterator
from typing import Any

import numpy as np
import prometheus_client
from fastapi import FastAPI, Response

from recpilot_jax.serving.answering import Answering, Body
from recpilot_jax.serving.bodies import (
    MOST_BYTES,
    AboutItem,
    Answer,
    Asked,
    ItemList,
    Refusal,
    Serving,
    ToScore,
    UserVector,
    WithHistory,
)
from recpilot_jax.serving.deployment import Deployment, Served
from recpilot_jax.serving.metrics import Timed
from recpilot_jax.serving.report_client import ReportClient
from recpilot_jax.serving.shown_log import ShownLog
from recpilot_jax.web.app import make_app, overloaded

_ANSWERS = "recommend", "score", "similar", "bought_with", "user_vector"
_ROUTES = frozenset({"/health", "/metrics", "/v1/reload", *(f"/v1/{name}" for name in _ANSWERS)})


def make_service(
    deployment: Deployment,
    token: str,
    most_waiting: int,
    reports: ReportClient | None,
    shown: ShownLog | None = None,
) -> FastAPI:
    """Builds the app. With a `reports` client, it hands each record to the report service."""
    answering = Answering(deployment, most_waiting, reports, shown)
    metrics, batcher = answering.metrics, answering.batcher
    metrics.watch("waiting", "Requests that wait for a batch.", lambda: len(batcher))
    metrics.watch("generation", "Exports loaded.", lambda: deployment.current.generation)
    deployment.on_failed_reload = metrics.failed_reloads.inc
    about_age = "Since the last day that the model learnt from ended, if that is known."
    metrics.watch("model_age_seconds", about_age, lambda: _age(deployment.current))

    @contextlib.asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        batching = asyncio.create_task(batcher.run())
        yield
        batching.cancel()
        if reports:
            await reports.close()

    app = make_app("RecPilot", token, MOST_BYTES, lifespan=lifespan)
    app.add_middleware(Timed, metrics=metrics, routes=_ROUTES)

    refusals = _refusals({413: "Too large a body", 422: "A bad request", 429: "A full queue"})

    @app.post("/v1/recommend", response_model=Answer, responses=refusals)
    async def recommend(asked: Asked) -> Response:
        """Returns ranked items for one history, and the simulated sessions that lead to them."""
        return _as_json(await answering.recommend(asked))

    @app.post("/v1/score", response_model=ItemList, responses=refusals)
    async def score(asked: ToScore) -> Response:
        """Re-ranks items for one history. Every item comes back, and no filter applies."""
        return _as_json(await answering.score(asked))

    @app.post("/v1/similar", response_model=ItemList, responses=refusals)
    async def similar(asked: AboutItem) -> Response:
        """Returns the items most like one."""
        return _as_json(await answering.related("similar", asked))

    @app.post("/v1/bought_with", response_model=ItemList, responses=refusals)
    async def bought_with(asked: AboutItem) -> Response:
        """Returns the items that most sessions bought with one."""
        return _as_json(await answering.related("bought_with", asked))

    @app.post("/v1/user_vector", response_model=UserVector, responses=refusals)
    async def user_vector(asked: WithHistory) -> Response:
        """Returns the vector of one history."""
        return _as_json(await answering.user_vector(asked))

    @app.post(
        "/v1/reload",
        responses=_refusals({422: "A bad export or list", 429: "Another reload is under way"}),
    )
    def reload() -> Serving:
        """Reloads the export, the catalogue and the lists from their paths, losing no request."""
        if deployment.is_reloading:
            raise overloaded("A reload is under way.", 5)
        return _described(deployment.reload())

    @app.head("/health", include_in_schema=False)
    @app.get("/health")
    async def health() -> Serving:
        """Describes the export that is being served."""
        return _described(deployment.current)

    @app.get("/metrics", response_class=Response)
    async def prometheus() -> Response:
        """Returns the service's metrics in Prometheus's text format."""
        text = prometheus_client.generate_latest(metrics.registry)
        return Response(text, media_type=prometheus_client.CONTENT_TYPE_LATEST)

    return app


def _as_json(body: Body) -> Response:
    return Response(json.dumps(body, separators=(",", ":")), media_type="application/json")


def _age(served: Served) -> float:
    card = served.predictor.card
    if card.learnt_from is None or card.format.sequences:
        return math.nan
    ended = np.datetime64(card.learnt_from.last_day) + 1
    return time.time() - float(ended.astype("datetime64[s]").astype(int))


def _described(served: Served) -> Serving:
    card, digest = served.predictor.card, served.predictor.bundle.digest
    return Serving(
        model=digest,
        generation=served.generation,
        stage=card.stage,
        step=card.step,
        items=card.num_items,
    )


def _refusals(causes: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {code: {"model": Refusal, "description": cause} for code, cause in causes.items()}
